"""How well a posterior predicts the test rows, in the user's units."""

import numpy as np

from ppl_compare.checks.base import Check, Entries
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import hashes
from ppl_compare.posterior.posterior import Posterior


class Scores(Check):
    def of_method(self, posterior: Posterior) -> Entries:
        train, test = self.setting.train, self.setting.test
        if test is None:
            return {"log_likelihood": None, posterior.likelihood.error_score: None}
        scores = posterior.score(test)
        if train is not None:
            repeated, new = repeats(train, test, posterior.encoding)
            if repeated and len(new):
                scores["on_new_rows"] = {"rows": len(new)} | posterior.score(test.take(new))
        return scores


def repeats(train: Dataset, test: Dataset, encoding: Encoding) -> tuple[int, np.ndarray]:
    """How many test rows equal a training row, and which have inputs that no training row has.

    The second are chosen by their inputs alone, since a choice by the target would bias a score.
    """
    same_inputs, same = map(np.isin, hashes(test, encoding), hashes(train, encoding))
    return int(same.sum()), np.flatnonzero(~same_inputs)
