"""Other people's samplers, each as a generator of draws of z (chain, draw, size).

The first thing that each yields is None, when its warm-up is over. All but stock NumPyro are given
the flat, prior-whitened density, which suits them best. Warm-ups are about as long as ours.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn
from numpyro.distributions import HalfNormal, Normal
from numpyro.infer import NUTS

import ppl_compare as pc
from ppl_compare.data.problem import Problem

CHAINS, CHEES_CHAINS = 4, 16
WARM_UP, CHUNK = 150, 50  # trajectories
TUNING_STEPS, THINNING = 10_000, 50  # of the unadjusted microcanonical sampler
NUTPIE_DRAWS = 150  # it cannot be continued
Stream = Iterator[Any]


def user_model(problem: Problem) -> None:
    """As a user would write it, with each weight at its own scale."""
    h, widths = problem.x, [problem.x.shape[1], *problem.bound.spec.hidden, 1]
    for layer, shape in enumerate(pairwise(widths)):
        w = numpyro.sample(f"w{layer}", Normal(0, 1.4142 / shape[0] ** 0.5).expand(shape))
        b = numpyro.sample(f"b{layer}", Normal(0, 1).expand(shape[1:]))
        h = (jax.nn.relu(h) if layer else h) @ w + b
    noise = problem.likelihood.fixed.get("noise_sd")
    sd = noise[0] if noise else numpyro.sample("noise_sd", HalfNormal(1))
    numpyro.sample("y", Normal(h, sd), obs=problem.y)


def by_numpyro(problem: Problem, seed: int) -> Stream:
    """Its own kernel with its own defaults, in a loop that `MCMC.run` would compile anew."""
    kernel, keys = NUTS(partial(user_model, problem)), _keys(seed)
    states = [kernel.init(key, WARM_UP, None, (), {}) for key in keys]
    table = problem.network.parameters

    def step(state: Any, _: Any) -> Any:
        z = (state := kernel.sample(state, (), {})).z
        u = [z[name].ravel() / row.sd for name, row in table.items()]
        return state, jnp.concatenate([*u, jnp.ravel(z.get("noise_sd", jnp.zeros(0)))])

    chunks = _chunks(step, jax.tree.map(lambda *each: jnp.stack(each), *states), seed)
    for _ in range(WARM_UP // CHUNK):
        next(chunks)
    yield None
    yield from chunks


def by_nuts(problem: Problem, seed: int) -> Stream:
    density, starts = _flat(problem, seed)
    adaptation = blackjax.window_adaptation(
        blackjax.nuts, density, adaptation_info_fn=get_filter_adapt_info_fn()
    )
    tuned = jax.pmap(lambda key, z: adaptation.run(key, z, WARM_UP)[0])(_keys(seed), starts)
    yield from _tuned(
        lambda key, state, own: blackjax.nuts(density, **own).step(key, state), tuned, seed
    )


def by_mclmc(problem: Problem, seed: int) -> Stream:
    """Unadjusted, so its draws are not exact."""
    density, starts = _flat(problem, seed)
    kernel = blackjax.mcmc.mclmc.build_kernel()

    def move(key: Any, state: Any, own: Any) -> Any:
        def one(state: Any, key: Any) -> Any:
            return kernel(key, state, density, own.inverse_mass_matrix, own.L, own.step_size)[0], 0

        return jax.lax.scan(one, state, jax.random.split(key, THINNING))

    yield from _tuned(move, jax.pmap(partial(_mclmc_tuning, density))(_keys(seed), starts), seed)


def by_adjusted_mclmc(problem: Problem, seed: int) -> Stream:
    """It starts where the unadjusted one ends, and keeps that one's length of trajectory."""
    density, starts = _flat(problem, seed)
    kernel = blackjax.mcmc.adjusted_mclmc.build_kernel()

    def move(key: Any, state: Any, own: Any) -> Any:
        (step, length), (first, second) = own, jax.random.split(key)
        steps = jnp.ceil(jax.random.uniform(first, minval=0.5, maxval=1.5) * length / step)
        return kernel(second, state, density, step, (steps.clip(1, 4_096).astype(int),))

    def tuning(key: Any, z: Any) -> Any:
        state, own = _mclmc_tuning(density, key, z)

        def adapt(carried: Any, key: Any) -> Any:
            state, info = move(key, carried[0], (carried[1], own.L))
            return (state, carried[1] * jnp.exp(0.3 * (info.acceptance_rate - 0.75))), 0

        start = blackjax.mcmc.adjusted_mclmc.init(state.position, density), own.step_size
        state, step = jax.lax.scan(adapt, start, jax.random.split(key, WARM_UP // 3))[0]
        return state, (step, own.L)

    yield from _tuned(move, jax.pmap(tuning)(_keys(seed), starts), seed)


def by_chees(problem: Problem, seed: int) -> Stream:
    """Its chains share the step that suits the worst, so they are first led towards a mode."""
    density, starts = _flat(problem, seed, CHEES_CHAINS)
    starts = jax.jit(jax.vmap(partial(_ascended, density)))(starts)
    adaptation = blackjax.chees_adaptation(
        density, CHEES_CHAINS, adaptation_info_fn=get_filter_adapt_info_fn()
    )
    optimiser = optax.adam(0.025, b1=0, b2=0.95)  # as in Hoffman et al. (2021)
    (states, tuned), _ = adaptation.run(
        jax.random.key(seed), starts, 0.01, optimiser, 2 * WARM_UP, max_sampling_steps=10_000
    )
    kernel = jax.vmap(blackjax.dynamic_hmc(density, **tuned).step)
    grouped = jax.tree.map(lambda a: np.reshape(a, (CHAINS, -1, *a.shape[1:])), states)

    def step(state: Any, key: Any) -> Any:
        state = kernel(jax.random.split(key, CHEES_CHAINS // CHAINS), state)[0]
        return state, state.position

    yield None
    for chunk in _chunks(step, grouped, seed):
        yield chunk.swapaxes(1, 2).reshape(CHEES_CHAINS, CHUNK, -1)


def by_nutpie(problem: Problem, seed: int) -> Stream:
    """One call does it all, so its time is divided by the gradients in each phase."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    density, starts = _flat(problem, seed)
    both, size = jax.jit(jax.value_and_grad(density)), starts.shape[1]

    def log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = both(z.astype(np.float32))
        return float(value), np.asarray(gradient, float)

    model = from_pyfunc(
        size,
        lambda: log_density,
        lambda *_: lambda z: {"z": z},
        [np.dtype(float)],
        [(size,)],
        ["z"],
    )
    log_density(np.asarray(starts[0]))
    began = time.perf_counter()
    trace = nutpie.sample(
        model, draws=NUTPIE_DRAWS, tune=WARM_UP, chains=CHAINS, seed=seed, progress_bar=False
    )
    warm, kept = (float(trace[g]["n_steps"].sum()) for g in ("warmup_sample_stats", "sample_stats"))
    yield (time.perf_counter() - began) * kept / (warm + kept)  # seconds that were not warm-up
    yield trace["posterior"]["z"].to_numpy()


def _flat(problem: Problem, seed: int, chains: int = CHAINS) -> tuple[Callable, Any]:
    joint = pc.Joint(problem.bound.spec, problem.data)
    starts = np.random.default_rng(seed).normal(size=(chains, joint.size))
    starts[:, problem.network.size :] = 0
    return joint.log_density, jnp.asarray(starts)


def _ascended(density: Callable, z: Any) -> Any:
    adam = optax.adam(0.01)

    def step(_: Any, state: Any) -> Any:
        move, moments = adam.update(-jax.grad(density)(state[0]), state[1])
        return state[0] + move, moments

    return jax.lax.fori_loop(0, WARM_UP, step, (z, adam.init(z)))[0]


def _keys(seed: int) -> Any:
    return jax.random.split(jax.random.PRNGKey(seed), CHAINS)


def _mclmc_tuning(density: Callable, key: Any, z: Any) -> tuple[Any, Any]:
    state, kernel = blackjax.mcmc.mclmc.init(z, density, key), blackjax.mcmc.mclmc.build_kernel()
    return blackjax.mclmc_find_L_and_step_size(
        kernel, TUNING_STEPS, state, key, density, diagonal_preconditioning=False
    )[:2]


def _tuned(move: Callable, tuned: Any, seed: int) -> Stream:
    def step(carried: Any, key: Any) -> Any:
        state = move(key, *carried)[0]
        return (state, carried[1]), state.position

    jax.block_until_ready(tuned)
    yield None
    yield from _chunks(step, tuple(tuned), seed)


def _chunks(step: Callable, states: Any, seed: int) -> Stream:
    run = jax.pmap(lambda state, key: jax.lax.scan(step, state, jax.random.split(key, CHUNK)))
    for index in range(1, 10**6):
        states, draws = run(states, _keys(1_000 * index + seed))
        yield np.asarray(draws)


PEERS = {
    "numpyro": by_numpyro,
    "blackjax nuts": by_nuts,
    "blackjax chees": by_chees,
    "blackjax adjusted mclmc": by_adjusted_mclmc,
    "blackjax mclmc": by_mclmc,
    "nutpie": by_nutpie,
}
