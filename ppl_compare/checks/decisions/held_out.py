"""What a posterior's uncertainty is worth on the test rows, and on rows from elsewhere."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.checks.calibration.check import calibration
from ppl_compare.checks.decisions import ranking
from ppl_compare.checks.decisions.paired import groups_of, jackknife
from ppl_compare.checks.finding import Finding, Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.model.likelihoods.predictive import Columns, Predictive
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.referral import doubt_of

MOST_ROWS = 20_000
COVERAGES, BINS = 20, 24


def referral(posterior: Posterior, split: Split) -> Finding:
    """How the error falls as doubtful rows are referred; and the log-likelihood, for pairing."""
    if split.test is None:
        return Finding()
    test = split.test.spaced(MOST_ROWS)
    rows, groups = _by_row(posterior, test), groups_of(len(test), test.clusters, split.seed)
    rank, errors = ranking.ranks(rows["doubt"]), rows["error"]
    if not np.isfinite(errors).all():
        return Finding()
    kept = np.unique(-(-len(test) * np.arange(1, COVERAGES + 1) // COVERAGES))
    area = jackknife(lambda at: ranking.risks(rank[at], errors[at]).mean(), groups)
    figures = {
        "error_auroc": ranking.concordance(rank, errors),
        "error_correlation": ranking.correlation(rank, errors),
        "aurc": area[0],
        "risk_coverage": {
            "coverage": (kept / len(test)).tolist(),
            "risk": ranking.risks(rank, errors)[kept - 1].tolist(),
        },
        "jackknife": {
            "rows": len(test),
            "prediction": jackknife(lambda at: rows["joint"][at].mean(), groups),
            "referral": area,
        },
    }
    return Finding(figures=figures)


def novelty(posterior: Posterior, split: Split) -> Finding:
    """How well each score tells the test rows from each other set. The first score is paired."""
    others = {name: each for name, each in split.others.items() if posterior.knows(each.x)}
    if split.test is None or not others:
        return Finding()
    test = split.test.spaced(MOST_ROWS)
    usual, groups = _doubts(posterior, test.x), groups_of(len(test), test.clusters, split.seed)
    novel = {name: _doubts(posterior, each.x) for name, each in others.items()}
    figures: dict[str, Any] = {f"novelty_{key}": {} for key in ("auroc", "caught", "jackknife")}
    for name, other in others.items():
        pairs = {
            score: np.split(ranking.ranks(np.r_[values, novel[name][score]]), [len(test)])
            for score, values in usual.items()
        }
        (a, b), *_ = pairs.values()
        figures["novelty_auroc"][name] = {s: ranking.auroc(*pair) for s, pair in pairs.items()}
        figures["novelty_caught"][name] = {s: ranking.caught(u, v) for s, (u, v) in pairs.items()}
        figures["novelty_jackknife"][name] = {
            "rows": min(len(a), len(b)),
            "auroc": jackknife(
                lambda ours, theirs, a=a, b=b: ranking.auroc(a[ours], b[theirs]),
                groups,
                groups_of(len(b), other.clusters, split.seed),
            ),
        }
    first = [next(iter(each.values())) for each in (usual, *novel.values())]
    most = max(np.quantile(each, 0.98) for each in first)
    edges = np.linspace(min(map(np.min, first)), most * 1.001 + 1e-9, BINS + 1)
    shares = [(np.histogram(each.clip(max=most), edges)[0] / len(each)).tolist() for each in first]
    figures["uncertainty_histogram"] = {
        "edges": edges.tolist(),
        "test": shares[0],
        "sets": dict(zip(novel, shares[1:], strict=True)),
    }
    return Finding(figures=figures)


def shift(posterior: Posterior, split: Split) -> Finding:
    """By labelled set: its scores, and how the error grew beside the error that was expected.

    The details have each set's calibration.
    """
    sets = {n: s for n, s in split.others.items() if s.rows is not None and posterior.knows(s.x)}
    usual = _by_row(posterior, split.test.spaced(MOST_ROWS)) if sets and split.test else {}
    figures, verdicts = {}, {}
    for name, (x, _, rows) in sets.items():
        assert rows is not None
        own: dict[str, Any] = {"rows": len(x), "unseen_class_rows": len(x) - len(rows)}
        own |= posterior.score(rows) if rows else {}
        if usual:  # a row of a class that training never saw is an error
            error = (_by_row(posterior, rows)["error"].sum() if rows else 0) + len(x) - len(rows)
            expected = posterior.by_row(x, lambda each, _: {"": each.expected_errors.mean(axis=1)})
            own["error_growth"] = _ratio(error / len(x), usual["error"].mean())
            own["uncertainty_growth"] = _ratio(expected[""].mean(), usual["expected"].mean())
        figures[name] = own
        verdicts[name] = calibration(posterior, Split(split.train, rows or None, split.seed))
    return Finding(figures={"shifted": figures} if sets else {}, details=verdicts)


def _by_row(posterior: Posterior, rows: Dataset) -> Columns:
    y = posterior.encoding.observed(rows.y)

    def each(predictive: Predictive, at: slice) -> Columns:
        return {
            "joint": predictive.log_scores(y[at])["joint"],
            "error": np.nanmean(predictive.errors(y[at]), axis=1),
            "expected": predictive.expected_errors.mean(axis=1),
            "doubt": doubt_of(predictive),
        }

    found = posterior.by_row(rows.x, each) | posterior.exact_log_scores(rows.x, y)
    if posterior.row_parameters:
        found["doubt"], *_ = _doubts(posterior, rows.x).values()
    return found


def _doubts(posterior: Posterior, x: np.ndarray) -> Columns:
    """With one noise and one temperature for all rows: a fold's own would reorder them."""
    found = replace(posterior, row_parameters=None).by_row(x, lambda each, _: each.doubts())
    return {name: values.astype(np.float32) for name, values in found.items()}


def _ratio(value: float, usual: float) -> float | None:
    return float(value / usual) if usual else None
