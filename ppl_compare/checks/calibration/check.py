"""The calibration verdict of any posterior, from held-out rows alone."""

import numpy as np

from ppl_compare.checks.base import Check, Entries
from ppl_compare.checks.calibration import wording
from ppl_compare.checks.calibration.blame import beyond_chance, blame
from ppl_compare.checks.calibration.decision import USUAL_ROWS, decide
from ppl_compare.checks.calibration.events import events_of
from ppl_compare.checks.calibration.hypotheses import hypotheses
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.posterior.constant import Constant
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator

MOST_OUTCOMES = 10_000_000  # rows × events; beyond it, the rows are sampled
MOST_TRAINING_ROWS = 5_000
FIX = f"hold out about {USUAL_ROWS} rows, with a test fraction or a test set"


class CalibrationCheck(Check):
    def of_method(self, posterior: Posterior) -> Entries:
        train, test, encoding = self.setting.train, self.setting.test, posterior.encoding
        if test is None or train is None:
            return _undecided(f"There are no test rows; {FIX}.")
        # Every method gets the same stream, and so the same halves to search and confirm.
        rng = generator(self.setting.seed, "calibration")
        original = original_rows(train, test, encoding)
        if not len(original):
            return _undecided(f"Every test row repeats a training row; {FIX}.")
        events = events_of(posterior, test)
        most = MOST_OUTCOMES // len(events)
        kept = original[_sample(len(original), most, rng)]
        groups = {name: np.asarray(labels)[kept] for name, labels in self.setting.groups.items()}
        clusters = None if self.setting.clusters is None else self.setting.clusters[kept]
        rows = Rows.of(posterior, events, train, judged := test.take(kept), groups, clusters)
        blank = [
            encoding.targets[events[e].target] for e in np.flatnonzero(~rows.terms[:, 0].any(0))
        ]
        if len(blank) == len(events):
            return _undecided(f"The test rows' targets are all blank; {FIX}.")
        tests = hypotheses(rows, rng)
        decision = decide(rows, tests)
        if blank and decision.word == "calibrated":
            return _undecided(f"No test row has a value of {blank[0]}; {FIX}.")
        reason = wording.reason(decision, rows, tests)
        if decision.word == "calibrated":
            constant = Rows.of(
                Constant.of(posterior, judged), events, train, judged, groups, clusters
            )
            if decide(constant, hypotheses(constant, rng)).word == "calibrated":
                reason += f" {wording.CONSTANT_PASSES}"
        if decision.word == "miscalibrated" and posterior.grade == "certified":
            some = train.take(_sample(len(train), min(most, MOST_TRAINING_ROWS), rng))
            training = Rows.of(posterior, events, train, some, {})
            firm = beyond_chance(posterior, rows, tests, rng)
            reason += blame(decision, rows, training, train.y, posterior, firm)
        if copies := len(test) - len(original):
            reason += f" Test rows that repeat another row were left out ({copies:,})."
        return _entries(decision.word, reason, wording.listing(decision, rows, tests))


def _sample(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(count)[:most])


def _undecided(reason: str) -> Entries:
    return _entries("inconclusive", reason, [])


def _entries(word: str, reason: str, groups: list) -> Entries:
    return {"calibration_verdict": word, "calibration_reason": reason, "calibration_groups": groups}
