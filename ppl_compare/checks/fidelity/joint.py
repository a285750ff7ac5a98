"""Whether values move together from point to point as the reference's do.

Draws are standardised, (chain, draw, quantity). A direction fits the noise of the draws that chose
it, so it is chosen on the first third of each chain and measured on the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.intervals import effective_size
from ppl_compare.checks.fidelity.verdict import EXTREME, Criterion, Place
from ppl_compare.posterior.floor import by_quantity, wasserstein

MOST_QUANTITIES, DRAWS_FOR_EACH = 200, 8  # in one covariance matrix
BAND = 4  # eigenvectors
# In the sds of one point. Along a direction with less spread than this, an error is measured
# against this instead: the trailing eigenvectors of a smooth function are mostly rounding.
LEAST_SD = 0.5
LEAST_RADIUS_SD = 0.1  # likewise
AGREEMENT = 0.15  # between an eigenvector's sds in the two parts of the reference


class Joint(NamedTuple):
    bands: dict[str, Distances]  # of the reference's eigenvectors
    least_alike: Distances  # along the directions in which the two covariances differ most
    radius: Distances

    @property
    def distance(self) -> float:
        return max(float(each.values.mean()) for each in self.bands.values())

    def criteria(self, tolerance: float, place: Place) -> Iterator[Criterion]:
        for band, found in self.bands.items():
            yield Criterion(
                found.mean(), tolerance, "joint distance", place, "band", {"band": band}
            )
        for fault, found in (("combination", self.least_alike), ("radius", self.radius)):
            yield Criterion(
                found.largest(), EXTREME * tolerance, "extreme joint distance", place, fault
            )


class Dependence:
    """The reference's, among a sample of its `columns`, and of each of the others on those."""

    def __init__(self, reference: np.ndarray, columns: np.ndarray, rng: np.random.Generator):
        affordable = reference[..., 0].size // 3 // DRAWS_FOR_EACH
        most = np.clip(affordable, 2 * BAND, MOST_QUANTITIES)
        self.columns, self.others = map(np.sort, np.split(rng.permutation(columns), [most]))
        self.reference, values = reference, _centred(reference[..., self.columns])
        self.covariance, self.rest = _covariance(_first(values)), _rest(values)
        self.ridge = LEAST_SD**2 * np.eye(len(self.columns))
        inputs, others = (_flat(_first(reference)[..., at]) for at in (self.columns, self.others))
        slopes = np.linalg.solve(self.covariance + self.ridge, inputs.T @ others / len(inputs))
        self.slopes = slopes.astype(np.float32)
        self.residual_sd = self._residuals(_first(reference)).std(axis=(0, 1))
        self.bands = self._bands()
        projected = {name: self.rest @ band for name, band in self.bands.items()}
        self.samples = {name: Sample.of(each) for name, each in projected.items()}
        halves = (map(by_quantity, np.array_split(each, 2)) for each in projected.values())
        self.floor = max(float(wasserstein(*pair).mean()) for pair in halves)
        self.radius_sd = max((radius := _radius(values)).std(), LEAST_RADIUS_SD)
        self.radius = Sample.of(radius / self.radius_sd)

    def compare(self, draws: np.ndarray, finite: bool) -> Joint:
        """The means are taken out, since they are judged at each point."""

        def distances(ours: np.ndarray, theirs: Sample) -> Distances:
            return Distances.between(Sample.of(ours, finite), theirs)

        values = _centred(draws[..., self.columns])
        first, rest = (values, values) if finite else (_first(values), _rest(values))
        pair = _covariance(first) + self.ridge, self.covariance + self.ridge
        vectors = eigh(*pair, check_finite=False)[1][:, [0, -1]]
        worst = self._scaled(vectors / np.linalg.norm(vectors, axis=0))
        least_alike = [distances(rest @ worst, Sample.of(self.rest @ worst))]
        if len(self.others):
            least_alike.append(distances(*self._least_alike_residual(draws, finite)))
        # A radius is taken from the draws' own mean, whose error shifts it most where they have
        # few dimensions.
        worth = np.inf if finite else effective_size(np.concatenate(values))
        off_centre = np.sqrt(np.square(self.covariance).mean() / worth) / self.radius_sd
        return Joint(
            {name: distances(values @ self.bands[name], of) for name, of in self.samples.items()},
            Distances.joined(least_alike),
            distances(_radius(values) / self.radius_sd, self.radius).with_noise(off_centre),
        )

    def _residuals(self, draws: np.ndarray, which: slice | list[int] = slice(None)) -> np.ndarray:
        """Of the other columns' ridge regressions on the sample, each a unit direction."""
        slopes = self.slopes[:, which]
        residuals = draws[..., self.others[which]] - draws[..., self.columns] @ slopes
        return residuals / np.sqrt(1 + np.square(slopes).sum(axis=0))

    def _least_alike_residual(self, draws: np.ndarray, finite: bool) -> tuple[np.ndarray, Sample]:
        sd = self._residuals(draws if finite else _first(draws)).std(axis=(0, 1))
        which = [int(np.argmax(np.abs(sd - self.residual_sd) / self.residual_sd.clip(LEAST_SD)))]
        ours, theirs = self._residuals(draws, which), _rest(self._residuals(self.reference, which))
        unit = max(theirs.std(), LEAST_SD)
        return (_centred(ours) if finite else _rest(ours)) / unit, Sample.of(theirs / unit)

    def _bands(self) -> dict[str, np.ndarray]:
        variances, vectors = (each[..., ::-1] for each in np.linalg.eigh(self.covariance))
        sd = (self.rest @ vectors.astype(np.float32)).std(axis=(0, 1))
        # Where the two parts disagree, even the reference's own draws would not match.
        doubt = np.abs(np.sqrt(variances.clip(0)) - sd) / sd.clip(LEAST_SD)
        sound = np.flatnonzero(doubt <= max(AGREEMENT, doubt.min()))
        wide, narrow = sound[sd[sound] > LEAST_SD], sound[sd[sound] <= LEAST_SD]
        bands = {
            "leading": wide[:BAND],
            "middle": _spread(wide[BAND:]),
            "trailing": _spread(narrow),
        }
        return {name: self._scaled(vectors[:, at]) for name, at in bands.items() if len(at)}

    def _scaled(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(np.float32)
        return vectors / (self.rest @ vectors).std(axis=(0, 1)).clip(LEAST_SD)


def _centred(draws: np.ndarray) -> np.ndarray:
    return draws - draws.mean(axis=(0, 1), dtype=float).astype(np.float32)


def _flat(draws: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.concatenate(draws).astype(float))


def _covariance(draws: np.ndarray) -> np.ndarray:
    flat = _flat(draws)
    return flat.T @ flat / len(flat)


def _first(draws: np.ndarray) -> np.ndarray:
    return draws[:, : max(draws.shape[1] // 3, 1)]


def _rest(draws: np.ndarray) -> np.ndarray:
    return _centred(draws[:, draws.shape[1] // 3 :])


def _radius(draws: np.ndarray) -> np.ndarray:
    """Each draw's root mean square, in its own set's sds. It sees dependence that is not linear."""
    squares = np.square(draws, dtype=float)
    return np.sqrt((squares / squares.mean(axis=(0, 1)).clip(1e-12)).mean(axis=-1, keepdims=True))


def _spread(positions: np.ndarray) -> np.ndarray:
    """A band of them, from the first to the last."""
    return positions[np.linspace(0, len(positions) - 1, min(BAND, len(positions))).astype(int)]
