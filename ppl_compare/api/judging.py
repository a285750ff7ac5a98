"""Fits held against one reference and one split of the rows. Every public door comes here."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl_compare.api.rivals import held_against
from ppl_compare.checks.fidelity.check import Fidelity
from ppl_compare.checks.finding import Finding, Findings, Split
from ppl_compare.checks.judge import CHECKS, Setting, judge, judge_run
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes, held_out_probes
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.posterior.masks import MaskPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.rescaling import cross_fitted
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.reference.graded import GradedDraws
from ppl_compare.report import summary
from ppl_compare.report.summary import Entry


@dataclass(eq=False)
class Judging:
    """`hmc` is the fit that gives the reference, if any. A candidate may take its grade away."""

    hmc: Posterior | None
    split: Split
    probes: Probes
    tolerance: float
    skipped: Collection[str] = ()  # this and the next two are as for `Setting`
    obstacle: str | None = None
    known: Mapping[str, Findings] = field(default_factory=dict)
    # Where the caller can sample: the chains again, after a search from these weights; and what
    # they need before they are used.
    resampled: Callable[[HMCPosterior, list[np.ndarray]], Posterior] | None = None
    completed: Callable[[Any], Posterior] = lambda hmc: hmc

    def is_refuted_by(self, fit: Posterior) -> bool:
        """Whether its weights show a mode that the chains missed. Earlier verdicts then fall."""
        if not isinstance(before := self.hmc, HMCPosterior):
            return False
        self.hmc, rivals = held_against(before, fit, self.points.diagnosed)
        if self.hmc.grade == before.grade:
            return False
        self.hmc = self.resampled(before, rivals) if self.resampled else self.hmc
        for name in ("setting", "of_run"):
            vars(self).pop(name, None)
        return True

    def findings(self, fit: Posterior, only_fidelity: bool = False) -> Findings:
        return judge(fit, replace(self.setting, split=None) if only_fidelity else self.setting)

    def entry(self, fit: Posterior, only_fidelity: bool = False) -> Entry:
        """Its part of the summary."""
        return summary.of_method(fit, self.findings(fit, only_fidelity))

    def plain(self, dropout: Posterior | None) -> Findings:
        """Of the network against which a fit of dropout is measured."""
        if not (isinstance(dropout, MaskPosterior) and self.split.test):
            return {}
        network = plain_network(dropout, self.split.test)
        return {
            name: CHECKS[name](network, self.split) for name in ("scores", "referral", "novelty")
        }

    def summary(
        self,
        lead: Posterior,
        entries: Mapping[str, Entry],
        skipped: Mapping[str, str] = {},
        plain: Mapping[str, Finding] = {},
        **data: Any,
    ) -> Entry:
        """The last three are as for `summarise`."""
        of_run = self.of_run if self.hmc else judge_run(lead, self.setting)
        return summary.summarise(lead, self.setting, entries, of_run, skipped, plain, **data)

    @cached_property
    def of_run(self) -> Findings:
        setting = self.setting
        assert setting.source is not None
        return judge_run(setting.source, setting)

    @cached_property
    def points(self) -> Points:
        _, test, seed, _ = self.split
        if not (self.hmc and test):
            return Points.of(self.probes)
        return Points.of(self.probes, held_out_probes(self.hmc.encoding, test.x, seed))

    @cached_property
    def setting(self) -> Setting:
        (train, _, seed, _), points, fidelity = self.split, self.points, None
        if self.hmc:
            self.hmc = self.completed(self.hmc)
            fidelity = Fidelity(
                GradedDraws.of(self.hmc, points, len(train), seed),
                self.tolerance,
                seed,
                partial(under_other_priors, self.hmc, points),
            )
        own = self.split, points, self.hmc, self.skipped, self.obstacle, self.known
        return Setting(fidelity, self.tolerance, *own)


def under_other_priors(hmc: Posterior, points: Points) -> Iterator[FunctionDraws]:
    """If an audit chose the prior. They are made one at a time, for they are large."""
    others = getattr(hmc, "other_priors", None)
    for fit in others.posteriors.values() if others and others.chosen else ():
        yield fit.function_draws(points)


def plain_network(dropout: Posterior, test: Dataset) -> Posterior:
    """Its weight average. Dropout's own noise leaves room for the masks', so it needs another."""
    assert dropout.train is not None
    average = dropout.weight_average()
    return cross_fitted(average, dropout.train, test) or average
