"""Dropout's objective, for many networks at once.

With keep probability p and plain 0/1 masks z, it is

    −(N/B) Σ_batch log p(y | x, M·z) + Σ_layers p ‖M‖² / (2 s²) + ‖m‖² / (2 bias_sd²).

In the network's whitened vector u, the penalty is ½ Σ p u².
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.methods.training.backend import TORCH, tensor
from ppl_compare.methods.training.backprop import Backprop
from ppl_compare.methods.training.loop import Schedule, Trained, TrainingOptions, precisely, train
from ppl_compare.methods.training.randomness import draw
from ppl_compare.methods.training.scales import first_log_noise, natural_units
from ppl_compare.model.network import Network

Masks = list[torch.Tensor | None]
CACHED_VALUES = 300_000  # of a layer's outputs; replicas go in groups that fit a processor's cache


@dataclass(frozen=True)
class Candidate:
    rates: tuple[float, ...]  # for the inputs of each weight layer
    weight_sd: float = 1.0  # stands in for a learned scale
    noise: tuple[float, ...] = ()  # for prediction, where it is tuned rather than trained


class DropoutStack:
    """One network for each fold and candidate. A row of `values` holds u in natural units, then
    any log noise."""

    def __init__(self, problem: Problem, choices: Sequence[Candidate], rows: torch.Tensor) -> None:
        """`rows` (fold, row) lists what each fold trains on."""
        self.problem, self.rows, self.per_fold = problem, rows, len(choices)
        self.network = network = problem.network
        self.x, self.y = tensor(problem.x), tensor(problem.y)
        replicas = [*choices] * len(rows)
        keep = 1 - np.array([replica.rates for replica in replicas])
        scale = np.array([[replica.weight_sd] for replica in replicas])
        # One probability where all replicas share it, so that they share one mask too.
        self.keep = [
            None if (p == 1).all() else tensor(p if np.ptp(p) else p[:1])[:, None, None]
            for p in keep.T
        ]
        shape = (len(replicas), network.size)
        sd, decay, log_scales = np.zeros(shape), np.ones(shape), np.zeros(shape)
        units = np.tile(natural_units(problem), (len(replicas), 1))
        for row in network.parameters.values():
            if row.positive:
                log_scales[:, row.span], units[:, row.span], decay[:, row.span] = (
                    np.log(scale),
                    0,
                    0,
                )
            else:
                sd[:, row.span] = row.sd * (scale if row.scale else 1)
                units[:, row.span] *= row.sd / sd[:, row.span]
        for layer in range(network.layers):
            decay[:, network.parameters[f"w{layer}"].span] = keep[:, [layer]]
        units = np.minimum(units, 1)
        self.units, self.log_scales, self.decay = tensor(units), tensor(log_scales), tensor(decay)

        noise = np.ones((len(replicas), network.outputs * network.learns_noise))
        self.to_weights = tensor(np.hstack([units * sd, noise]))
        self.penalty = tensor(np.hstack([units**2 * decay, 0 * noise]))
        self.weights = torch.zeros(self.penalty.shape)
        self._groups = cache(partial(_groups, network, self.weights))

    def start(self) -> torch.Tensor:
        start = 0.5 * draw(torch.randn, self.penalty.shape)
        if self.network.learns_noise:
            start[:, self.network.size :] = tensor(first_log_noise(self.problem))
        return start

    def train(self, options: TrainingOptions, schedule: Schedule) -> Trained:
        return train(
            self.start(),
            self.gradient,
            self.objective,
            self.network,
            self.rows.shape[1],
            options,
            schedule,
        )

    def unpack(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """u, and the noise if it is learned."""
        size = self.network.size
        noise = values[:, size:].exp() if self.network.learns_noise else None
        return self.log_scales + self.units * values[:, :size], noise

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """The objective of each replica, estimated on one batch with a mask for each row."""
        u, noise = self.unpack(values)
        masks = self.masks(self._uniforms(len(batch)))
        fit = self.log_likelihood(values, self.rows[:, batch], masks).sum(-1)
        loss = 0.5 * (self.decay * u * u).sum(-1) - self.rows.shape[1] / len(batch) * fit
        if noise is None:
            return loss
        return loss - self.network.log_noise_prior(TORCH, noise.log())

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Of `loss`: for a dense network, without autograd."""
        if self.network.model.conv:
            with torch.enable_grad():
                values = values.detach().requires_grad_()
                return torch.autograd.grad(self.loss(values, batch).sum(), values)[0]
        torch.mul(values, self.to_weights, out=self.weights)
        x, y = self._take(self.rows[:, batch])
        uniforms, groups = self._uniforms(len(batch)), self._groups(len(batch))
        if len(groups) == 1:
            fit = groups[0][1](x.mT, y.mT, self.masks(uniforms))
        else:
            fit = torch.cat([of(x[at].mT, y[at].mT, self.masks(uniforms, at)) for at, of in groups])
        gradient = (self.penalty * values).addcmul_(
            fit, self.to_weights, value=-self.rows.shape[1] / len(batch)
        )
        if self.network.learns_noise:
            size, prior_sd = self.network.size, self.network.model.likelihood.noise_prior_sd
            gradient[:, size:].add_(
                (values[:, size:] * 2).exp_().sub_(prior_sd**2), alpha=prior_sd**-2
            )
        return gradient

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        return precisely(partial(self.loss, values), self.rows.shape[1])

    def log_likelihood(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> torch.Tensor:
        """(replica, row), for `rows` (fold, row)."""
        return self.network.log_likelihood(TORCH, *self.outputs(values, rows, masks))

    def outputs(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """f and y (replica, row, output), and any learned noise."""
        (u, noise), (x, y), network = self.unpack(values), self._take(rows), self.network
        return network.forward(TORCH, network.weights(TORCH, u), x, masks), y, noise

    def masks(self, uniforms: Iterable[torch.Tensor | None], group: slice | None = None) -> Masks:
        """Replicas share their random numbers, which is cheaper and sharpens their comparison."""
        return [
            None
            if keep is None or uniform is None
            else ((keep[group] if group and len(keep) > 1 else keep) - uniform).ceil_()
            for keep, uniform in zip(self.keep, uniforms, strict=True)
        ]

    def _uniforms(self, rows: int) -> list[torch.Tensor | None]:
        pairs = zip(self.keep, self.network.widths, strict=False)
        return [None if keep is None else draw(torch.rand, (width, rows)) for keep, width in pairs]

    def _take(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and targets (replica, row, column)."""
        take = torch.nn.functional.embedding  # the quickest of torch's ways to gather rows
        x, y = (
            take(rows, table)[:, None].expand(-1, self.per_fold, -1, -1).flatten(0, 1)
            for table in (self.x, self.y)
        )
        return x, y


def _groups(network: Network, weights: torch.Tensor, rows: int) -> list[tuple[slice, Backprop]]:
    count = len(weights)
    size = max(1, CACHED_VALUES // (rows * max(network.widths[1:]))) if weights.is_cpu else count
    size = math.ceil(count / max(1, round(count / size)))
    parts = (slice(first, first + size) for first in range(0, count, size))
    return [(part, Backprop(network, weights[part])) for part in parts]
