"""Referral, novelty, shift and choice: against other people's measures, and on known answers."""

import numpy as np
import pytest
import uses_controls
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve
from support import OTHER_LIKELIHOODS, VARIANTS, judging, linear, posterior_of, random_problem

import ppl_compare as pc
from ppl_compare.api import worker
from ppl_compare.api.comparison import Comparison
from ppl_compare.checks.decisions import held_out, paired, ranking
from ppl_compare.checks.finding import Split
from ppl_compare.data.others import read_others
from ppl_compare.model.namespace import NUMPY

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
SCORES = st.lists(st.integers(0, 6), min_size=1, max_size=30).map(np.array)


@SEEDED
@given(SCORES, SCORES)
def test_the_measures_are_scikit_learns_with_any_ties(usual, novel):
    scores, is_novel = np.r_[usual, novel], np.arange(len(usual) + len(novel)) >= len(usual)
    wanted, (alarms, caught, _) = roc_auc_score(is_novel, scores), roc_curve(is_novel, scores)
    assert ranking.auroc(usual, novel) == pytest.approx(wanted)
    assert ranking.concordance(ranking.ranks(scores), 1.0 * is_novel) == pytest.approx(wanted)
    assert ranking.caught(usual, novel, 0.0501) == pytest.approx(np.interp(0.0501, alarms, caught))


def test_the_risk_of_tied_rows_is_their_mean_over_every_order():
    errors = np.array([0.0, 1, 0, 1])
    assert ranking.risks(np.arange(4), errors) == pytest.approx([0, 1 / 2, 1 / 3, 1 / 2])
    assert ranking.risks(np.array([0, 1, 1, 2]), errors) == pytest.approx([0, 1 / 4, 1 / 3, 1 / 2])


def test_for_numbers_the_auroc_is_somers_concordance(rng):
    doubt = rng.integers(9, size=60)
    errors = doubt * rng.random(60)
    wanted = (1 + stats.somersd(errors, doubt).statistic) / 2
    assert ranking.concordance(doubt, errors) == pytest.approx(wanted)
    assert ranking.correlation(doubt, errors) == pytest.approx(stats.spearmanr(doubt, errors)[0])


def test_the_jackknife_of_a_mean_gives_students_interval_with_one_row_more(rng):
    a, b = rng.normal(size=(2, paired.GROUPS))
    groups = paired.groups_of(len(a), None, 0)
    each = [paired.jackknife(lambda at, own=own: own[at].mean(), groups) for own in (a, b)]
    most = np.abs(a - b - np.mean(a - b)).max() / (len(a) - 1)
    wanted = stats.t.interval(0.99, len(a) - 1, np.mean(a - b), np.hypot(stats.sem(a - b), most))
    assert paired.Difference.of(*each, rare=0).interval == pytest.approx(wanted)


def test_the_width_that_a_rare_row_adds_falls_faster_with_the_rows():
    assert [paired.Difference(0, 1, share).growth(0.1) for share in (0, 1)] == pytest.approx(
        [100, 10]
    )


@pytest.mark.parametrize("control", uses_controls.CONTROLS)
def test_a_false_helps_or_hurts_is_rare(control):
    rows = uses_controls.verdicts(control, 40)
    assert max(row["false"] for row in rows) <= 2
    if word := {"an oracle's ranking": "helps", "a drop rate near 0": "same"}.get(control):
        assert rows[0][word] >= 36


def test_grouped_rows_would_mislead_if_they_passed_for_independent():
    assert uses_controls.verdicts("grouped rows", 40, pooled=True)[0]["false"] > 6


@pytest.mark.parametrize("control", uses_controls.RISKS)
def test_the_referral_bound_holds_in_95_of_100_trials(control):
    assert uses_controls.bound(control, 1_000)["false"] <= 50


def test_a_threshold_at_the_observed_risk_would_not():
    def observed(doubt, wrong, risk):
        order = np.argsort(doubt)
        return [doubt[order][ranking.risks(np.arange(len(order)), wrong[order]) <= risk].max()]

    control = next(iter(uses_controls.RISKS))
    assert uses_controls.bound(control, 200, observed)["false"] > 60
    assert uses_controls.bound(control, 200)["kept"] > 0.1


@pytest.mark.parametrize("variant", [*OTHER_LIKELIHOODS, "relu", "sigmoid-classes"])
def test_every_likelihood_has_every_measure(variant, rng):
    problem = random_problem(rng, *(VARIANTS | OTHER_LIKELIHOODS)[variant])
    data, z = problem.data, rng.normal(size=(1, 30, problem.bound.size))
    fit = posterior_of(problem.bound.spec, data, problem.bound.parameters(NUMPY, z / 3))
    others = read_others(fit.encoding, {"far": 9 * data.x}, {"again": data})
    split = Split(data.take(np.arange(0)), data, 0, others)
    assert held_out.referral(fit, split).figures["aurc"] > 0
    novelty = held_out.novelty(fit, split).figures["novelty_auroc"]
    assert [*novelty["again"].values()] == [0.5, 0.5]
    assert [*novelty["far"].values()][1] > 0.7
    found = held_out.shift(fit, split).figures["shifted"]["again"]
    assert (found["error_growth"], found["uncertainty_growth"]) == pytest.approx((1, 1))


def test_a_method_that_ranks_points_as_the_reference_does_agrees_however_narrow(rng):
    x, sds = np.eye(40), np.linspace(0.1, 2, 40)
    data = pc.Dataset(x, rng.normal(size=40))

    def fit(sd, **more):
        w = (sd * rng.normal(size=(4, 500, 40)))[..., None]
        return posterior_of(linear(40), data, {"w0": w}, **more)

    judge = judging(fit(sds, certified=True), data, {"mine": x})
    narrow, reverse = judge.entry(fit(sds / 10)), judge.entry(fit(sds[::-1]))
    assert narrow["verdict"] == reverse["verdict"] == "unfaithful"
    for key, good, bad in (("rank", 0.99, -0.99), ("largest", 0.9, 0.3)):
        assert narrow[f"{key}_agreement"]["mine"] > good > bad > reverse[f"{key}_agreement"]["mine"]
    assert (narrow["top_overlap"]["mine"] >= 0.75, reverse["top_overlap"]["mine"]) == (True, 0)


def test_no_fold_sees_its_own_rows_or_their_copies_or_their_groups(rng):
    x = np.c_[rng.normal(size=60), np.arange(60) // 5]
    data = pc.Dataset(np.r_[x, x[:9]], np.r_[x[:, 0], x[:9, 0]])
    for split, column in ((None, 0), ("group:x1", 1)):
        own = {"test": None, "methods": [], "seed": 0, "options": {}, "folds": 3, "split": split}
        folds = Comparison.prepare(pc.Model([]), data, **own).folds
        assert len(folds.rows) > 45
        for problem, held in zip(folds.problems, folds.held_out, strict=True):
            assert not np.isin(held.x[:, column], problem.data.x[:, column]).any()
    with pytest.raises(pc.InputError, match="train on the future"):
        pc.compare(pc.Model([]), data, folds=3, split="time:x1")


def test_folds_give_the_same_scores_in_several_processes(line, monkeypatch):
    def scores(cores):
        monkeypatch.setattr(worker, "cores", lambda: cores)
        found = pc.compare(pc.Model([]), line, methods=["gp"], folds=2).summary["methods"]["gp"]
        return found["log_likelihood"], found["jackknife"]["rows"]

    assert scores(2) == pytest.approx(scores(1))
