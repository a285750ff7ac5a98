"""How much of a posterior's uncertainty is about f, and how that changes away from the data."""

import numpy as np

from ppl_compare.checks.base import Check, Entries
from ppl_compare.posterior.posterior import Posterior


class Uncertainty(Check):
    """By region: f's share of the predictive variance or entropy, and the median sd of f."""

    def of_method(self, posterior: Posterior) -> Entries:
        likelihood, shares, spreads = posterior.likelihood, {}, {}
        for region, x in self.setting.probes.items():
            f = np.concatenate(posterior.at(x))
            predictive = likelihood.predictive(f, posterior.likelihood_parameters())
            of_f, whole = predictive.uncertainty()
            shares[region] = float(np.mean(of_f.sum(axis=0) / whole.sum(axis=0).clip(1e-300)))
            judged = likelihood.judged(f)[..., : likelihood.outputs]
            spreads[region] = float(np.median((judged - judged[0]).std(axis=0)))
        return {"function_share": shares, "function_sd": spreads}
