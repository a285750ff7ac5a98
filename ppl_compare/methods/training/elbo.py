"""The model in Pyro, and the ELBO of a stack of guides, one for each restart."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch.distributions import kl_divergence

from ppl_compare.data.problem import Problem
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.loop import Stack
from ppl_compare.methods.training.options import units_of_z
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.priors import HALF_LOG_2PI
from ppl_compare.model.torch_namespace import TORCH, tensor

FIRST_SD = 0.01  # in natural units; a narrow start lets the means find the data first

# From u, the likelihood's parameters, x and y to an estimate of the summed log-likelihood.
Estimator = Callable[..., torch.Tensor]


def pyro_model(
    bound: BoundModel,
    x: torch.Tensor,
    y: torch.Tensor,
    weight: float = 1.0,
    estimator: Estimator | None = None,
) -> None:
    """The log joint of z. `weight` is N/B: a batch stands for all the rows.

    An `estimator` may stand in for the log-likelihood if it has the same mean under the guide, for
    the ELBO depends on that mean alone.
    """
    # Pyro's cost is by the site, so there is one. A factor gives the end of z its own prior.
    network, likelihood = bound.network, bound.likelihood
    u = z = pyro.sample("z", _standard_normal(bound.size, x.device))
    own = {}
    if likelihood.size:
        u, logs = z.split([network.size, likelihood.size], -1)
        own = likelihood.split(logs.exp())
        correction = likelihood.log_prior(TORCH, logs) + 0.5 * logs.square().sum(-1)
        pyro.factor("own_prior", correction + likelihood.size * HALF_LOG_2PI)
    if estimator:
        fit = estimator(u, own, x, y)
    else:
        fit = bound.log_likelihood(TORCH, network.weights(TORCH, u) | own, x, y).sum(-1)
    pyro.factor("y", weight * fit)


class ElboStack(Stack):
    """A row of `values` holds one guide: its means in natural units, then whatever else it has."""

    def __init__(self, problem: Problem, restarts: int = 1) -> None:
        super().__init__(problem)
        self.restarts, self.units = restarts, tensor(units_of_z(problem))

    def start(self) -> torch.Tensor:
        mean = 0.5 * draw(torch.randn, (self.restarts, len(self.units)))
        mean[:, self.network.size :] = self.first_logs
        if self.given is not None:
            mean[:] = tensor(self.given) / self.units
        return torch.cat([mean, self._first_spreads(mean)], -1)

    @pyro.validation_enabled(False)
    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Minus the ELBO of each restart. Pyro's own would sum them, and score the draws of z."""
        guide, estimator = self._guide(values)
        weight = self.rows / len(batch)
        model = partial(pyro_model, self.bound, self.x[batch], self.y[batch], weight, estimator)
        with poutine.block():  # the caller's own Pyro handlers must not see, or change, these sites
            drawn = poutine.trace(guide).get_trace()
            joint = poutine.trace(poutine.replay(model, drawn)).get_trace()
        joint.compute_log_prob(lambda _, site: site["is_observed"])
        divergence = kl_divergence(drawn.nodes["z"]["fn"], joint.nodes["z"]["fn"])
        return divergence - sum(joint.nodes[name]["log_prob"] for name in joint.observation_nodes)

    @abstractmethod
    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        """The rest of each starting row."""

    @abstractmethod
    def _guide(self, values: torch.Tensor) -> tuple[Callable, Estimator | None]:
        """The Pyro guide, and any tuned estimator of the log-likelihood under it."""


@cache
def _standard_normal(size: int, device: torch.device) -> dist.Distribution:
    return dist.Normal(torch.zeros(size, device=device), 1.0).to_event(1)
