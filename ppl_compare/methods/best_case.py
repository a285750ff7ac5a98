"""The best that dropout's family can do: M and the rates fitted to a reference's functions.

It is no way of fitting data, for it needs the posterior first. What distance remains is the
family's limit, as far as the optimiser finds it.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import logit

from ppl_compare.methods.dropout import masked_draws
from ppl_compare.methods.training.backend import TORCH, array, isolated, tensor
from ppl_compare.methods.training.randomness import draw
from ppl_compare.model.network import NOISE, Network
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.posterior.posterior import Posterior, Record
from ppl_compare.seeds import derive, generator

MASKS, POINTS = 128, 16  # in one step; the points are for each region
RATE, FIRST_RATES = 0.03, (0.05, 0.5)
TEMPERATURE = 0.1  # of the relaxed masks, which give the rates a gradient
DRAWS = 4_000
SOFT_MAXIMUM = 6  # the power of the norm over regions


def best_cases(
    reference: Posterior,
    probes: Mapping[str, np.ndarray],
    *,
    seed: int = 0,
    drop_inputs: bool = False,
    restarts: int = 4,
    steps: int = 3_000,
) -> list[Posterior]:
    """One member for each restart, with true 0/1 masks. Each starts at a draw of the reference."""
    began, network, rng = time.monotonic(), reference.network, generator(seed, "best case")
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in reference.draws.items()}
    starts = rng.integers(len(flat["w0"]), size=restarts)
    dropped = range(0 if drop_inputs else 1, network.layers)
    with isolated(network, derive(seed, "best case"), "cpu"), torch.enable_grad():
        first = np.geomspace(*FIRST_RATES, restarts)
        logits = {layer: tensor(-logit(first)).requires_grad_() for layer in dropped}
        names = [name for name, row in network.parameters.items() if not row.positive]
        weights = {name: tensor(flat[name][starts][:, None]).requires_grad_() for name in names}
        regions = [_Region(reference, x) for x in probes.values()]
        _minimise(network, weights, logits, regions, steps)
    members = []
    for restart in range(restarts):
        fitted = {name: np.median(values, axis=0) for name, values in flat.items() if name == NOISE}
        fitted |= {name: array(values[restart, 0]) for name, values in weights.items()}
        rates = [
            float(1 - array(logits[layer][restart].sigmoid())) if layer in logits else 0.0
            for layer in range(network.layers)
        ]
        status, settings = f"Fitted to the reference in {steps:,} steps.", {"drop_rate": rates}
        record = Record("best_case", seed, True, status, settings, None, time.monotonic() - began)
        draws = masked_draws(fitted, rates, DRAWS, rng)
        members.append(replace(reference, draws=draws, record=record, groups={}))
    return members


class _Region:
    """Points, and the reference's quantiles and sd there: (point, output, quantile)."""

    def __init__(self, reference: Posterior, x: np.ndarray) -> None:
        inputs = reference.encoding.encode_x(x)
        f = _centred(
            reference.network, tensor(Evaluator(reference.network, reference.draws)(inputs))
        )
        # The mean of each slice of the distribution, for its midpoint would thin the tails.
        slices = f.sort(0).values.repeat_interleave(-(-MASKS // len(f)), 0).tensor_split(MASKS)
        self.x, self.sd = tensor(inputs), f.std(0).clamp_min(1e-12)
        self.quantiles = torch.stack([each.mean(0) for each in slices], -1)


def _minimise(
    network: Network,
    weights: dict[str, torch.Tensor],
    logits: dict[int, torch.Tensor],
    regions: list[_Region],
    steps: int,
) -> None:
    """The verdict's own distance, in about the worst region."""
    optimiser = torch.optim.Adam([*weights.values(), *logits.values()], RATE, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps, power=2)
    for _ in range(steps):
        picks = [
            (region, draw(partial(torch.randint, len(region.x)), (POINTS,))) for region in regions
        ]
        x, sd, quantiles = (
            torch.cat([getattr(region, name)[rows] for region, rows in picks])
            for name in ("x", "sd", "quantiles")
        )
        masked = dict(weights)
        for layer, keep in logits.items():
            strata = draw(torch.rand, (MASKS, network.widths[layer], 1)).argsort(0)
            noise = ((strata + draw(torch.rand, strata.shape)) / MASKS).logit(1e-6)
            soft = ((keep[:, None, None, None] - noise) / TEMPERATURE).sigmoid()
            masked[f"w{layer}"] = weights[f"w{layer}"] * soft
        f = _centred(network, network.forward(TORCH, masked, x)).permute(0, 2, 3, 1)
        gaps = (f.sort(-1).values - quantiles).square().mean(-1)
        optimiser.zero_grad()
        distances = ((gaps + 1e-20).sqrt() / sd).unflatten(1, (-1, POINTS)).mean((2, 3))
        distances.norm(SOFT_MAXIMUM, dim=1).sum().backward()
        optimiser.step()
        schedule.step()


def _centred(network: Network, f: torch.Tensor) -> torch.Tensor:
    return f - f.mean(-1, keepdim=True) if network.categorical else f
