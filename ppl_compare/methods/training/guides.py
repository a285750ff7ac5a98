"""A stack of mean-field guides in Pyro, and how they are trained."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch

from ppl_compare.methods.kernels import guide_backprop, local
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.balance import rescaling
from ppl_compare.methods.training.elbo import FIRST_SD, ElboStack, Estimator, Gradient
from ppl_compare.methods.training.loop import Schedule, Trained, tolerance
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.model.torch_namespace import TORCH, array

# The best guide leaves most units idle, and it takes a high rate to switch them off in time.
RATE = 0.35
# That rate can switch them all off before they find a signal that is well hidden.
GENTLE_RATE = 0.05
TRIAL_STEPS = 2_800
FLAT = 0.1  # an sd of f over the rows, in sds of the target or in logits


def trained_guides(stack: "GuideStack", options: TrainingOptions) -> Trained:
    """A guide that ignores its inputs stands only if a gentler start finds no better ELBO."""
    usual = Schedule(stack.label, RATE)
    gentle = Schedule(f"{stack.label}: a gentler start", GENTLE_RATE)
    trained, network = stack.train(options, usual), stack.network
    if network.is_linear or not stack.is_flat(trained.values[trained.best]):
        return trained
    brief = replace(options, max_steps=min(options.max_steps, TRIAL_STEPS))
    margin = tolerance(network, stack.problem.rows)
    if (trial := stack.train(brief, gentle)).lowest >= trained.lowest - margin:
        return trained
    if trial.converged or brief == options:
        return trial
    full = stack.train(options, gentle)  # from new starts, so it may miss what the trial found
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

    label = "meanfield"

    def unpack(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_sd = values[..., : 2 * len(self.units)].chunk(2, -1)
        return self.units * mean, self.units * log_sd.exp()

    def quickest_gradient(self) -> Gradient:
        if (written := guide_backprop.for_guides(self.bound)) is None:
            return super().quickest_gradient()
        units = torch.cat([self.units, torch.ones_like(self.units)])

        def gradient(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
            x, y = (torch.nn.functional.embedding(batch, table) for table in (self.x, self.y))
            return written(*self.unpack(values), x, y, len(self.x) / len(batch)).mul_(units)

        return gradient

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
