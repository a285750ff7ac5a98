"""Distances, intervals, scores and the verdict's rule, on draws whose answers are known."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from sklearn import metrics
from support import autoregressive, linear, posterior_of

import ppl_compare as pc
from ppl_compare.checks.fidelity import bootstrap, distances, verdict
from ppl_compare.checks.fidelity.bootstrap import Estimate
from ppl_compare.model.likelihoods.categorical import CategoricalMixture
from ppl_compare.model.likelihoods.gaussian import GaussianMixture


def test_wasserstein_is_the_cheapest_matching(rng):
    a, b = rng.normal(size=4), rng.exponential(size=6)
    cost = (np.repeat(a, 3)[:, None] - np.repeat(b, 2)) ** 2
    expected = np.sqrt(cost[optimize.linear_sum_assignment(cost)].mean())
    assert distances.wasserstein(a[None], b[None]).item() == pytest.approx(expected)
    assert distances.wasserstein(
        np.repeat(a, 3)[None], np.repeat(b, 2)[None]
    ).item() == pytest.approx(expected)


def test_distance_between_gaussians(rng):
    reference = 1e6 + 1e-3 * rng.normal(size=(4, 1_000, 30, 1))
    found = distances.fidelity(1e6 + 1e-3 * rng.normal(0.3, 0.6, (1, 3_000, 30, 1)), reference, rng)
    assert found.distance.value == pytest.approx(np.hypot(0.3, 0.4), abs=0.02)
    assert (found.sd_ratio, found.mean_shift) == pytest.approx((0.6, 0.3), abs=0.02)
    assert found.shape < 0.06


def test_a_wrong_shape_is_seen_with_the_right_moments(rng):
    found = distances.fidelity(
        rng.choice([-1.0, 1.0], (1, 4_000, 10, 1)), rng.normal(size=(4, 1_000, 10, 1)), rng
    )
    assert found.shape == pytest.approx(np.sqrt(2 - 2 * np.sqrt(2 / np.pi)), abs=0.02)
    assert "shape" in verdict.function_verdict({"train": found}, 0.25).reason


def test_only_the_joint_distance_sees_a_lost_correlation(rng):
    reference = np.repeat(rng.normal(size=(4, 1_000, 1, 1)), 20, axis=2)
    found = distances.fidelity(rng.permuted(reference, axis=1), reference, rng)
    assert found.distance.value < 1e-6
    assert found.joint_distance > 0.5
    assert max(distances.floors(reference)) < 0.15


def test_the_floor_sees_chains_that_disagree(rng):
    reference = rng.normal(size=(4, 1_000, 5, 1))
    reference[:2] += 2
    assert distances.floors(reference)[0] == pytest.approx(2 / np.sqrt(2), abs=0.05)


def test_the_interval_covers_under_autocorrelation_only_with_blocks(monkeypatch):
    def covered():
        hits = 0
        for seed in range(60):
            rng = np.random.default_rng(seed)
            reference = autoregressive(rng, (4, 400, 1), 0.8)
            (found,) = bootstrap.estimates(
                distances.wasserstein, rng.normal(1, 1, (1, 1_600, 1)), reference, rng
            )
            hits += found.low < 1 < found.high
        return hits

    least = stats.binom.ppf(1e-4, 60, 0.95)
    assert covered() >= least
    monkeypatch.setattr(bootstrap, "_block_length", lambda draws: 1)
    assert covered() < least


@pytest.mark.parametrize(
    ("intervals", "word"),
    [
        ([(0.05, 0.1), (0.1, 0.24)], "faithful"),
        ([(0.05, 0.1), (0.2, 0.26)], "inconclusive"),
        ([(0.26, 0.3), (0.2, 0.9)], "unfaithful"),
        ([(0.05, 0.1), (np.nan, np.nan)], "inconclusive"),
        ([], "inconclusive"),
    ],
)
def test_the_verdict_follows_the_intervals(intervals, word):
    regions = {
        name: distances.Fidelity(Estimate((low + high) / 2, low, high), 1.0, 0.1, 0.0, 0.1)
        for name, (low, high) in zip(("train", "between"), intervals, strict=False)
    }
    assert verdict.function_verdict(regions, 0.25).word == word


def test_a_small_average_variation_does_not_excuse_hard_labels(rng):
    sure = np.r_[np.full(90, 0.999), np.full(10, 0.7)] + rng.normal(0, 1e-4, (4, 100, 100))
    reference = np.stack([sure, 1 - sure], axis=-1)
    variation = distances.total_variation(reference.round(), reference, rng)
    assert variation["mean"].value == pytest.approx(0.0309, abs=1e-4)
    assert variation["p95"].value == pytest.approx(0.3, abs=1e-3)
    assert verdict.class_verdict(variation).word == "unfaithful"
    assert (
        verdict.class_verdict(distances.total_variation(reference, reference, rng)).word
        == "faithful"
    )


@pytest.mark.parametrize("probability", [1e-4, 0.025, 0.3, 0.975])
@pytest.mark.parametrize("noise", [1e-4, 0.1, 5.0])
def test_quantiles_are_the_mixtures_own(probability, noise, rng):
    f = np.concatenate([rng.normal(size=(40, 6, 2)), rng.normal(30, 1, size=(3, 6, 2))])
    mixture = GaussianMixture(f, noise * rng.uniform(0.5, 2, (43, 1, 2)))
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(probability)), probability, rtol=1e-5)


def test_crps_is_the_integral_that_defines_it(rng):
    mixture = GaussianMixture(rng.choice([-1.0, 1.0], (4_000, 1, 1)), np.full((4_000, 1, 1), 0.3))
    expected, _ = integrate.quad(
        lambda t: (mixture.cdf(t).item() - (t >= 0.4)) ** 2, -6, 6, points=[0.4]
    )
    # Half the sd of |Y − Y′| over the root of 16,000 pairs is under 0.004.
    assert mixture.crps(0.4).item() == pytest.approx(expected, abs=4.5 * 0.004)


def test_coverage_tells_a_calibrated_posterior_from_a_narrow_one(rng):
    test = pc.Dataset(np.ones(4_000), rng.normal(size=4_000))
    error = 4.5 * np.sqrt(0.25 / 4_000)
    for noise in (1.0, 0.5):
        scores = posterior_of(linear(1, noise), test, {"w0": np.zeros((1, 2, 1, 1))}).score(test)
        levels = np.array(scores["calibration"]["stated"])
        expected = 2 * stats.norm.cdf(noise * stats.norm.ppf((1 + levels) / 2)) - 1
        assert scores["calibration"]["observed"] == pytest.approx(expected, abs=error)
        assert (scores["calibration_error"] < error) == (noise == 1.0)


def test_class_scores_are_scikit_learns(rng):
    test = pc.Dataset(rng.normal(size=(60, 2)), rng.choice(list("abc"), 60))
    posterior = posterior_of(linear(2, "learned"), test, {"w0": rng.normal(1, 1, (2, 9, 2, 3))})
    scores, table, y = posterior.score(test), posterior.predict(test.x), test.y[:, 0]
    probabilities = special.softmax(test.x @ posterior.draws["w0"], axis=-1).mean(axis=(0, 1))
    assert list(table) == ["label", "p_a", "p_b", "p_c", "entropy", "mutual_information"]
    np.testing.assert_allclose(table[["p_a", "p_b", "p_c"]], probabilities)
    assert scores["log_likelihood"] == pytest.approx(-metrics.log_loss(y, probabilities))
    assert scores["accuracy"] == metrics.accuracy_score(y, table["label"])
    assert scores["brier"] == pytest.approx(
        sum(metrics.mean_squared_error(y == c, table[f"p_{c}"]) for c in "abc")
    )


def test_mutual_information_is_disagreement_not_doubt():
    doubtful, divided = np.zeros((2, 1, 2)), np.array([[[50.0, 0.0]], [[0.0, 50.0]]])
    for logits, information in ((doubtful, 0), (divided, np.log(2))):
        mixture = CategoricalMixture(logits)
        assert (mixture.entropy.item(), mixture.mutual_information.item()) == pytest.approx(
            (np.log(2), information)
        )


def test_a_statistic_of_means_has_the_same_interval_by_the_short_cut(rng):
    first, second = rng.normal(size=(4, 150, 3)).cumsum(axis=1), rng.normal(size=(1, 2_500, 3))

    def statistic(a, b):
        return np.abs(a.mean(axis=1) - b.mean(axis=1))

    plain, short = (
        bootstrap.estimates(statistic, first, second, np.random.default_rng(0), of_means=flag)
        for flag in (False, True)
    )
    np.testing.assert_allclose(short, plain, rtol=1e-9)
