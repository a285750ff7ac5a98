"""Stacks of Gaussian guides in Pyro, mean-field or low-rank, and how they are trained."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels import local
from ppl_compare.methods.torch_scope import draw, isolated
from ppl_compare.methods.training.elbo import FIRST_SD, ElboStack, Estimator
from ppl_compare.methods.training.loop import Schedule, Trained, tolerance, train
from ppl_compare.methods.training.optimiser import rescaling
from ppl_compare.methods.training.options import GuideOptions
from ppl_compare.model.torch_namespace import TORCH, array
from ppl_compare.seeds import derive

# The best guide leaves most units idle, and it takes a high rate to switch them off in time.
RATE = 0.35
# That rate can switch them all off before they find a signal that is well hidden.
GENTLE_RATE = 0.05
TRIAL_STEPS = 2_800
FLAT = 0.1  # an sd of f over the rows, in sds of the target or in logits


def best_guide(
    problem: Problem, seed: int, options: GuideOptions, label: str, rank: int = 0
) -> tuple[Trained, xr.Dataset]:
    """How the training went; and the best restart's `mean`, `sd` and any `factor` (rank, size)."""
    with isolated(problem.network, derive(seed, label, "training"), options.device):
        restarts = options.restarts
        stack = FactorStack(problem, rank, restarts) if rank else GuideStack(problem, restarts)
        stack.given = options.start
        trained = _trained(stack, options, label)
        mean, sd = (array(part[trained.best]) for part in stack.unpack(trained.values))
        guide = xr.Dataset({"mean": ("z", mean), "sd": ("z", sd)})
        if isinstance(stack, FactorStack):
            guide["factor"] = ("rank", "z"), sd * array(stack.factors(trained.values)[trained.best])
    return trained, guide


def _trained(stack: "GuideStack", options: GuideOptions, label: str) -> Trained:
    """A guide that ignores its inputs stands only if a gentler start finds no better ELBO."""
    usual = Schedule(label, RATE)
    gentle = Schedule(f"{label}: a gentler start", GENTLE_RATE)
    if options.start is not None:  # the usual rate would leave nothing of it
        return train(stack, options, Schedule(label, GENTLE_RATE))
    trained, network = train(stack, options, usual), stack.network
    if network.is_linear or not stack.is_flat(trained.values[trained.best]):
        return trained
    brief = replace(options, max_steps=min(options.max_steps, TRIAL_STEPS))
    margin = tolerance(network, stack.rows)
    if (trial := train(stack, brief, gentle)).lowest >= trained.lowest - margin:
        return trained
    if trial.converged or brief == options:
        return trial
    full = train(stack, options, gentle)  # from new starts, so it may miss what the trial found
    return full if full.lowest < trial.lowest + margin else trial


def pyro_guide(mean: torch.Tensor, sd: torch.Tensor) -> None:
    """Its parameters are arguments, so that nothing enters Pyro's global store."""
    pyro.sample("z", _Normal(mean, sd).to_event(1))


class _Normal(dist.Normal):
    """Drawn from the fit's own generator."""

    def rsample(self, sample_shape: Any = ()) -> torch.Tensor:
        return self.loc + draw(torch.randn, (*sample_shape, *self.batch_shape)) * self.scale


class GuideStack(ElboStack):
    """After its means, a row of `values` holds its log sds."""

    def __init__(self, problem: Problem, restarts: int = 1) -> None:
        super().__init__(problem, restarts)
        self.written = local.written_gradient(self.bound)
        self.value_units = torch.cat([self.units, torch.ones_like(self.units)])

    def unpack(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_sd = values[..., : 2 * len(self.units)].chunk(2, -1)
        return self.units * mean, self.units * log_sd.exp()

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        if self.written is None:
            return super().gradient(values, batch)
        x, y = (torch.nn.functional.embedding(batch, table) for table in (self.x, self.y))
        found = self.written(*self.unpack(values), x, y, self.rows / len(batch))
        return found.mul_(self.value_units)

    def balance(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        squares = self.unpack(values)[0].square() + self._variances(values)
        factors, saved = rescaling(self.network, 0.5 * squares, with_entropy=True)
        means, log_sds, rest = values.tensor_split([len(self.units), 2 * len(self.units)], -1)
        return torch.cat([factors * means, factors.log() + log_sds, rest], -1), saved

    def is_flat(self, values: torch.Tensor) -> bool:
        """Whether one guide's mean network gives nearly the same f for all training rows."""
        network, some = self.network, slice(None, None, math.ceil(len(self.x) / 500))
        u = self.unpack(values)[0][None, : network.size]
        f = array(self.bound.f(TORCH, network.weights(TORCH, u), self.x[some])[0])
        likelihood = self.bound.likelihood
        return bool(
            (f.std(0)[: likelihood.outputs] < FLAT * likelihood.spread(self.problem.y)).all()
        )

    def _variances(self, values: torch.Tensor) -> torch.Tensor:
        return self.unpack(values)[1].square()

    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        return torch.full_like(mean, math.log(FIRST_SD))

    def _guide(self, values: torch.Tensor) -> tuple[Callable, Estimator | None]:
        mean, sd = self.unpack(values)
        return partial(pyro_guide, mean, sd), local.for_guide(self.bound, mean, sd)


class FactorStack(GuideStack):
    """The covariance is D + D^½ V Vᵀ D^½. After its means and log sds, a row of `values` holds Vᵀ.

    Given its factors η ~ N(0, I), such a guide is the mean-field one whose mean has moved by
    D^½ V η. So its ELBO is the mean of those guides' ELBOs, plus ½ log det(I + VᵀV), which is what
    z says of η. That lets it use all that makes mean-field VI quick and quiet.
    """

    def __init__(self, problem: Problem, rank: int, restarts: int = 1) -> None:
        super().__init__(problem, restarts)
        self.rank, self.size, self.plain = rank, len(self.units), GuideStack(problem)
        # Adam moves every entry alike, and a column's length is what matters.
        self.unit = 1 / math.sqrt(self.size)

    def factors(self, values: torch.Tensor) -> torch.Tensor:
        """Vᵀ (replica, rank, size)."""
        return self.unit * values[:, 2 * self.size :].unflatten(1, (self.rank, self.size))

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        given = self._given(values, v := self.factors(values))[0]
        return self.plain.loss(given, batch).view(2, -1).mean(0) - 0.5 * self._gram(v).logdet()

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        given, eta, sd, shift = self._given(values, v := self.factors(values))
        one, other = self.plain.gradient(given, batch).chunk(2)
        odd = (one - other)[:, : self.size].mul_(0.5)
        both = (one + other).mul_(0.5)
        both[:, self.size :].addcmul_(odd, shift)
        at_v = torch.baddbmm(
            eta.mT * (odd * sd)[:, None], torch.linalg.inv_ex(self._gram(v))[0], v, alpha=-1
        )
        return torch.cat([both, at_v.mul_(self.unit).flatten(1)], 1)

    def _given(self, values: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The mean-field guides for η and then for −η; with η, the sds and the means' shift."""
        mean, log_sd = values[:, : 2 * self.size].chunk(2, -1)
        eta, sd = draw(torch.randn, (len(values), 1, self.rank)), log_sd.exp()
        shift = sd * (eta @ v)[:, 0]
        given = torch.cat([torch.cat([mean + shift, mean - shift]), log_sd.repeat(2, 1)], 1)
        return given, eta, sd, shift

    def _gram(self, v: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(torch.eye(self.rank), v, v.mT)

    def _variances(self, values: torch.Tensor) -> torch.Tensor:
        return super()._variances(values) * (1 + self.factors(values).square().sum(1))

    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        v = 0.1 * draw(torch.randn, (len(mean), self.rank * self.size))
        return torch.cat([super()._first_spreads(mean), v], 1)
