"""Draws from N(0, (I + GᵀG)⁻¹), where GᵀG is the generalised Gauss–Newton matrix of u."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ppl_compare import progress
from ppl_compare.data.problem import Problem
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.torch_namespace import TORCH, array, tensor
from ppl_compare.seeds import stratified_normal

BLOCK_VALUES = 4_000_000
SMALL = 4_000  # parameters, whose precision matrix takes little memory


def deviations(
    problem: Problem,
    centre: Weights,
    names: list[str],
    size: int,
    diagonal: bool,
    sketched: bool,
    draws: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Of the named weights from the `centre`, each (draw, ...)."""
    rows = [problem.network.parameters[name] for name in names]
    lengths = [math.prod(row.shape) for row in rows]
    each = [row.sd * (float(centre[row.scale]) if row.scale else 1.0) for row in rows]
    sds = torch.as_tensor(np.repeat(each, lengths))
    blocks = (block * sds for block in _blocks(problem, centre, names, size, sketched, rng))
    count = problem.rows * (1 if sketched else problem.likelihood.functions)

    def normal(width: int) -> torch.Tensor:
        return torch.as_tensor(stratified_normal(rng, draws, width))

    if diagonal:
        u = normal(size) * torch.rsqrt(sum((b.square().sum(0) for b in blocks), tensor(1.0)))
    elif size <= max(count, min(2 * count, SMALL)):
        precision = torch.eye(size, dtype=torch.float64)
        for block in blocks:
            precision.addmm_(block.mT, block)
        root = torch.linalg.cholesky(precision)
        u = torch.linalg.solve_triangular(root, normal(size), upper=False, left=False)
    else:  # far fewer values than parameters: a draw from the prior, corrected by Matheron's rule
        g, u = torch.cat([*blocks]), normal(size)
        root = torch.linalg.cholesky(torch.eye(len(g)) + g @ g.mT)
        u -= torch.cholesky_solve(g @ u.mT + normal(len(g)).mT, root).mT @ g
    parts = zip(rows, (u * sds).float().split(lengths, -1), strict=True)
    return {row.name: array(part).reshape(draws, *row.shape) for row, part in parts}


def _blocks(
    problem: Problem,
    centre: Weights,
    names: list[str],
    size: int,
    sketched: bool,
    rng: np.random.Generator,
) -> Iterator[torch.Tensor]:
    """Rows of G, by the weights. Each data row has a copy of them, and so its own gradient."""
    network, likelihood = problem.network, problem.likelihood
    shared = {name: tensor(centre[name]) for name in network.parameters}
    own = {name: np.asarray(centre[name], float) for name in likelihood.priors}
    count = max(1, BLOCK_VALUES // max(size, network.row_values, likelihood.functions**2))
    with progress.bar("laplace") as bar:
        for first in range(0, problem.rows, count):
            bar.update(first, problem.rows, "curvature")
            x, y = tensor(problem.x[first : first + count]), problem.y[first : first + count]
            copies = {n: shared[n].expand(len(x), *shared[n].shape).requires_grad_() for n in names}
            with torch.enable_grad():
                f = problem.bound.f(TORCH, shared | copies, x[:, None])[:, 0]
            roots = likelihood.curvature_root(array(f).astype(float), y.astype(float), own)
            if sketched:
                roots = rng.choice([-1.0, 1.0], (len(x), 1, roots.shape[1])) @ roots
            for direction in tensor(roots).unbind(1):
                found = torch.autograd.grad(
                    f, [*copies.values()], direction, retain_graph=True, materialize_grads=True
                )
                yield torch.cat([part.reshape(len(x), -1) for part in found], 1)
