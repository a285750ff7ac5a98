"""The model in Pyro, and the ELBO of a stack of guides, one for each restart."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO
from torch.distributions import kl_divergence

from ppl_compare.data.problem import Problem
from ppl_compare.methods.training.backend import TORCH, tensor
from ppl_compare.methods.training.loop import Schedule, Trained, TrainingOptions, precisely, train
from ppl_compare.methods.training.randomness import draw
from ppl_compare.methods.training.replay import replayed
from ppl_compare.methods.training.scales import first_log_noise, natural_units
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import HALF_LOG_2PI, NOISE, Network

FIRST_SD = 0.01  # in natural units; a narrow start lets the means find the data first
PLAIN_STEPS = 2_800  # from here on, the next cycle alone repays a record of the gradient


def pyro_model(
    network: Network,
    x: torch.Tensor,
    y: torch.Tensor,
    weight: float = 1.0,
    estimator: Callable[..., torch.Tensor] | None = None,
) -> None:
    """The log joint of z = (u, log noise). `weight` is N/B: a batch stands for all the rows.

    `estimator(u, noise, x, y)` may stand in for the log-likelihood if it has the same mean under
    the guide, for the ELBO depends on that mean alone.
    """
    # Pyro's cost is by the site, so there is one. A factor gives the log noise its own prior.
    size = network.size + network.outputs * network.learns_noise
    z = pyro.sample("z", _standard_normal(size, x.device))
    u, noise = z, None
    if network.learns_noise:
        u, log_noise = z.split([network.size, network.outputs], -1)
        noise = log_noise.exp()
        correction = network.log_noise_prior(TORCH, log_noise) + 0.5 * log_noise.square().sum(-1)
        pyro.factor("noise_prior", correction + network.outputs * HALF_LOG_2PI)
    if estimator:
        fit = estimator(u, noise, x, y)
    else:
        f = network.forward(TORCH, network.weights(TORCH, u), x)
        fit = network.log_likelihood(TORCH, f, y, noise).sum(-1)
    pyro.factor("y", weight * fit)


def named_draws(network: Network, z: np.ndarray) -> dict[str, np.ndarray]:
    """The weights and any noise, as one chain, from draws of z."""
    z = z.astype(np.float32)[None]
    draws = network.weights(NUMPY, z[..., : network.size])
    if network.learns_noise:
        draws[NOISE] = np.exp(z[..., network.size :])
    return draws


class ElboStack(ABC):
    """A row of `values` holds one guide: its means in natural units, then whatever else it has."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.network = problem, problem.network
        self.x, self.y = tensor(problem.x), tensor(problem.y)
        noises = np.ones(self.network.outputs * self.network.learns_noise)
        self.units = tensor(np.concatenate([np.minimum(natural_units(problem), 1), noises]))
        self.elbo = _Elbo(max_plate_nesting=1)

    def train(self, options: TrainingOptions, schedule: Schedule) -> Trained:
        mean = 0.5 * draw(torch.randn, (options.restarts, len(self.units)))
        if self.network.learns_noise:
            mean[:, self.network.size :] = tensor(first_log_noise(self.problem))
        start, rows = torch.cat([mean, self._first_spreads(mean)], -1), self.problem.rows
        gradient = replayed(self.gradient, PLAIN_STEPS)
        # The caller's own Pyro handlers must not see, or change, these sites.
        with pyro.validation_enabled(False), poutine.block():
            return train(start, gradient, self.objective, self.network, rows, options, schedule)

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Of minus the ELBO."""
        with torch.enable_grad():
            values = values.detach().requires_grad_()
            loss = self.elbo.differentiable_loss(*self._programs(values, batch))
            return torch.autograd.grad(loss, values)[0]

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Minus the ELBO of each restart apart, where Pyro's own loss is their sum."""
        joint, guessed = self.elbo._get_trace(*self._programs(values, batch))
        divergence = kl_divergence(guessed.nodes["z"]["fn"], joint.nodes["z"]["fn"])
        return divergence - sum(joint.nodes[name]["log_prob"] for name in joint.observation_nodes)

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        return precisely(partial(self.loss, values), self.problem.rows)

    def _programs(self, values: torch.Tensor, batch: torch.Tensor) -> tuple[Callable, Callable]:
        guide, estimator = self._guide(values)
        weight = self.problem.rows / len(batch)
        model = partial(pyro_model, self.network, self.x[batch], self.y[batch], weight, estimator)
        return model, guide

    @abstractmethod
    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        """The rest of each starting row."""

    @abstractmethod
    def _guide(self, values: torch.Tensor) -> tuple[Callable, Callable[..., torch.Tensor]]:
        """The Pyro guide, and its estimator of the log-likelihood."""


class _Elbo(TraceMeanField_ELBO):
    """Pyro's ELBO, without scoring the draws of z: the KL term is exact and never reads them."""

    def _get_trace(self, model: Callable, guide: Callable, *_: Any) -> tuple[Any, Any]:
        guessed = poutine.trace(guide).get_trace()
        joint = poutine.trace(poutine.replay(model, guessed)).get_trace()
        joint.compute_log_prob(lambda _, site: site["is_observed"])
        return joint, guessed


@cache
def _standard_normal(size: int, device: torch.device) -> dist.Distribution:
    return dist.Normal(torch.zeros(size, device=device), 1.0).to_event(1)
