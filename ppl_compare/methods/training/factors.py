"""A stack of guides whose covariance is D + D^½ V Vᵀ D^½, with D diagonal and V of low rank.

Given its factors η ~ N(0, I), such a guide is the mean-field one whose mean has moved by D^½ V η.
So its ELBO is the mean of those guides' ELBOs, plus ½ log det(I + VᵀV), which is what z says of η.
That lets it use all that makes mean-field VI quick and quiet.
"""

import math

import torch

from ppl_compare.data.problem import Problem
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.elbo import Gradient
from ppl_compare.methods.training.guides import GuideStack


class FactorStack(GuideStack):
    """After its means and log sds, a row of `values` holds Vᵀ."""

    label = "lowrank"

    def __init__(self, problem: Problem, rank: int) -> None:
        super().__init__(problem)
        self.rank, self.size, self.plain = rank, len(self.units), GuideStack(problem)
        # Adam moves every entry alike, and a column's length is what matters.
        self.unit = 1 / math.sqrt(self.size)

    def factors(self, values: torch.Tensor) -> torch.Tensor:
        """Vᵀ (replica, rank, size)."""
        return self.unit * values[:, 2 * self.size :].unflatten(1, (self.rank, self.size))

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        given = self._given(values, v := self.factors(values))[0]
        return self.plain.loss(given, batch).view(2, -1).mean(0) - 0.5 * self._gram(v).logdet()

    def quickest_gradient(self) -> Gradient:
        plain = self.plain.quickest_gradient()

        def gradient(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
            given, eta, sd, shift = self._given(values, v := self.factors(values))
            one, other = plain(given, batch).chunk(2)
            odd = (one - other)[:, : self.size].mul_(0.5)
            both = (one + other).mul_(0.5)
            both[:, self.size :].addcmul_(odd, shift)
            at_v = torch.baddbmm(
                eta.mT * (odd * sd)[:, None], torch.linalg.inv_ex(self._gram(v))[0], v, alpha=-1
            )
            return torch.cat([both, at_v.mul_(self.unit).flatten(1)], 1)

        return gradient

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
