"""A fit whose inputs have all been checked, and on which nothing has been spent."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ppl_compare.data.fingerprints import row_fingerprint
from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.methods import deadline
from ppl_compare.methods.registry import Method, method_for
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import OUT_OF_TIME

CUT_SHORT = "Not converged: its share of the budget ran out. A larger budget fits it again."
# Pyro's handlers, torch's settings and the global generators belong to the whole process.
_one_fit_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Plan:
    problem: Problem
    name: str
    method: Method
    seed: int
    options: Any
    given: Mapping[str, Any]  # the options before they were checked

    @classmethod
    def of(cls, problem: Problem, name: str, seed: int, options: Mapping[str, Any]) -> Self:
        seed, method = require_count("seed", seed, minimum=0), method_for(name, options)
        return cls(problem, name, method, seed, method.options(**options).checked(problem), options)

    def run(self, checkpoint: Callable[[Posterior], Any] | None = None) -> Posterior:
        """A method that can be continued hands `checkpoint` a posterior now and then."""
        more = [checkpoint] if self.method.can_go_on else []
        with _one_fit_at_a_time:
            found = self.method.fit(self.problem, self.seed, self.options, *more)
        if deadline.current().has_cut:
            settings = {**found.record.settings, OUT_OF_TIME: True}
            record = replace(found.record, converged=False, status=CUT_SHORT, settings=settings)
            found = replace(found, record=record)
        return self.attached(found)

    def attached(self, posterior: Posterior) -> Posterior:
        """With the rows that it was fitted to."""
        record = replace(posterior.record, rows=row_fingerprint(self.problem.x, self.problem.y))
        return replace(posterior, record=record, train=self.problem.data)
