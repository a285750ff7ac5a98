"""The checks of a comparison, for posteriors that are already fitted."""

from typing import Any

import pandas as pd

from ppl_compare.adapters.external import require_same_problem
from ppl_compare.api.judging import Judging
from ppl_compare.checks.finding import Split
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.data.groups import with_groups
from ppl_compare.data.probes import make_probes, read_probes
from ppl_compare.errors import InputError, notify, require_count, require_positive
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.reference.chains import HMCPosterior


class Judge:
    """Judges any number of posteriors against one reference, as `compare` would.

    >>> judge = Judge(fit(model, train, "hmc"), test)
    >>> judge(fit(model, train, "dropout", drop_rate=0.1))["distance"]

    Args:
        reference: from `fit`, or from a result's `posteriors`. Only HMC's has a grade, and it
            must earn its certificate again at these probe points and under this tolerance.
        test: rows for the scores and the predictive verdict.
        probes, groups, tolerance: as for `compare`.
        seed: for the probe points and the bootstrap; by default the reference's.
    """

    @default_errstate
    def __init__(
        self,
        reference: Posterior,
        test: Dataset | None = None,
        *,
        probes: Any = None,
        groups: Any = None,
        tolerance: float = TOLERANCE,
        seed: int | None = None,
    ) -> None:
        if not isinstance(reference, Posterior) or reference.train is None:
            raise InputError(
                "The reference must be a Posterior with its training rows; take it from fit or a "
                "result, or give load_posterior those rows as train."
            )
        if reference.shape[0] < 2:
            raise InputError(
                "The reference needs at least 2 chains, to measure its floor; use hmc."
            )
        seed = reference.record.seed if seed is None else require_count("seed", seed, 0)
        self._train, encoding = reference.train, reference.encoding
        test = (
            None
            if test is None
            else encoding.align(with_groups(require_dataset("test", test), groups))
        )
        if probes is None:
            regions = make_probes(encoding, self._train.x, None if test is None else test.x, seed)
        else:
            regions = read_probes(encoding, probes)
        tolerance = require_positive("tolerance", tolerance)
        self._judging = Judging(reference, Split(self._train, test, seed), regions, tolerance)
        if isinstance(reference, HMCPosterior) and reference.converged:
            again = reference.recertified(self._judging.points.diagnosed, tolerance)
            if not again.converged:
                self._judging.hmc = again
                notify(
                    f"The reference is not certified for this Judge. {again.record.status} Give "
                    "compare these probes and this tolerance, and it samples until it is."
                )

    @property
    def reference(self) -> Posterior:
        """With the grade that it has here."""
        assert self._judging.hmc is not None
        return self._judging.hmc

    @property
    def probes(self) -> dict[str, pd.DataFrame]:
        """The inputs at which functions are compared, by region."""
        regions = self._judging.probes.items()
        return {name: self._train.schema.frame(x) for name, x in regions}

    @default_errstate
    def __call__(self, posterior: Posterior) -> dict[str, Any]:
        """Its verdicts, distances and scores, as under `methods.NAME` in summary.json."""
        if not isinstance(posterior, Posterior):
            raise InputError("A Judge takes a Posterior; for draws or a network, use Result.judge.")
        require_same_problem(posterior, self.reference, self._train)
        if posterior.train is None:
            posterior = posterior.with_rows(self._train)
        if self._judging.is_refuted_by(posterior):
            notify(f"This fit refutes the reference. {self.reference.record.status}")
        is_reference = posterior.draws is self.reference.draws
        return self._judging.entry(self.reference if is_reference else posterior)
