"""Where the exact chains stand, and what they have drawn. Nothing here is ever changed in place."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from ppl_compare.methods.sampling.transition import Point

FIRST_LENGTH = 1.3  # of a trajectory; under the prior, a product of two weights has the period π
MAX_PHASE = 1.4  # step × frequency; leapfrog is unstable above 2
Kept = dict[str, np.ndarray]  # weights and statistics, each (chain, draw, ...)


@dataclass(frozen=True)
class Adaptation:
    """The phase, tuning and counts that all the chains have in common."""

    iteration: int = 0
    restarts: int = 0  # how often a frozen chain has sent them back to warm-up
    phase_start: int = 0  # the iteration at which this warm-up, or sampling, began
    warm: bool = False
    length: float = FIRST_LENGTH
    step: float = math.inf  # set once warm
    thinning: int = 1
    skipped: int = 0  # the first draws of sampling, which have come to count as warm-up
    divergences: int = 0  # since warm-up ended
    halved: int = 0  # transitions that needed a smaller step, since the step was last reviewed

    @property
    def elapsed(self) -> int:
        return self.iteration - self.phase_start

    @property
    def draws(self) -> int:
        """In each chain, after warm-up and before thinning."""
        return self.elapsed - self.skipped if self.warm else 0


class Chain(NamedTuple):
    z: np.ndarray
    energy: np.float32
    log_likelihood: np.float32
    values: np.ndarray
    direction: np.ndarray  # of the fastest oscillation
    phase: float = MAX_PHASE
    frequency: float = 100.0
    born: int = 0  # the iteration at which it left its dispersed start
    rejected: int = 0  # moves in a row

    @classmethod
    def at(cls, z: np.ndarray, born: int = 0) -> Self:
        # The start is not evaluated; with this energy, the first transition replaces it.
        unknown = np.float32(np.inf), np.float32(0), np.zeros_like(z)
        return cls(z, *unknown, z / np.linalg.norm(z), born=born)

    @property
    def point(self) -> Point:
        return Point(*self[:4])


@dataclass(frozen=True, eq=False)
class State:
    adaptation: Adaptation
    chains: tuple[Chain, ...]
    pieces: tuple[Kept, ...] = ()  # of this phase's draws, in order

    @property
    def kept(self) -> Kept:
        if len(self.pieces) <= 1:
            return self.pieces[0] if self.pieces else {}
        return {name: self.series(name) for name in self.pieces[0]}

    def series(self, name: str) -> np.ndarray:
        return np.concatenate([piece[name] for piece in self.pieces], axis=1)

    def joined(self) -> Self:
        """The same, with `kept` at no further cost."""
        return replace(self, pieces=(self.kept,))

    def later_half(self) -> Kept:
        count = math.ceil(self.adaptation.elapsed / 2)
        return {name: values[:, -count:] for name, values in self.kept.items()}

    def keeping_last(self, draws: int) -> Self:
        """All earlier draws count as warm-up, in every chain alike."""
        skipped = max(self.adaptation.elapsed - draws, self.adaptation.skipped)
        return self.keeping(skipped, self.adaptation.thinning)

    def keeping(self, skipped: int, thinning: int) -> Self:
        """The draws at multiples of the thinning, from `skipped` on."""
        adaptation, skipped = self.adaptation, thinning * math.ceil(skipped / thinning)
        first, stride = (
            (skipped - adaptation.skipped) // adaptation.thinning,
            thinning // adaptation.thinning,
        )
        kept = {name: values[:, first::stride] for name, values in self.kept.items()}
        return replace(
            self, adaptation=replace(adaptation, skipped=skipped, thinning=thinning), pieces=(kept,)
        )

    def checkpoint(self) -> xr.Dataset:
        """With the kept draws, all that `restored` needs."""
        columns = zip(Chain._fields, map(np.array, zip(*self.chains, strict=True)), strict=True)
        variables = {name: (("chain", "coordinate")[: a.ndim], a) for name, a in columns}
        return xr.Dataset(variables, attrs={"clock": json.dumps(asdict(self.adaptation))})

    @classmethod
    def restored(cls, checkpoint: xr.Dataset, kept: Kept) -> Self:
        columns = [checkpoint[name].to_numpy() for name in Chain._fields if name in checkpoint]
        # As Python's own numbers, for NumPy's would round a product with an energy differently.
        rows = zip(*columns[:5], *(column.tolist() for column in columns[5:]), strict=True)
        chains = tuple(Chain(*row) for row in rows)
        return cls(
            Adaptation(**json.loads(checkpoint.attrs["clock"])), chains, (kept,) if kept else ()
        )
