"""How well a posterior predicts the test rows, in the user's units."""

from ppl_compare.checks.base import Check, Entries
from ppl_compare.posterior.posterior import Posterior


class Scores(Check):
    def of_method(self, posterior: Posterior) -> Entries:
        if self.setting.test is None:
            return {"log_likelihood": None, posterior.likelihood.error_score: None}
        return posterior.score(self.setting.test)
