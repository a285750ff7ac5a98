"""Distances, intervals, scores and the verdict's rule, on draws whose answers are known."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from sklearn import metrics
from support import autoregressive, linear, posterior_of

import ppl_compare as pc
from ppl_compare.checks.fidelity import chances
from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.functions import Functions
from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.checks.fidelity.verdict import VARIATION_LIMITS, Criterion, Place, decide
from ppl_compare.model.likelihoods.categorical import CategoricalMixture
from ppl_compare.model.likelihoods.gaussian import GaussianMixture
from ppl_compare.posterior.floor import wasserstein


def test_wasserstein_is_the_cheapest_matching(rng):
    a, b = rng.normal(size=4), rng.exponential(size=6)
    cost = (np.repeat(a, 3)[:, None] - np.repeat(b, 2)) ** 2
    expected = np.sqrt(cost[optimize.linear_sum_assignment(cost)].mean())
    assert wasserstein(a[None], b[None]).item() == pytest.approx(expected)
    assert wasserstein(np.repeat(a, 3)[None], np.repeat(b, 2)[None]).item() == pytest.approx(
        expected
    )


def judged(draws, reference, region="train", finite=False):
    """Of one function in one region; both are (chain, draw, point)."""
    functions = Functions(reference[..., None], {region: slice(0, reference.shape[2])}, ["y"], 0)
    criteria, figures = functions.measure(draws[..., None], finite, 0.25)
    return decide(criteria), {key: value.get(region) for key, value in figures.items()}


def test_figures_between_gaussians(rng):
    reference = 1e6 + 1e-3 * rng.normal(size=(4, 1_000, 30))
    found, figures = judged(1e6 + 1e-3 * rng.normal(0.3, 0.6, (1, 3_000, 30)), reference)
    assert figures["distance"] == pytest.approx(np.hypot(0.3, 0.4), abs=0.02)
    assert (figures["sd_ratio"], figures["mean_shift"]) == pytest.approx((0.6, 0.3), abs=0.02)
    covered = np.diff(stats.norm.cdf(stats.norm.interval(0.95, 0.3, 0.6))).item()
    assert figures["mass_covered"] == pytest.approx(covered, abs=0.01)
    assert [*found.criterion.facts["errs"]] == ["narrow", "shifted"]


def test_a_wrong_shape_is_seen_with_the_right_moments(rng):
    found, figures = judged(
        rng.choice([-1.0, 1.0], (1, 4_000, 10)), rng.normal(size=(4, 1_000, 10))
    )
    assert figures["distance"] == pytest.approx(np.sqrt(2 - 2 * np.sqrt(2 / np.pi)), abs=0.02)
    assert [*found.criterion.facts["errs"]] == ["shape"]


def test_the_floor_sees_chains_that_disagree(rng):
    reference = rng.normal(size=(4, 1_000, 5, 1))
    reference[:2] += 2
    floor = Functions(reference, {"train": slice(0, 5)}, ["y"], 0).floor["train"]
    assert floor == pytest.approx(2 / np.sqrt(2), abs=0.05)


def cover(truth, found):
    hits = sum(each.low < truth < each.high for each in found)
    return hits >= stats.binom.ppf(1e-4, len(found), 0.95)


@pytest.mark.parametrize(("shift", "ratio"), [(1, 1), (0, 0.5), (0.3, 1.4)])
def test_the_interval_covers_under_autocorrelation_only_with_batches(shift, ratio, rng):
    def estimates(*pair):
        trials = zip(*(np.split(each, 200, axis=2) for each in pair), strict=True)
        return [Distances.between(*map(Sample.of, trial)).mean() for trial in trials]

    ours = shift + ratio * autoregressive(rng, (1, 1_500, 200), 0.8)
    theirs, truth = autoregressive(rng, (4, 400, 200), 0.8), np.hypot(shift, ratio - 1)
    assert cover(truth, estimates(ours, theirs))
    assert not cover(truth, estimates(rng.permuted(ours, axis=1), rng.permuted(theirs, axis=1)))


def test_the_margin_is_the_standard_error_of_a_shift(rng):
    """Between two Gaussians of one spread, the distance is the difference of their means."""
    pair = rng.normal(1, 1, (1, 2_000, 400)), rng.normal(size=(4, 250, 400))
    errors = Distances.between(*map(Sample.of, pair)).errors
    variances = [np.square(each).sum(axis=0).mean() for each in errors]
    assert variances == pytest.approx([1 / 2_000, 1 / 1_000], rel=4.5 * np.sqrt(2 / 19 / 400))


def test_the_noise_is_what_true_draws_score(rng):
    reference = Sample.of(rng.normal(size=(4, 2_000, 50)))
    scored = wasserstein(rng.normal(size=(500, 30)), np.tile(reference.values, (10, 1)))
    assert reference.noise(30).mean() == pytest.approx(np.sqrt((scored**2).mean()), rel=0.08)


@pytest.mark.parametrize(("region", "covered"), [("test", True), ("mine", False)])
def test_the_interval_counts_the_sampling_of_the_usual_regions(region, covered):
    def estimate(rng):
        draws, reference = rng.normal(size=(2, 2, 200, 15))
        figures = judged(draws + rng.uniform(1, 2, 15), reference, region)[1]
        return Estimate(figures["distance"], *figures["distance_interval"])

    assert cover(1.5, [estimate(np.random.default_rng(seed)) for seed in range(60)]) == covered


@pytest.mark.parametrize(
    ("intervals", "word"),
    [
        ([(0.05, 0.1), (0.1, 0.24)], "faithful"),
        ([(0.05, 0.1), (0.2, 0.26)], "inconclusive"),
        ([(0.26, 0.3), (0.2, 0.9)], "unfaithful"),
        ([(0.05, 0.1), (np.nan, np.nan)], "inconclusive"),
    ],
)
def test_the_verdict_follows_the_intervals(intervals, word):
    criteria = [
        Criterion(Estimate(low, low, high), 0.25, "distance", Place(), "marginal")
        for low, high in intervals
    ]
    assert decide(criteria).verdict == word


def test_a_reference_that_never_varies_decides_nothing(rng):
    found = pc.compare_draws(np.full((4, 50, 2), 0.1), {"mine": rng.normal(size=(50, 2))})
    assert found.summary["methods"]["mine"]["verdict"] == "inconclusive"


def test_a_small_average_variation_does_not_excuse_hard_labels(rng):
    sure = np.r_[np.full(180, 0.999), np.full(20, 0.7)] + rng.normal(0, 1e-4, (400, 200))
    reference = np.stack([sure, 1 - sure], axis=-1)
    pair = map(chances.Chances.of, (reference.round(), reference))
    mean, p95 = chances.estimates(chances.total_variation, *pair, rng)
    assert (mean.value, p95.value) == pytest.approx((0.0309, 0.3), abs=1e-3)
    assert mean.high < VARIATION_LIMITS["mean"] < VARIATION_LIMITS["p95"] < p95.low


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
