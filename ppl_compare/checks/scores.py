"""What is measured of any posterior, with no verdict: its scores, and where its spread lies."""

from functools import partial
from typing import Any

import numpy as np

from ppl_compare.checks.finding import Finding, Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import hashes
from ppl_compare.data.probes import subsample
from ppl_compare.model.likelihoods.registry import remedies
from ppl_compare.posterior.draws import FunctionDraws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator

LEAST_SHARE = 0.02  # of the rows whose intervals cross zero, that is worth a note


def on_test_rows(posterior: Posterior, split: Split) -> Finding:
    if (test := split.test) is None:
        return Finding(figures={"log_likelihood": None, posterior.likelihood.error_score: None})
    scores, (repeated, new) = posterior.score(test), repeats(split.train, test, posterior.encoding)
    if repeated and len(new):
        scores["on_new_rows"] = {"rows": len(new)} | posterior.score(test.take(new))
    return Finding(figures=scores)


def repeats(train: Dataset, test: Dataset, encoding: Encoding) -> tuple[int, np.ndarray]:
    """How many test rows equal a training row, and which have inputs that no training row has.

    The second are chosen by their inputs alone, since a choice by the target would bias a score.
    """
    if not len(train):
        return 0, np.arange(len(test))
    among = partial(np.isin, kind="sort")  # NumPy 2.0's other way overflows on large hashes
    same_inputs, same = map(among, hashes(test, encoding), hashes(train, encoding))
    return int(same.sum()), np.flatnonzero(~same_inputs)


def uncertainty(draws: FunctionDraws) -> Finding:
    """By region: f's share of the predictive variance or entropy, and the median sd of f."""
    likelihood, shares, spreads = draws.likelihood, {}, {}
    assert likelihood is not None
    for region, at in draws.regions.items():
        of_f, whole = draws.predictive(at).uncertainty()
        shares[region] = float(np.mean(of_f.sum(axis=0) / whole.sum(axis=0).clip(1e-300)))
        judged = likelihood.judged(np.concatenate(draws.f[:, :, at]))[..., : likelihood.outputs]
        spreads[region] = float(np.median((judged - judged[0]).std(axis=0)))
    return Finding(figures={"function_share": shares, "function_sd": spreads})


def support(posterior: Posterior, split: Split) -> Finding:
    """Whether its intervals hold values that the target never takes."""
    (train, test, seed, _), likelihood = split, posterior.likelihood
    if not likelihood.is_signed():
        return Finding()
    x = subsample((train or test or train).x, generator(seed, "probes", "train"))
    y = np.concatenate([part.y for part in (train, test) if part]).astype(float)
    signs = (np.nanmin(y, axis=0) >= 0) * 1 - (np.nanmax(y, axis=0) <= 0)
    if not (signs.any() and posterior.knows(x)):
        return Finding()

    def below_zero(predictive: Any, _: slice) -> np.ndarray:
        return predictive.cdf(np.zeros(predictive.f.shape[1:]))

    below = np.concatenate(posterior.map_predictive(x, below_zero))
    shares = (np.where(signs > 0, below, 1 - below) > 0.025).mean(axis=0) * np.abs(signs)
    if shares[worst := shares.argmax()] < LEAST_SHARE:
        return Finding()
    details = {"target": train.targets[worst], "negative": signs[worst] < 0, "share": shares[worst]}
    details["remedies"] = remedies("negative", signs[worst] * y[:, worst], likelihood.kind)
    return Finding(cause="crosses_zero", details=details)
