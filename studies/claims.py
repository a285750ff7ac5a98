"""A claim as a number for each seed, and the bounds within which it holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
from harness import Study
from scipy import stats


@dataclass(frozen=True)
class Claim:
    text: str
    measure: str
    values: pd.Series  # one for each seed
    low: float = -math.inf
    high: float = math.inf

    def row(self) -> dict:
        values = self.values
        return {
            "claim": self.text,
            "measure": self.measure,
            "needs": self.needs(),
            "mean": values.mean(),
            "margin": margin_of(values),
            "held": values.between(self.low, self.high).sum(),
            "seeds": len(values),
        }

    def needs(self) -> str:
        if math.isinf(self.high):
            return f"at least {self.low:g}"
        return (
            f"at most {self.high:g}" if math.isinf(self.low) else f"{self.low:g} to {self.high:g}"
        )


def margin_of(values: pd.Series) -> float:
    """Half of the 95% interval for a mean over seeds."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


def report(study: Study, name: str, claims: Iterable[Claim]) -> None:
    rows = [claim.row() for claim in claims]
    study.write(f"claims_{name}", rows)
    for row in rows:
        print("{claim}: held for {held} of {seeds} seeds.".format(**row))
        print("  {measure}: {mean:.3g} ± {margin:.2g}, where it needs {needs}.".format(**row))
