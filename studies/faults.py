"""Ways to spoil true draws, for the study `verdicts`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax


@dataclass(frozen=True)
class Draws:
    f: np.ndarray  # (draw, point, output)
    parameters: dict[str, np.ndarray]  # the likelihood's, (draw, output)
    region: np.ndarray  # of each point
    rng: np.random.Generator
    classes: bool = False  # f holds their centred logits

    @property
    def z(self) -> np.ndarray:
        return (self.f - self.f.mean(axis=0)) / self.f.std(axis=0)

    def of_z(self, z: np.ndarray) -> Self:
        return replace(self, f=self.f.mean(axis=0) + self.f.std(axis=0) * z)

    def take(self, draws: np.ndarray) -> Self:
        parameters = {name: values[draws] for name, values in self.parameters.items()}
        return replace(self, f=self.f[draws], parameters=parameters)

    def with_ranks_of(self, values: np.ndarray) -> Self:
        """Every point keeps its own values, so only their dependence changes."""
        f = np.empty_like(self.f)
        np.put_along_axis(f, values.argsort(axis=0), np.sort(self.f, axis=0), axis=0)
        return replace(self, f=f)

    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores (draw, component) and loadings, the leading one last."""
        z = self.z.reshape(len(self.f), -1)
        vectors = np.linalg.eigh(z.T @ z)[1]
        return z @ vectors, vectors.T


def moved(draws: Draws, shift: float = 0, ratio: float = 1, where: str = "everywhere") -> Draws:
    z, rng = draws.z, draws.rng
    chosen = np.zeros(z.shape[1:], bool)
    points = {
        "region": draws.region == rng.choice(np.unique(draws.region)),
        "few points": rng.permutation(len(chosen))[: len(chosen) // 50],
        "one point": rng.integers(len(chosen)),
        "few test rows": np.flatnonzero(draws.region == "test")[:2],
    }
    chosen[points.get(where, slice(None)), slice(1 if where == "output" else None)] = True
    # Alternate outputs move apart, since a shift that all logits share changes nothing.
    signs = (-1) ** np.arange(z.shape[2])
    return draws.of_z(np.where(chosen, ratio * z + shift * signs, z))


def few(draws: Draws, count: int, then: Callable[[Draws], Draws] = lambda each: each) -> Draws:
    return then(draws).take(draws.rng.integers(len(draws.f) - count) + np.arange(count))


def sticky(draws: Draws) -> Draws:
    """A valid chain that accepts one proposal in twenty."""
    return draws.take(np.cumsum(draws.rng.random(len(draws.f)) < 0.05))


def rounded(draws: Draws) -> Draws:
    """To a tenth of the least sd, in single precision."""
    step = draws.f.std(axis=0).min() / 10
    return replace(draws, f=((draws.f / step).round() * step).astype(np.float32))


def decorrelated(draws: Draws, share: float) -> Draws:
    """This share of each point's variance becomes its own."""
    own = draws.rng.normal(size=draws.f.shape)
    return draws.with_ranks_of(np.sqrt(1 - share) * draws.z + np.sqrt(share) * own)


def missing_a_mode(draws: Draws, share: float) -> Draws:
    """Without the draws at the longer end of the leading direction, where a lesser mode lies."""
    score = draws.components()[0][:, -1]
    score *= np.sign((score**3).mean())
    return draws.take(np.flatnonzero(score < np.quantile(score, 1 - share)))


def regions_apart(draws: Draws) -> Draws:
    f = draws.f.copy()
    for region in np.unique(draws.region):
        f[:, draws.region == region] = draws.rng.permutation(f[:, draws.region == region])
    return replace(draws, f=f)


def outputs_apart(draws: Draws) -> Draws:
    return replace(draws, f=np.dstack([*map(draws.rng.permutation, np.moveaxis(draws.f, 2, 0))]))


def one_point_apart(draws: Draws, reverse: bool) -> Draws:
    z, point = draws.z, draws.rng.integers(len(draws.region))
    z[:, point] = -z[:, point] if reverse else draws.rng.permutation(z[:, point])
    return draws.with_ranks_of(z)


def wrong_contrast(draws: Draws) -> Draws:
    """One test point moves by 3 sds of its difference from the point that is most like it."""
    f, at = draws.f.copy(), np.flatnonzero(draws.region == "test")
    point = draws.rng.choice(at)
    sds = (f[:, at[at != point], 0] - f[:, [point], 0]).std(axis=0)
    f[:, point, :2] += 3 * sds.min() * np.array([1, -1 * draws.classes])[: f.shape[2]]
    return replace(draws, f=f)


def unlikely_ruled_out(draws: Draws) -> Draws:
    """A class is impossible wherever its probability was under 5%."""
    logits = draws.f if draws.f.shape[-1] > 1 else np.dstack([draws.f, -draws.f])
    logits = logits - 30 * (softmax(logits, axis=-1).mean(axis=0) < 0.05)
    centred = logits - logits.mean(axis=-1, keepdims=True)
    return replace(draws, f=centred[..., : draws.f.shape[-1]])


def outliers(draws: Draws) -> Draws:
    return draws.of_z(draws.z * np.where(draws.rng.random((len(draws.f), 1, 1)) < 0.02, 8, 1))


def clipped(draws: Draws) -> Draws:
    return draws.of_z(draws.z.clip(-1, 1))


def copied(draws: Draws) -> Draws:
    return draws.take(np.repeat(draws.rng.permutation(len(draws.f))[:10], 200))


def comonotone(draws: Draws) -> Draws:
    return replace(draws, f=draws.rng.permutation(np.sort(draws.f, axis=0)))


def in_order(draws: Draws) -> Draws:
    """Shifted, and sorted so as to look like a chain that mixes too slowly to be judged."""
    return moved(draws, 0.375).take(draws.f[:, 0, 0].argsort())


def low_rank(draws: Draws) -> Draws:
    scores, loadings = draws.components()
    return draws.with_ranks_of((scores[:, -2:] @ loadings[-2:]).reshape(draws.f.shape))


def sizes_tied(draws: Draws) -> Draws:
    """All components are large together or small together, and still uncorrelated."""
    scores, loadings = draws.components()
    sizes = draws.rng.permutation(np.sort(np.abs(scores), axis=0))
    tied = (sizes * draws.rng.choice([-1, 1], scores.shape)) @ loadings
    return draws.with_ranks_of(tied.reshape(draws.f.shape))


def one_size(draws: Draws) -> Draws:
    """Every draw lies as far from the mean as every other."""
    z = draws.z
    return draws.with_ranks_of(z / np.sqrt(np.square(z).mean(axis=(1, 2), keepdims=True)))


def wrong_noise(draws: Draws, ratio: float) -> Draws:
    return replace(draws, parameters={k: ratio * v for k, v in draws.parameters.items()})


Fault = Callable[[Draws], Draws]
TRUE: dict[str, Fault] = {
    "true": lambda draws: draws,
    "true, rounded": rounded,
    "true, slow chain": sticky,
    "true, 30 draws": partial(few, count=30),
    "true, 50 draws": partial(few, count=50),
}
FAULTS: list[tuple[str, Fault]] = [
    *(("shifted", partial(moved, shift=size)) for size in (0.1, 0.25, 0.38, 1)),
    *(("narrowed", partial(moved, ratio=1 - size)) for size in (0.1, 0.25, 0.38, 0.6)),
    *(("widened", partial(moved, ratio=1 + size)) for size in (0.1, 0.38, 1)),
    *(("decorrelated", partial(decorrelated, share=share)) for share in (0.1, 0.5, 1)),
    *(("missing a mode", partial(missing_a_mode, share=share)) for share in (0.2, 0.5)),
    ("wrong in one region", partial(moved, shift=0.38, where="region")),
    ("wrong in one region", partial(moved, ratio=0.62, where="region")),
    ("wrong in one output", partial(moved, shift=0.6, where="output")),
    ("wrong, 50 draws", partial(few, count=50, then=partial(moved, shift=0.38))),
    ("wrong, 50 draws", partial(few, count=50, then=partial(moved, ratio=0.2))),
    ("wrong at a few points", partial(moved, shift=2, where="few points")),
    ("wrong at a few points", partial(moved, ratio=0, where="one point")),
    ("far off at 2 test rows", partial(moved, shift=25, where="few test rows")),
    ("unlikely classes ruled out", unlikely_ruled_out),
    *(("one point apart", partial(one_point_apart, reverse=each)) for each in (False, True)),
    ("wrong contrast", wrong_contrast),
    ("wrong tails", outliers),
    ("wrong tails", clipped),
    ("10 draws copied", copied),
    ("shifted and sorted", in_order),
    ("perfectly correlated", comonotone),
    ("regions independent", regions_apart),
    ("outputs independent", outputs_apart),
    ("low rank", low_rank),
    ("non-linear dependence", sizes_tied),
    ("non-linear dependence", one_size),
    *(("wrong noise", partial(wrong_noise, ratio=ratio)) for ratio in (0.55, 1.45)),
]

# These keep each point's values, or nearly, so the size of the marginals' error says little.
OF_DEPENDENCE = (
    "decorrelated", "one point apart", "perfectly correlated", "regions independent",
    "outputs independent", "low rank", "non-linear dependence", "wrong contrast",
)  # fmt: skip


def applies(fault: str, draws: Draws) -> bool:
    """Only the logits of classes depend on each other here, and few targets have noise."""
    if fault == "low rank":
        return bool(np.linalg.matrix_rank(draws.z[:20].reshape(20, -1), tol=1e-3) > 2)
    several, noisy = draws.f.shape[-1] > 1, bool(draws.parameters)
    needs = {"wrong in one output": several, "outputs independent": several and draws.classes}
    needs |= {"wrong noise": noisy, "unlikely classes ruled out": draws.classes}
    return needs.get(fault, True)
