"""The calibration verdict of any posterior, from held-out rows alone."""

from typing import Any

import numpy as np

from ppl_compare.checks.baselines import Constant
from ppl_compare.checks.calibration import evidence
from ppl_compare.checks.calibration.blame import beyond_chance, blame
from ppl_compare.checks.calibration.decision import decide
from ppl_compare.checks.calibration.events import events_of
from ppl_compare.checks.calibration.hypotheses import hypotheses
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.checks.finding import Finding, Split
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator

MOST_OUTCOMES = 10_000_000  # rows × events; beyond it, the rows are sampled
MOST_TRAINING_ROWS = 5_000


def calibration(posterior: Posterior, split: Split) -> Finding:
    """The criterion is the `Rate` that settled it, or else the worst."""
    (train, test, seed, _), encoding = split, posterior.encoding
    if test is None:
        return _undecided("no_test_rows")
    # Every method gets the same stream, and so the same halves to search and confirm.
    rng = generator(seed, "calibration")
    if not len(original := original_rows(train or None, test, encoding)):
        return _undecided("all_copies")
    events = events_of(posterior, test)
    most = MOST_OUTCOMES // len(events)
    judged = test.take(original[_sample(len(original), most, rng)])
    rows = Rows.of(posterior, events, train, judged)
    blank = [encoding.targets[events[e].target] for e in np.flatnonzero(~rows.terms[:, 0].any(0))]
    if len(blank) == len(events):
        return _undecided("all_blank")
    tests = hypotheses(rows, rng)
    decision = decide(rows, tests)
    if blank and decision.word == "calibrated":
        return _undecided("blank_target", target=blank[0])
    details = evidence.details(decision, rows, tests) | {"copies": len(test) - len(original)}
    if decision.word == "calibrated":
        constant = Rows.of(Constant.of(posterior, judged), events, train, judged)
        details["constant_passes"] = (
            decide(constant, hypotheses(constant, rng)).word == "calibrated"
        )
    if decision.word == "miscalibrated" and posterior.grade == "certified":
        some = train.take(_sample(len(train), min(most, MOST_TRAINING_ROWS), rng))
        training = Rows.of(posterior, events, train, some, grouped=False)
        firm = beyond_chance(posterior, rows, tests, rng)
        details["blame"] = blame(decision, rows, training, train.y, posterior, firm)
    figures = {"calibration_groups": evidence.listing(decision, rows, tests)}
    return Finding(decision.word, "rates", evidence.Rate.of(decision.test, rows), figures, details)


def _sample(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(count)[:most])


def _undecided(cause: str, **details: Any) -> Finding:
    return Finding("inconclusive", cause, None, {"calibration_groups": []}, details)
