"""Would another exact sampler certify energy with 50 ReLUs? Each gets the same few seconds.

    python benchmarks/other_samplers.py [SECONDS [NAME ...]]

None comes near in that time, so they are compared by how far they get: R-hat over the test
predictions in the later half, and the noise sd, which falls as chains near the posterior. The last
four are prototypes on BlackJAX, whose baseline is the first of them. Run nothing else meanwhile.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from common import posed, record

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels import surrogate
from ppl_compare.methods.sampling import starts
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.exact import ExactRun
from ppl_compare.methods.sampling.sampler import WINDOW, Sampler
from ppl_compare.methods.sampling.state import Adaptation, Chain
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import one_blas_thread, thread_map
from ppl_compare.reference import diagnostics

CHAINS, LENGTH = 4, 2.0
LADDER = (1.0, 0.95, 0.9, 0.85)  # as far apart as still swap
Draws = Iterator[dict[str, np.ndarray]]  # one of each chain at a time


def density_of(problem: Problem) -> Density:
    return Density.of(problem, jax.devices("cpu")[0])


def optimised(density: Density, chain: int) -> np.ndarray:
    return starts.optimised(density, surrogate.compiled, np.random.default_rng(chain))


def product(problem: Problem, chains: int = CHAINS, from_optima: bool = False) -> Draws:
    run = ExactRun(density := density_of(problem), 0, chains, None, None, 1)
    if from_optima:
        begun = (Chain.at(optimised(density, i), born=-WINDOW) for i in range(chains))
        run.state = replace(run.state, chains=(*begun,))
    while True:
        run.advance(1)
        yield density.named(np.stack([chain.values for chain in run.state.chains]))


def tempering(problem: Problem) -> Draws:
    """A ladder for each chain. A rung is a chain held at one point of its annealing."""
    sampler, rng = Sampler.of(density := density_of(problem), 0), np.random.default_rng(0)
    rungs = [replace(sampler, density=replace(density, first_beta=b)) for b in LADDER]
    ladders = [[Chain.at(optimised(density, i))] * len(LADDER) for i in range(CHAINS)]

    def sweep(iteration: int, index: int) -> None:
        ladder = ladders[index]
        for k, (rung, beta) in enumerate(zip(rungs, LADDER, strict=True)):
            chain = ladder[k]._replace(born=iteration + 1)
            rise = beta - beta ** (1 + 1 / WINDOW)  # which the annealing will take off the energy
            chain = chain._replace(energy=chain.energy + rise * chain.log_likelihood)
            ladder[k] = rung.moved(index * len(LADDER) + k, chain, Adaptation(iteration), 1)[0]

    for iteration in count():
        thread_map(partial(sweep, iteration), range(CHAINS))
        for ladder in ladders:
            for k in range(iteration % 2, len(LADDER) - 1, 2):
                (cold, hot), gap = ladder[k : k + 2], LADDER[k] - LADDER[k + 1]
                if math.log(rng.uniform()) < gap * (hot.log_likelihood - cold.log_likelihood):
                    ladder[k] = hot._replace(energy=hot.energy - gap * hot.log_likelihood)
                    ladder[k + 1] = cold._replace(energy=cold.energy + gap * cold.log_likelihood)
        yield density.named(np.stack([ladder[0].values for ladder in ladders]))


def prototype(problem: Problem, kind: str) -> Draws:
    """HMC, or its microcanonical kin, on the exact density, with the step tuned as it goes."""
    density, bound, double = density_of(problem), problem.bound, kind in ("double", "reprior")
    begun = [
        density.plain.coordinates.unpack(
            NUMPY, bound, optimised(density, i), lambda w: bound.f(NUMPY, w, problem.x)
        )
        for i in range(CHAINS)
    ]
    jax.config.update("jax_enable_x64", double)
    dtype = np.float64 if double else np.float32
    x, y = (np.asarray(each, dtype) for each in (problem.x, problem.y))
    to_posterior = partial(repriorised, problem, x, y) if kind == "reprior" else lambda z: (z, 0.0)

    def log_density(z: Any) -> Any:
        z, log_jacobian = to_posterior(z)
        fit = bound.log_likelihood(JAX, bound.parameters(JAX, z), x, y).sum()
        return bound.log_prior(JAX, z) + fit + log_jacobian

    speed = math.sqrt(bound.size) if kind == "microcanonical" else 1.0

    @jax.jit
    def move(key: Any, z: Any, step: Any, steps: Any) -> Any:
        if kind == "microcanonical":  # each of its steps takes two gradients
            sampler = blackjax.adjusted_mclmc(
                log_density, speed * step, num_integration_steps=steps
            )
        else:
            sampler = blackjax.hmc(log_density, step, jnp.ones_like(z), steps)
        state, info = sampler.step(key, sampler.init(z))
        return state.position, info.acceptance_rate, to_posterior(state.position)[0]

    positions = [np.concatenate(each[:2]).astype(dtype) for each in begun]
    if kind == "reprior":
        for z in positions:
            z[problem.network.parameters["w1"].start : problem.network.size] = 0
    steps = [1e-3] * CHAINS

    def one(iteration: int, i: int) -> np.ndarray:
        most = min(LENGTH / steps[i], 20 * 1.3 ** min(iteration, 30)) * np.random.default_rng(
            iteration
        ).uniform(0.5, 1.5)
        key = jax.random.key(CHAINS * iteration + i)
        positions[i], accepted, z = move(key, positions[i], dtype(steps[i]), math.ceil(most))
        steps[i] *= math.exp(0.7 * (np.nan_to_num(float(accepted)) - 0.7))
        return np.asarray(z)

    for iteration in count():
        yield bound.parameters(NUMPY, np.stack(thread_map(partial(one, iteration), range(CHAINS))))


def repriorised(problem: Problem, x: np.ndarray, y: np.ndarray, z: Any) -> tuple[Any, Any]:
    """The last layer is whitened by its posterior given the rest (Hron et al. 2022)."""
    network, named = problem.network, problem.bound.parameters(JAX, z)
    last, bias = network.parameters["w1"], network.parameters["b1"]
    hidden = jax.nn.relu(x @ named["w0"] + named["b0"]) * last.sd
    design = jnp.column_stack([hidden, jnp.full(len(x), bias.sd)]) / named["noise_sd"]
    root = jnp.linalg.cholesky(design.T @ design + jnp.eye(design.shape[1]))
    solve, span = (
        partial(jax.scipy.linalg.solve_triangular, root, lower=True),
        slice(last.start, network.size),
    )
    u = solve(solve(design.T @ y[:, 0] / named["noise_sd"]) + z[span], trans=1)
    return z.at[span].set(u), -jnp.log(jnp.diag(root)).sum()


SAMPLERS: dict[str, Callable[[Problem], Draws]] = {
    "product": product,
    "optimised starts": partial(product, from_optima=True),
    "16 chains": partial(product, chains=16),
    "parallel tempering": tempering,
    "plain HMC": partial(prototype, kind="single"),
    "double precision": partial(prototype, kind="double"),
    "adjusted microcanonical": partial(prototype, kind="microcanonical"),
    "repriorisation": partial(prototype, kind="reprior"),
}


@one_blas_thread()
def measure(name: str, seconds: float) -> dict[str, Any]:
    jax.config.update("jax_enable_x64", False)
    problem, test = posed("energy")
    stream = SAMPLERS[name](problem)
    draws, began = [next(stream)], time.monotonic()
    while time.monotonic() < began + seconds:
        draws.append(next(stream))
    later = {key: np.stack([each[key] for each in draws[len(draws) // 2 :]], 1) for key in draws[0]}
    f = problem.bound.f(NUMPY, later, problem.encoding.encode_x(test))[..., 0]
    rhat = diagnostics.rank_rhat(f)
    return {
        "sampler": name,
        "seconds": seconds,
        "transitions": len(draws),
        "rhat_median": np.median(rhat),
        "rhat_max": rhat.max(),
        "noise_sd": np.median(later["noise_sd"]),  # in sds of the target
    }


if __name__ == "__main__":
    for name in sys.argv[2:] or SAMPLERS:
        record("other_samplers", [row := measure(name, float([*sys.argv, "40"][1]))], by="sampler")
        print(row, flush=True)
