"""How often is "helps" or "hurts" false, and how often does the referral bound fail?

Each control makes two classifiers whose true difference is known, and judges one against the other.
The referral bound is held against a threshold's true risk, which is known in closed form.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import Study, main
from internals import Referral, generator, uses_of
from scipy import special
from scipy.optimize import brentq

TRIALS, BOUND_TRIALS, ROWS, NOVEL = 200, 1_000, 600, 200
USES = ("prediction", "referral", "novelty")


class Pair(NamedTuple):
    """The log odds of two classifiers at the test rows, and then at the novel ones."""

    ours: np.ndarray
    theirs: np.ndarray
    y: np.ndarray
    clusters: np.ndarray | None = None


def truth(rng: np.random.Generator, scale: float = 3) -> tuple[np.ndarray, np.ndarray]:
    z = np.r_[scale * rng.normal(size=ROWS), rng.normal(size=NOVEL)]
    return z, (rng.random(ROWS) < special.expit(z[:ROWS])).astype(int)


def oracle(rng: np.random.Generator) -> Pair:
    """The true odds, against the same labels with their confidences shuffled."""
    z, y = truth(rng)
    return Pair(z, np.sign(z) * rng.permutation(np.abs(z)), y)


def shuffled(rng: np.random.Generator) -> Pair:
    z, y = truth(rng)
    return Pair(*(np.sign(z) * rng.permutation(np.abs(z)) for _ in range(2)), y=y)  # type: ignore[misc]


def rate_near_zero(rng: np.random.Generator) -> Pair:
    z, y = truth(rng)
    return Pair(0.998 * z + 0.005 * rng.normal(size=len(z)), z, y)


def ties(rng: np.random.Generator) -> Pair:
    z, y = truth(rng)
    a, b = z + rng.normal(size=(2, len(z)))
    return Pair(np.sign(a) * (1 + 2 * (abs(a) > 2)), np.sign(b) * (1 + 2 * (abs(b) > 2)), y)


def rare_errors(rng: np.random.Generator) -> Pair:
    """1% errors. One hedges and one is too sure, so that their true log-likelihoods are equal."""
    y, wrong = rng.integers(2, size=ROWS), rng.random(ROWS) < 0.01

    def score(p: float) -> float:
        return 0.99 * np.log(p) + 0.01 * np.log1p(-p)

    hedged = brentq(lambda p: score(p) - score(0.99999), 0.5, 0.99)
    signs = np.r_[2 * (y ^ wrong) - 1, np.ones(NOVEL)]
    return Pair(signs * special.logit(hedged), signs * special.logit(0.99999), y)


def grouped(rng: np.random.Generator) -> Pair:
    """Each classifier errs alike on the 40 rows of each of 15 groups."""
    (z, y), groups = truth(rng), np.arange(ROWS) // 40
    a, b = (z + np.r_[1.5 * rng.normal(size=15)[groups], rng.normal(size=NOVEL)] for _ in range(2))
    return Pair(a, b, y, groups)


CONTROLS: dict[str, Callable[[np.random.Generator], Pair]] = {
    "an oracle's ranking": oracle,
    "shuffled rankings": shuffled,
    "a drop rate near 0": rate_near_zero,
    "ties": ties,
    "1% errors": rare_errors,
    "grouped rows": grouped,
}


def verdicts(control: str, trials: int, pooled: bool = False) -> list[dict[str, Any]]:
    """If `pooled`, grouped rows pass for independent ones."""
    counts: dict[str, Counter] = {use: Counter() for use in USES}
    for trial in range(trials):
        pair = CONTROLS[control](generator(trial, control))
        for use, word in uses_of(*pair[:3], None if pooled else pair.clusters, trial).items():
            counts[use][word] += 1
    return [
        {"control": control, "use": use, "trials": trials}
        | {word: own[word] for word in ("helps", "hurts", "same", "inconclusive")}
        | {"false": own["hurts"] + own["helps"] * (CONTROLS[control] is not oracle)}
        for use, own in counts.items()
    ]


# The chance of an error at a doubt u, which is uniform: a level and a slope; and how many ties.
RISKS = {
    "errors that rise with the doubt": (0.0, 0.3, 0),
    "errors just above the risk everywhere": (0.051, 0.0, 0),
    "errors that fall with the doubt": (0.09, -0.07, 0),
    "five levels of doubt": (0.0, 0.2, 5),
}
RISK = 0.05


def bound(control: str, trials: int, rule: Callable[..., Any] = Referral.of) -> dict[str, Any]:
    level, slope, steps = RISKS[control]
    failures, kept = 0, 0.0
    for trial in range(trials):
        u = (rng := generator(trial, control)).random(2_000)
        wrong = rng.random(len(u)) < level + slope * u
        threshold = min(rule(np.floor(u * steps) / steps if steps else u, wrong, RISK)[0], 1)
        failures += threshold > 0 and level + slope * threshold / 2 > RISK
        kept += max(threshold, 0) / trials
    return {"control": control, "use": "bound", "trials": trials, "false": failures, "kept": kept}


def run(study: Study) -> None:
    found = study.each(verdicts, [(name, 3 if study.quick else TRIALS) for name in CONTROLS])
    rows = [row for each in found for row in each]
    study.write(
        "uses_controls", rows + [bound(n, 9 if study.quick else BOUND_TRIALS) for n in RISKS]
    )


if __name__ == "__main__":
    main(run)
