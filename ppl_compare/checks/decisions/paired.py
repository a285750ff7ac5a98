"""Two methods' measures on the same rows, compared by the delete-a-group jackknife (Kott 2001).

Every method leaves out the same groups, so its estimates can be paired with any other's later.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ppl_compare.seeds import generator

GROUPS, FEWEST_GROUPS = 40, 5
ALPHA = 0.01  # a run gives a handful of verdicts, which then hold together at about 95%
Estimates = Sequence[float | None]  # from all the rows, and then without each group


def groups_of(rows: int, clusters: np.ndarray | None, seed: int) -> np.ndarray:
    """At random. A cluster is never divided."""
    codes = np.arange(rows) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    return generator(seed, "jackknife").permutation(codes.max() + 1)[codes] % GROUPS


def jackknife(measure: Callable[..., float], *groups: np.ndarray) -> list[float]:
    """`measure` takes, for each sample, whether each of its rows is kept."""
    count = min(each.max() + 1 for each in groups)
    left_out = range(count) if count >= FEWEST_GROUPS else ()
    return [float(measure(*(each % count != g for each in groups))) for g in (-1, *left_out)]


class Difference(NamedTuple):
    value: float
    half_width: float  # of its interval
    rare_share: float = 0.0  # of that width's square, which falls as 1 / rows² and not as 1 / rows

    @classmethod
    def of(cls, a: Estimates, b: Estimates, rare: float, tests: int = 1) -> "Difference":
        """a − b, as one of so many `tests`.

        `rare` is what one rare row would move it by. The sample may hold none, and its own
        variance then says nothing of them. Where it holds a few, it may hold too few, so the most
        influential group counts once more.
        """
        value, *others = np.array(a, float) - np.array(b, float)
        if not others or not np.isfinite([value, *others]).all():
            return cls(float(value), math.inf)
        unseen = max(rare, float(np.abs(others - np.mean(others)).max()))
        error = math.hypot(math.sqrt((len(others) - 1) * np.var(others)), unseen)
        width = stdtrit(len(others) - 1, 1 - ALPHA / 2 / tests) * error
        return cls(float(value), float(width), (rare / error) ** 2 if error else 0.0)

    def growth(self, wanted: float) -> float:
        """The multiple of the rows that would give this half width."""
        excess, rare = (self.half_width / max(wanted, 1e-12)) ** 2, self.rare_share
        usual = excess * (1 - rare) / 2
        return usual + math.sqrt(usual**2 + excess * rare)

    @property
    def interval(self) -> list[float]:
        return [self.value - self.half_width, self.value + self.half_width]
