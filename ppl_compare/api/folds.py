"""Every row judged by a fit that lacked it, for tables too small to spare enough test rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ppl_compare import progress
from ppl_compare.api.worker import fit_all
from ppl_compare.checks.finding import Findings, Split
from ppl_compare.checks.judge import CHECKS
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, noting, require_count
from ppl_compare.methods.plan import Plan
from ppl_compare.posterior.folds import OutOfFold
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator
from ppl_compare.store.cache import Cache

MOST_FOLDS = 50
JUDGED = ("scores", "calibration", "referral")  # the checks that take all the rows


@dataclass(frozen=True)
class Folds:
    problems: Sequence[Problem]
    held_out: Sequence[Dataset]  # without copies of the rows that each fold was fitted to
    rows: Dataset  # all of those, as an `OutOfFold` takes them

    @classmethod
    def of(cls, whole: Problem, data: Dataset, count: Any, by_class: bool, seed: int) -> Self:
        fold = _folds(data, require_count("folds", count, 2, MOST_FOLDS), by_class, seed)
        problems, held_out, kept = [], [], []
        with noting(quietly=True):
            for number in range(count):
                own, rest = np.flatnonzero(fold == number), np.flatnonzero(fold != number)
                problems.append(problem := Problem.pose(whole.bound.spec, data.take(rest)))
                test = problem.encoding.align(data.take(own))
                kept.append(own[new := original_rows(problem.data, test, problem.encoding)])
                held_out.append(test.take(new))
        rows = whole.encoding.align(data.take(order := np.concatenate(kept)))
        if not len(rows):
            raise InputError("Every row repeats one in another fold; drop the copies.")
        rows.x = np.c_[rows.x, fold[order]]
        return cls(problems, held_out, rows)

    def fit(
        self, plans: Mapping[str, Plan], seconds: Mapping[str, float], cache: Cache
    ) -> dict[str, list[Posterior]]:
        """Each planned method in each fold. Some may take only so many `seconds` a fit."""
        jobs = [
            (Plan.of(problem, name, plan.seed, plan.given), seconds.get(name, math.inf))
            for name, plan in plans.items()
            for problem in self.problems
        ]
        fits, count = fit_all(jobs, cache), len(self.problems)
        found = {name: fits[i * count : (i + 1) * count] for i, name in enumerate(plans)}
        for name, own in found.items():
            progress.notice(
                f"{name}: {sum(fit.converged for fit in own)} of {count} folds converged."
            )
        return found

    def findings(self, whole: Posterior, fits: Sequence[Posterior], seed: int) -> Findings:
        split = Split(self.rows.take(np.arange(0)), self.rows, seed)
        found = {name: CHECKS[name](OutOfFold.of(whole, fits), split) for name in JUDGED}
        figures = {**found["scores"].figures, "folds_converged": sum(f.converged for f in fits)}
        return found | {"scores": replace(found["scores"], figures=figures)}


def _folds(data: Dataset, count: int, by_class: bool, seed: int) -> np.ndarray:
    """Each row's; or −1 for the only row of a class, which every fit needs."""
    if data.blocks and data.blocks.kind == "time":
        raise InputError("Folds would train on the future of a split by time; leave one out.")
    units = np.arange(len(data)) if data.clusters is None else data.clusters
    if len(distinct := np.unique(units)) < count:
        raise InputError(f"{len(distinct):,} rows or groups are too few for {count} folds.")
    order = generator(seed, "folds").permutation(distinct)
    if is_stratified := by_class and data.clusters is None:
        _, labels, counts = np.unique(data.y[:, 0], return_inverse=True, return_counts=True)
        order = order[np.argsort(labels[order], kind="stable")]
    fold = np.argsort(order)[np.searchsorted(distinct, units)] % count
    return np.where(counts[labels] > 1, fold, -1) if is_stratified else fold
