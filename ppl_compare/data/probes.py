"""Seeded points at which functions are diagnosed and compared. Each is a possible input."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl_compare.data.domain import Domain
from ppl_compare.data.encoding import Encoding
from ppl_compare.errors import InputError
from ppl_compare.seeds import generator

Probes = dict[str, np.ndarray]  # region to (points, features), in the user's units

# Each is a sample of such points, where a user's own are the very points in question.
USUAL_REGIONS = ("train", "test", "between", "beyond")
MAX_POINTS = 200
MOST_VALUES = 4_000  # points × outputs in a region, whose draws are all held at once
ENOUGH_POINTS = 60  # to meet, 19 times in 20, a fault in a twentieth of a region
LINE_POINTS = 100  # in a region along one input, where neighbours say much the same
CANDIDATES = 2_000
BEYOND = 1.5
CLEARANCE = 0.2  # from the data along one input, as a share of the farthest point's
LEAST_ROOM = 0.05  # past the data along one input, as a share of the farthest row's distance
SAME = 1e-9  # points this close, as the network sees them, are one point


def make_probes(
    encoding: Encoding, train: np.ndarray, test: np.ndarray | None, seed: int
) -> Probes:
    """The regions `train`, `test`, `between` and `beyond`; an empty one is left out."""
    space = _Space(encoding, train)
    along_one = len(space.domain.free) == 1
    between, beyond = (_gaps, _ends) if along_one else (_midpoints, _outwards)
    regions = {
        "train": space.distinct(subsample(train, generator(seed, "probes", "train"))),
        "test": train[:0] if test is None else subsample(test, generator(seed, "probes", "test")),
    }
    if not encoding.has_only_tokens:  # nothing lies between two sentences
        regions["between"] = between(space, generator(seed, "probes", "between"))
        regions["beyond"] = beyond(space, generator(seed, "probes", "beyond"))
    return {name: _affordable(encoding, x, seed) for name, x in regions.items() if len(x)}


def held_out_probes(encoding: Encoding, test: np.ndarray, seed: int) -> np.ndarray:
    return _affordable(encoding, subsample(test, generator(seed, "probes", "test")), seed)


def most_points(outputs: int) -> int:
    """In a region. Those that are too few to acquit need only convict, and half as many do."""
    count = min(MOST_VALUES // outputs, MAX_POINTS)
    return count if count >= ENOUGH_POINTS else max(count // 2, 2)


def too_few(outputs: int, regions: Iterable[int]) -> int:
    """The points that many outputs have cut any of these regions to, if too few to acquit; or 0."""
    most = most_points(outputs)
    return most if most < ENOUGH_POINTS and most in regions else 0


def read_probes(encoding: Encoding, probes: Any) -> Probes:
    """The user's own points: one table, or one for each region; a sample of a long one."""
    regions = probes if isinstance(probes, Mapping) else {"probes": probes}
    if not regions:
        raise InputError("probes has no region; give at least one, or leave it out.")
    return {
        str(name): subsample(encoding.columns(points), generator(0, "probes"))
        for name, points in regions.items()
    }


def subsample(rows: np.ndarray, rng: np.random.Generator, most: int = MAX_POINTS) -> np.ndarray:
    return rows[np.sort(rng.permutation(len(rows))[:most])]


def _affordable(encoding: Encoding, points: np.ndarray, seed: int) -> np.ndarray:
    return subsample(points, generator(seed, "probes", "few"), most_points(len(encoding.outputs)))


class _Space:
    """The training rows, the inputs that are possible, and distances as the network sees them."""

    def __init__(self, encoding: Encoding, train: np.ndarray) -> None:
        self.domain, self.encode = Domain.learn(encoding, train), encoding.encode_x
        fill, sd = np.ones((2, train.shape[1]))
        fill[list(encoding.used)], sd[list(encoding.used)] = encoding.fill, encoding.x_sd
        self.rows = np.where(np.isnan(train) & self.domain.moves, fill, train)
        self.centre, self._sd = self.rows.mean(axis=0), sd
        # In any other layout, scikit-learn takes a gigabyte for the distances.
        self._encoded = np.ascontiguousarray(self.encode(train))

    def radius(self, points: np.ndarray) -> np.ndarray:
        offsets = np.where(self.domain.moves, (points - self.centre) / self._sd, 0)
        return np.linalg.norm(offsets, axis=1)

    def distinct(self, points: np.ndarray) -> np.ndarray:
        first = np.unique(self.encode(points).round(9) + 0.0, axis=0, return_index=True)[1]
        return points[np.sort(first)]

    def unseen(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest possible inputs that are no training row, and how far each is from one."""
        from sklearn.metrics import pairwise_distances_argmin

        if not len(points):
            return points, np.zeros(0)
        points = self.distinct(self.domain.nearest(points))
        x = np.ascontiguousarray(self.encode(points))
        gap = np.linalg.norm(x - self._encoded[pairwise_distances_argmin(x, self._encoded)], axis=1)
        # Rounded, so that the units do not decide a tie.
        return points[gap > SAME], gap[gap > SAME].round(9)

    def with_values(self, along: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Random training rows, with these values of the one free feature."""
        points = self.rows[rng.integers(len(self.rows), size=len(along))]
        points[:, self.domain.free[0]] = along
        return points


def _midpoints(space: _Space, rng: np.random.Generator) -> np.ndarray:
    """Of training pairs: the tenth of them that lie farthest from any training row."""
    pairs = rng.integers(len(space.rows), size=(2, CANDIDATES))
    first, second = space.rows[np.unique(np.sort(pairs, axis=0), axis=1)]
    points, gap = space.unseen(np.where(space.domain.moves, (first + second) / 2, first))
    return points[np.argsort(-gap, kind="stable")[: min(MAX_POINTS, len(gap) // 10 + 1)]]


def _gaps(space: _Space, rng: np.random.Generator) -> np.ndarray:
    """Along one input: evenly across the wider gaps, clear of their edges."""
    seen = space.rows[:, space.domain.free[0]]
    along = np.linspace(seen.min(), seen.max(), CANDIDATES)
    points, gap = space.unseen(space.with_values(along, rng))
    points = points[gap >= CLEARANCE * gap.max(initial=0) - SAME]
    count = min(len(points), LINE_POINTS)
    return rng.permutation(points[np.linspace(0, len(points) - 1, count).round().astype(int)])


def _outwards(space: _Space, rng: np.random.Generator) -> np.ndarray:
    """Training rows moved away from the centre, to 1.5 times the farthest row's distance.

    A feature stops at its bound, and the others go on.
    """
    domain, radii = space.domain, space.radius(space.rows)
    chosen = subsample(np.flatnonzero(radii > SAME), rng)
    rows, farthest = space.rows[chosen], radii.max()

    def moved(log_stretch: np.ndarray) -> np.ndarray:
        ray = space.centre + np.exp(log_stretch)[:, None] * (rows - space.centre)
        return np.where(domain.moves, ray.clip(domain.low, domain.high), rows)

    # Bisection. Bounds may call for a longer stretch than the plain one, up to a hundredfold.
    low = np.log(BEYOND * farthest / radii[chosen])
    for step in np.log(100) / 2.0 ** np.arange(1, 50):
        low += step * (space.radius(moved(low + step)) < BEYOND * farthest)
    points = space.unseen(moved(low))[0]
    # Where bounds keep most rows from passing the farthest one, the outer half stands in.
    reached = space.radius(points)
    return points[reached >= min(farthest, np.median(reached)) - SAME] if len(points) else points


def _ends(space: _Space, rng: np.random.Generator) -> np.ndarray:
    """Along one input: evenly past each end that has room, as far as `_outwards` goes."""
    domain, (feature,) = space.domain, space.domain.free
    seen, centre = space.rows[:, feature], space.centre[feature]
    edges, farthest = np.array([seen.min(), seen.max()]), np.abs(seen - centre).max()
    limits = centre + BEYOND * farthest * np.array([-1, 1])
    room = limits.clip(domain.low[feature], domain.high[feature]) - edges
    along = edges + np.linspace(CLEARANCE, 1, LINE_POINTS // 2)[:, None] * room
    points = space.with_values(along[:, np.abs(room) > LEAST_ROOM * farthest].ravel(), rng)
    points = space.unseen(points)[0]
    return points[(points[:, feature] < edges[0]) | (points[:, feature] > edges[1])]
