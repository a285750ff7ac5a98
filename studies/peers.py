"""Other libraries' methods, set up as in their own guides, but under each problem's own prior.

Nothing is tuned on the problems. benchmarks/peers.txt pins the versions.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import ppl_compare as pc

DRAWS = 2_000


def laplace_torch(net: nn.Module, prior: Any, rows: Any) -> pc.Draws:
    """Its regression example: Adam to a mode, then all the weights, the full Gauss-Newton matrix
    and the linearised predictive. It has a Gaussian and a categorical likelihood.
    """
    from laplace import Laplace

    if rows.likelihood not in ("gaussian", "categorical"):
        raise pc.InputError(f"laplace-torch has no {rows.likelihood} likelihood.")
    optimiser = torch.optim.Adam(net.parameters(), lr=1e-2)
    for _ in range(1_000):
        optimiser.zero_grad()
        (-(rows.log_likelihood(net).sum() + prior.log_prob(net)) / len(rows)).backward()
        optimiser.step()
    sds = prior.sd(net)
    for name, parameter in net.named_parameters():
        parameter.requires_grad_(name in sds)
    precision = torch.stack([*sds.values()]) ** -2
    task, own = "classification", {}
    if rows.likelihood == "gaussian":
        noise = net.get_parameter("log_noise_sd").exp() if rows.noise_sd is None else rows.noise_sd
        task, own = "regression", {"sigma_noise": noise.item()}
    fit = Laplace(net, task, "all", "full", prior_precision=precision, **own)
    fit.fit(DataLoader(rows, batch_size=150))
    return pc.Draws(fit.sample(DRAWS), linearised_at=fit.mean)


def posteriors_sghmc(joint: pc.Joint, seed: int) -> torch.Tensor:
    """Its examples: the mean log posterior at a temperature of 1 / N, a friction of 1, and a step
    from 0.01 to 0.1. The step that climbs highest in a pilot goes on, with four chains as one.
    """
    from posteriors.sgmcmc import sghmc

    def log_posterior(z: torch.Tensor, _: None) -> tuple[torch.Tensor, torch.Tensor]:
        return joint.log_density(z).sum() / joint.rows, torch.tensor([])

    def run(step: float, start: torch.Tensor, steps: int) -> torch.Tensor:
        transform = sghmc.build(log_posterior, step, 1.0, temperature=1 / joint.rows, momenta=0.0)
        state, draws = transform.init(start), []
        for _ in range(steps):
            state = transform.update(state, None)[0]
            draws.append(state.params)
        return torch.stack(draws, dim=1)

    start = 0.4 * torch.randn(4, joint.size)
    ends = {step: run(step, start, 1_000)[:, -1] for step in (0.1, 0.03, 0.01)}
    best = max(ends, key=lambda step: joint.log_density(ends[step]).sum().nan_to_num(-1e30).item())
    return run(best, ends[best], 3_000)[:, 1_000::4]


def pyro_autonormal(joint: pc.Joint, seed: int) -> dict[str, torch.Tensor]:
    """Its introductory tutorial: AutoNormal, Trace_ELBO, and 1,000 steps of Adam at 0.02."""
    import pyro
    from pyro.infer import SVI, Predictive, Trace_ELBO
    from pyro.infer.autoguide import AutoNormal

    with pyro.get_param_store().scope():
        guide = AutoNormal(joint.pyro_model)
        svi = SVI(joint.pyro_model, guide, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
        for _ in range(1_000):
            svi.step()
        return Predictive(guide, num_samples=DRAWS, parallel=True)()


def blackjax_mclmc(joint: pc.Joint, seed: int) -> np.ndarray:
    """Its guide to microcanonical Langevin Monte Carlo: the tuner, then unadjusted steps."""
    import blackjax
    import jax

    steps, kernel = 10_000, blackjax.mcmc.mclmc.build_kernel()

    def chain(key: jax.Array) -> jax.Array:
        start, first, tune, run = jax.random.split(key, 4)
        state = blackjax.mcmc.mclmc.init(
            jax.random.normal(start, (joint.size,)), joint.log_density, first
        )
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            mclmc_kernel=kernel,
            logdensity_fn=joint.log_density,
            num_steps=steps,
            state=state,
            rng_key=tune,
            diagonal_preconditioning=False,
        )
        sampler = blackjax.mclmc(joint.log_density, L=tuned.L, step_size=tuned.step_size)
        _, draws = blackjax.util.run_inference_algorithm(
            run, sampler, steps, state, transform=lambda state, _: state.position
        )
        return draws[:: 4 * steps // DRAWS]

    return np.asarray(jax.lax.map(chain, jax.random.split(jax.random.key(seed), 4)))
