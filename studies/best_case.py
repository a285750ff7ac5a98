"""The best that dropout's family can do: M and the rates fitted to a reference's functions.

It is no way of fitting data, for it needs the posterior first. What distance remains is the
family's limit, as far as the optimiser finds it.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from internals import (
    TORCH,
    array,
    derive,
    generator,
    isolated,
    stratified_uniform,
    tensor,
    with_masks,
)
from scipy.special import logit

import ppl_compare as pc

MASKS, POINTS = 128, 16  # in one step; the points are for each region
RATE, FIRST_RATES = 0.03, (0.05, 0.5)
TEMPERATURE = 0.1  # of the relaxed masks, which give the rates a gradient
DRAWS = 4_000
SOFT_MAXIMUM = 6  # the power of the norm over regions


def best_cases(
    reference: pc.Posterior,
    probes: Mapping[str, np.ndarray],
    *,
    seed: int = 0,
    drop_inputs: bool = False,
    restarts: int = 4,
    steps: int = 3_000,
) -> list[pc.Posterior]:
    """One member for each restart, with true 0/1 masks. Each starts at a draw of the reference."""
    began, network, rng = time.monotonic(), reference.network, generator(seed, "best case")
    flat = {str(n): w.to_numpy().reshape(-1, *w.shape[2:]) for n, w in reference.weights().items()}
    starts = rng.integers(len(flat["w0"]), size=restarts)
    dropped = range(0 if drop_inputs else 1, len(network.sites))
    stream = derive(seed, "best case")
    with isolated(network, stream, "cpu"), torch.enable_grad():
        first = np.geomspace(*FIRST_RATES, restarts)
        logits = {layer: tensor(-logit(first)).requires_grad_() for layer in dropped}
        names = [name for name, row in network.parameters.items() if not row.positive]
        weights = {name: tensor(flat[name][starts][:, None]).requires_grad_() for name in names}
        regions = [_Region(reference, x) for x in probes.values()]
        _minimise(reference, weights, logits, regions, steps, torch.Generator().manual_seed(stream))
    members = []
    for restart in range(restarts):
        fitted = {"noise_sd": np.median(flat["noise_sd"], axis=0)} if "noise_sd" in flat else {}
        fitted |= {name: array(values[restart, 0]) for name, values in weights.items()}
        rates = [
            float(1 - array(logits[layer][restart].sigmoid())) if layer in logits else 0.0
            for layer in range(len(network.sites))
        ]
        masks = [
            stratified_uniform(rng, DRAWS, units) >= rate if rate else np.ones((DRAWS, units), bool)
            for (units, *_), rate in zip(network.sites, rates, strict=True)
        ]
        record = replace(
            reference.record,
            method="best_case",
            seed=seed,
            converged=True,
            status=f"Fitted to the reference in {steps:,} steps.",
            settings={"drop_rate": rates},
            seconds=time.monotonic() - began,
            key="",
            cpu_seconds=0.0,
        )
        members.append(replace(with_masks(reference, fitted, masks), record=record))
    return members


class _Region:
    """Points, and the reference's quantiles and sd there: (point, output, quantile)."""

    def __init__(self, reference: pc.Posterior, x: np.ndarray) -> None:
        encoding = reference.encoding
        scaled = (reference.functions(x).to_numpy() - encoding.y_mean) / encoding.y_sd
        f = _centred(reference, tensor(scaled).flatten(0, 1))
        # The mean of each slice of the distribution, for its midpoint would thin the tails.
        slices = f.sort(0).values.repeat_interleave(-(-MASKS // len(f)), 0).tensor_split(MASKS)
        self.x, self.sd = tensor(encoding.encode_x(x)), f.std(0).clamp_min(1e-12)
        self.quantiles = torch.stack([each.mean(0) for each in slices], -1)


def _minimise(
    reference: pc.Posterior,
    weights: dict[str, torch.Tensor],
    logits: dict[int, torch.Tensor],
    regions: list[_Region],
    steps: int,
    rng: torch.Generator,
) -> None:
    """The verdict's own distance, in about the worst region."""
    optimiser = torch.optim.Adam([*weights.values(), *logits.values()], RATE, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps, power=2)
    for _ in range(steps):
        picks = [
            (region, torch.randint(len(region.x), (POINTS,), generator=rng)) for region in regions
        ]
        x, sd, quantiles = (
            torch.cat([getattr(region, name)[rows] for region, rows in picks])
            for name in ("x", "sd", "quantiles")
        )
        masked = dict(weights)
        for layer, keep in logits.items():
            shape = (MASKS, reference.network.sites[layer].units, 1)
            strata = torch.rand(shape, generator=rng).argsort(0)
            noise = ((strata + torch.rand(shape, generator=rng)) / MASKS).logit(1e-6)
            soft = ((keep[:, None, None, None] - noise) / TEMPERATURE).sigmoid()
            masked[f"w{layer}"] = weights[f"w{layer}"] * soft
        f = _centred(reference, reference.bound.f(TORCH, masked, x)).permute(0, 2, 3, 1)
        gaps = (f.sort(-1).values - quantiles).square().mean(-1)
        optimiser.zero_grad()
        distances = ((gaps + 1e-20).sqrt() / sd).unflatten(1, (-1, POINTS)).mean((2, 3))
        distances.norm(SOFT_MAXIMUM, dim=1).sum().backward()
        optimiser.step()
        schedule.step()


def _centred(reference: pc.Posterior, f: torch.Tensor) -> torch.Tensor:
    return f - f.mean(-1, keepdim=True) if reference.encoding.labels else f
