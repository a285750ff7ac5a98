"""Whether a posterior's intervals hold values that its target never takes."""

from typing import Any

import numpy as np

from ppl_compare.checks.base import Check, Entries
from ppl_compare.data.probes import subsample
from ppl_compare.model.likelihoods.registry import remedies
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator

LEAST_SHARE = 0.02  # of the rows, that is worth a note


class Support(Check):
    def of_method(self, posterior: Posterior) -> Entries:
        train, likelihood = self.setting.train, posterior.likelihood
        if train is None or not likelihood.is_signed():
            return {}
        parts = [train, *filter(None, [self.setting.test])]
        x = subsample(train.x, generator(self.setting.seed, "probes", "train"))
        y = np.concatenate([part.y for part in parts]).astype(float)
        signs = (np.nanmin(y, axis=0) >= 0) * 1 - (np.nanmax(y, axis=0) <= 0)
        if not (signs.any() and posterior.knows(x)):
            return {}

        def below_zero(predictive: Any, _: slice) -> np.ndarray:
            return predictive.cdf(np.zeros(predictive.f.shape[1:]))

        below = np.concatenate(posterior.map_predictive(x, below_zero))
        shares = (np.where(signs > 0, below, 1 - below) > 0.025).mean(axis=0) * np.abs(signs)
        if shares[worst := shares.argmax()] < LEAST_SHARE:
            return {}
        target, negative = train.targets[worst], signs[worst] < 0
        kinds = remedies("negative", signs[worst] * y[:, worst], likelihood.kind)
        fix = f"--likelihood {' or '.join(kinds or ['log-normal'])}"
        fix += " on its negative" * bool(negative) + ", with a small value for each 0" * (not kinds)
        return {
            "support_note": f"{target} is never {'positive' if negative else 'negative'}, but the "
            f"95% intervals cross zero for {shares[worst]:.0%} of the rows; try {fix}."
        }
