"""The calibration verdict, on posteriors and rows whose truth is known."""

import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from support import STANDARD_ERRORS, exact_linear, linear, posterior_of

import ppl_compare as pc
from ppl_compare.checks.baselines import skill
from ppl_compare.checks.calibration import check, rates
from ppl_compare.checks.calibration.check import calibration
from ppl_compare.checks.calibration.dependence import correlations
from ppl_compare.checks.calibration.events import events_of
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.checks.finding import Split
from ppl_compare.data.dataset import Blocks
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.data.groups import with_groups
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.report.summary import of_method

GAUSSIAN = {"noise_sd": 1.0}


def judged(posterior, train, test, groups=None, clusters=None):
    if test is not None:
        test = posterior.encoding.align(with_groups(test, groups))
        test.blocks = None if clusters is None else Blocks("group", "group", clusters)
    found = calibration(posterior, Split(train, test, 0))
    entry = of_method(posterior, {"calibration": found})
    blame = found.details.get("blame")
    return SimpleNamespace(
        **{key: entry[f"calibration_{key}"] for key in ("verdict", "cause", "reason", "groups")},
        details=found.details,
        blamed=bool(blame and blame.on_model),
    )


def stating(x, y, likelihood=GAUSSIAN, bias=0.0, slope=0.0, certified=False, seen=0, **labels):
    """The verdict on f = bias + slope × the first input, with no doubt about the weights.

    The first `seen` rows are for training. Without any, a few rows are copied and moved.
    """
    data = pc.Dataset(x, y)
    train, test = (
        data.take(np.arange(seen or min(200, len(data)))),
        data.take(np.arange(seen, len(data))),
    )
    if not seen:
        train.x[:, 0] += 1e-6
    model = pc.Model([], standardize=False, likelihood=likelihood)
    shapes = posterior_of(model, train, {}).network.parameters
    draws = {name: np.zeros((1, 1, *each.shape)) for name, each in shapes.items()}
    draws["w0"][0, 0, 0], draws["b0"][0, 0] = slope, bias
    posterior = posterior_of(model, train, draws, certified=certified)
    return judged(posterior, train, test, **labels)


def table(rng, rows, columns=3):
    names = ["dose", "age", "mass", *(f"other{i}" for i in range(columns))][:columns]
    return pd.DataFrame(rng.normal(size=(rows, columns)), columns=names)


def exact_case(rng, train_rows, test_rows, far=0.0, noise=1.0):
    """The exact posterior of a linear model whose weights came from its prior."""
    x = rng.normal(size=(train_rows + test_rows, 2))
    x[train_rows:, 0] += far
    sd = np.where(np.arange(len(x)) < train_rows, 1, noise)
    data = pc.Dataset(x, x @ rng.normal(size=2) + sd * rng.normal(size=len(x)))
    train, test = data.take(np.arange(train_rows)), data.take(np.arange(train_rows, len(x)))
    mean, precision = exact_linear(train.x, train.y[:, 0])
    w = rng.multivariate_normal(mean, np.linalg.inv(precision), 300)
    return posterior_of(linear(2), train, {"w0": w[None, :, :, None]}, certified=True), train, test


def test_intervals_and_tests_are_the_exact_binomial_ones():
    for count in (0, 3, 19, 20):
        wanted = stats.binomtest(count, 20).proportion_ci()
        assert rates.interval(count / 20, 20) == pytest.approx(wanted, abs=1e-9)
    assert rates.p_value(0.72, 0.9, 50) == pytest.approx(stats.binom.cdf(36, 50, 0.9))
    assert rates.p_value(0.2, 0.1, 50) == pytest.approx(stats.binom.sf(9, 50, 0.1))
    assert rates.p_value(0.3, 0.3, 50) == 1


def test_a_true_model_is_calibrated_by_1000_rows(rng):
    words = [judged(*exact_case(rng, 500, 1_000)).verdict for _ in range(10)]
    assert words.count("calibrated") >= 9
    assert "miscalibrated" not in words


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, n: 1.4 * rng.normal(size=n),
        lambda rng, n: 0.7 * rng.normal(size=n),
        lambda rng, n: 0.4 + 0.92 * rng.normal(size=n),  # every central interval is nearly right
        lambda rng, n: rng.standard_t(3, n) / 3**0.5,
        lambda rng, n: rng.exponential(size=n) - 1,
        lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) % 50, 1, 100),
    ],
    ids=["narrow", "wide", "biased", "tails", "skew", "outliers"],
)
def test_a_wrong_noise_is_miscalibrated(rng, noise):
    assert stating(table(rng, 1_000), noise(rng, 1_000)).verdict == "miscalibrated"


def test_an_error_that_does_not_matter_is_no_finding_in_100_000_rows(rng):
    found = stating(table(rng, 100_000), 1.042 * rng.normal(size=100_000))  # 94% for 95%
    assert found.verdict == "calibrated"
    assert found.groups[0]["interval"][1] < found.groups[0]["stated"]


def test_memory_does_not_grow_with_draws_times_rows(rng):
    case = exact_case(rng, 500, 40_000)
    tracemalloc.start()
    judged(*case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 40_000 * 8


def test_rows_are_sampled_where_there_are_too_many_outcomes(rng, monkeypatch):
    monkeypatch.setattr(check, "MOST_OUTCOMES", 5_000)
    assert stating(table(rng, 2_000), rng.normal(size=2_000)).groups[0]["rows"] == 500


@pytest.mark.parametrize("rows", [60, 200])
@pytest.mark.parametrize("told", ["input", "group", "both"])
def test_the_noisy_site_is_named(rng, rows, told):
    site = np.resize(["Leeds", "York"], rows)
    x = table(rng, rows, 8) if told == "group" else table(rng, rows, 8).assign(site=site)
    y = rng.normal(size=rows) * np.where(site == "York", 10, 1) / 50.5**0.5
    found = stating(x, y, groups=None if told == "input" else {"site": site}, certified=True)
    assert found.verdict == "miscalibrated"
    assert "too wide where site is 'Leeds': 100% of" in found.reason
    assert "site is 'York'" in found.reason
    assert "the model is at fault; try the heteroscedastic likelihood" in found.reason


def test_many_groups_raise_no_false_alarm_but_a_bad_one_is_found(rng):
    x, y, ward = table(rng, 4_000), rng.normal(size=4_000), np.arange(4_000) % 200
    groups = {"ward": ward.astype(str)}
    found = stating(x, y, groups=groups)
    assert found.verdict == "calibrated"
    assert "too few rows to tell, as where ward is" in found.reason
    assert len(found.groups) <= 12
    found = stating(x, y * np.where(ward == 77, 5, 1), groups=groups)
    assert (found.verdict, found.groups[0]["group"]) == ("miscalibrated", "ward is '77'")


@pytest.mark.parametrize(
    ("bad", "name"),
    [
        (lambda x: x["age"] > 70, r"age is (69|70|71)\S* (or more|to \S+)"),
        (lambda x: x["mass"].isna(), "mass is missing"),
        (lambda x: x["day"] >= "2021-07-01", r"day is 2021-0[67]-\d\d (or later|to \S+)"),
    ],
)
@pytest.mark.filterwarnings("ignore:Missing inputs")
def test_a_slice_is_named_in_the_users_units(rng, bad, name):
    x = table(rng, 2_000).assign(age=rng.uniform(0, 80, 2_000))
    x["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 730, 2_000), "D")
    x.loc[::10, "mass"] = np.nan
    found = stating(x, rng.normal(size=2_000) * np.where(bad(x), 4, 1))
    assert found.verdict == "miscalibrated"
    assert re.fullmatch(name, found.groups[0]["group"])
    assert found.groups[0]["rows"] < bad(x).sum()  # the searched rows are no evidence


def test_errors_that_cancel_along_every_single_input_are_found(rng):
    x = table(rng, 2_000, 12)
    y = 0.6 * np.sign(x["age"] * x["other5"]) + 0.8 * rng.normal(size=2_000)
    found = stating(x, y)
    assert found.verdict == "miscalibrated"
    assert {"age", "other5"} <= {*found.groups[0]["group"].split()}


def test_rows_far_out_in_no_one_input_are_found(rng):
    x = table(rng, 1_500, 8)
    found = stating(x, rng.normal(size=1_500) * np.where((x**2).mean(axis=1) > 1.6, 2.5, 0.9))
    assert found.verdict == "miscalibrated"
    assert found.groups[0]["group"].startswith("the distance from the training rows' mean")


def test_an_error_that_is_spread_over_many_inputs_is_found(rng):
    x = table(rng, 1_000, 30)
    found = stating(x, 0.7 * x.sum(axis=1) / 30**0.5 + 0.71 * rng.normal(size=1_000))
    assert found.verdict == "miscalibrated"
    assert found.groups[0]["group"].startswith("a weighted sum of the inputs")
    assert stating(x, rng.normal(size=1_000)).verdict == "calibrated"


def test_an_error_that_is_everywhere_is_not_laid_on_a_group(rng):
    x = table(rng, 1_000).assign(site=rng.choice(["Leeds", "York"], 1_000))
    assert stating(x, 1.5 * rng.normal(size=1_000)).groups[0]["group"] == "all test rows"


def test_few_rows_are_inconclusive_and_say_how_many_would_decide(rng):
    for rows in (1, 2, 25):
        found = judged(*exact_case(rng, 100, rows))
        assert found.verdict == "inconclusive"
        assert "About 500 test rows would decide" in found.reason
    found = judged(*exact_case(rng, 100, 1)[:2], None)
    assert (found.verdict, found.groups) == ("inconclusive", [])
    assert found.cause == "no_test_rows"


def test_the_correlation_between_rows_is_the_orthant_probabilitys(rng):
    """With y = w + noise at equal variances, two rows are below the median together 1/3 often."""
    data = pc.Dataset(np.ones((200, 1)), rng.normal(size=200))
    for sd, wanted in ((1, 1 / 3), (0, 0)):
        posterior = posterior_of(linear(1), data, {"w0": sd * rng.normal(size=(1, 4_000, 1, 1))})
        events = events_of(posterior, data)
        median = [each.span for each in events].index((0, 0.5))
        (found,) = correlations(
            posterior, Rows.of(posterior, events, data, data), (), [median], rng
        )
        assert found == pytest.approx(wanted, abs=STANDARD_ERRORS * 0.3 / 4_000**0.5)


def true_coverage(posterior, weights, x):
    """Of its 50% intervals, at rows like these."""
    table, f = posterior.predict(x, 0.5), x @ weights
    return (stats.norm.cdf(table["upper"] - f) - stats.norm.cdf(table["lower"] - f)).mean()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_verdict_is_of_the_fit_and_a_true_model_is_not_blamed_for_its_chance_error(rng):
    cases = [exact_case(rng, 15, 600, far=3) for _ in range(12)]
    found, wrong = [judged(*case) for case in cases], 0
    for (posterior, _, test), each in zip(cases, found, strict=True):
        weights = np.linalg.lstsq(test.x, test.y[:, 0])[0]
        if abs(true_coverage(posterior, weights, test.x) - 0.5) > 0.15:
            wrong += 1
            assert each.verdict == "miscalibrated"
    assert [each.verdict for each in found].count("miscalibrated") >= max(wrong, 4)
    assert sum(each.blamed for each in found) <= 1


@pytest.mark.parametrize("shared", [True, False])
def test_a_spread_that_is_far_too_wide_is_miscalibrated_however_the_rows_share_it(shared, rng):
    x = rng.normal(size=(3_200, 1))
    data = pc.Dataset(x, 0.05 * rng.normal(size=3_200))
    train, test = data.take(np.arange(200)), data.take(np.arange(200, 3_200))
    like = posterior_of(linear(1, 0.05), train, {})
    f = rng.normal(size=(300, 1 if shared else 3_000, 1)) + np.zeros((3_000, 1))
    found = judged(TabulatedPosterior.of(f, test.x, like, like.record), train, test)
    assert found.verdict == "miscalibrated"
    assert found.reason.startswith("The intervals are too wide: 100% of 3,000")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_intervals_that_hold_72_percent_are_miscalibrated_however_dependent_the_rows(rng):
    posterior, train, test = exact_case(rng, 15, 100, far=30)
    table = posterior.predict(test.x)
    test.y[:, 0] = np.where(np.arange(100) < 72, table["upper"] - 0.1, table["upper"] + 0.1)
    found = judged(posterior, train, test)
    assert found.verdict == "miscalibrated"
    assert not found.blamed


@pytest.mark.parametrize("told", ["input", "group"])
def test_a_group_of_nearly_all_the_rows_is_not_named_as_the_place(told, rng):
    site = np.where(np.arange(500) < 497, "Leeds", "York")
    x = table(rng, 500).assign(site=site) if told == "input" else table(rng, 500)
    y = np.where(site == "Leeds", 0.05, 3) * rng.choice([-1, 1], 500)
    found = stating(x, y, groups={"site": site} if told == "group" else None)
    assert (found.verdict, found.groups[0]["group"]) == ("miscalibrated", "all test rows")
    assert ("On all the test rows" in found.reason, "Leeds" in found.reason) == (True, False)


def test_a_pass_says_when_a_constant_passes_too(rng):
    x, kind = table(rng, 5_000), {"kind": "categorical"}
    found = stating(x, rng.permutation(5_000) < 32, kind, bias=[0, logit(32 / 5_000)])
    assert (found.verdict, found.details["constant_passes"]) == ("calibrated", True)
    for y, likelihood, slope in (
        (rng.random(5_000) < expit(x["dose"]), kind, [0, 1]),
        (x["dose"] + rng.normal(size=5_000), GAUSSIAN, 1),
    ):
        found = stating(x, y, likelihood, slope=slope)
        assert (found.verdict, found.details["constant_passes"]) == ("calibrated", False)


@pytest.mark.parametrize(("slope", "beats"), [(0, False), (2, True)])
def test_a_constant_risk_beats_no_constant_however_the_rare_rows_fall(slope, beats, rng):
    x = table(rng, 6_000)
    y = rng.random(6_000) < expit(-6 + slope * x["dose"])
    data, model = pc.Dataset(x, y), pc.Model([], standardize=False, single_logit=True)
    train, test = data.take(np.arange(3_000)), data.take(np.arange(3_000, 6_000))
    draws = {"w0": np.reshape([slope, 0.0, 0], (1, 1, 3, 1)), "b0": np.full((1, 1, 1), -6.5)}
    found = skill(posterior_of(model, train, draws), Split(train, test, 0))
    assert found.figures["beats_constant"] is beats


def clustered(rng, count, size, share):
    """Standard normal errors, of whose variance each cluster shares a part."""
    codes = np.repeat(np.arange(count), size)
    shared, own = rng.normal(size=count)[codes], rng.normal(size=len(codes))
    y = share**0.5 * shared + (1 - share) ** 0.5 * own
    return table(rng, len(codes)), y, codes


def test_a_few_held_out_groups_do_not_convict_a_true_model(rng):
    cases = [clustered(rng, 4, 250, 0.5) for _ in range(12)]
    found = [stating(x, y, clusters=codes) for x, y, codes in cases]
    assert [each.verdict for each in found].count("inconclusive") >= 11
    assert sum(each.details.get("held_out_groups") == 4 for each in found) >= 11
    assert [stating(x, y).verdict for x, y, _ in cases].count("miscalibrated") >= 6


def test_many_held_out_groups_decide(rng):
    x, y, codes = clustered(rng, 400, 5, 0.5)
    assert stating(x, y, clusters=codes).verdict == "calibrated"
    assert stating(x, 1.4 * y, clusters=codes).verdict == "miscalibrated"


def test_the_design_effect_is_the_orthant_probabilitys(rng):
    """Errors with the correlation 1/2 are below the median together 1/3 often, not 1/4."""
    x, y, codes = clustered(rng, 1_000, 10, 0.5)
    found = stating(x, y + 0.3, clusters=codes).groups[0]
    assert found["event"] == "lie below the predicted median"
    plain = np.diff(rates.interval(found["observed"], 10_000))
    effect = (np.diff(found["interval"]) / plain).item() ** 2
    assert effect == pytest.approx(1 + 9 / 3, rel=STANDARD_ERRORS * (2 / 1_000) ** 0.5)


def test_one_held_out_group_convicts_only_if_it_is_named_or_grossly_wrong(rng):
    x, y, codes = clustered(rng, 1, 600, 0)
    assert stating(x, y, clusters=codes).verdict == "inconclusive"
    assert stating(x, 1.4 * y, clusters=codes).verdict == "inconclusive"
    assert stating(x, 1.4 * y, clusters=codes, groups={"site": codes}).verdict == "miscalibrated"
    assert stating(x, 2 * y, clusters=codes).verdict == "miscalibrated"


def test_draws_that_are_known_only_at_the_test_rows(rng):
    for noise, word in ((1, "calibrated"), (1.5, "miscalibrated")):
        posterior, train, test = exact_case(rng, 500, 600, noise=noise)
        posterior = posterior.take(draws=slice(1, None))
        draws = TabulatedPosterior.of(posterior.at(test.x), test.x, posterior, posterior.record)
        assert (found := judged(draws, train, test)).groups == judged(posterior, train, test).groups
        assert found.verdict == word


def test_a_table_with_more_columns_than_are_sliced(rng, monkeypatch):
    monkeypatch.setattr("ppl_compare.checks.calibration.rows.MOST_INPUTS", 4)
    x = rng.normal(size=(600, 16))
    y = 0.8 * x[:, 5] + 0.6 * rng.normal(size=600)  # that column is skipped
    assert stating(x, y).groups[0]["group"].startswith("a weighted sum")


def test_an_accurate_classifier_that_errs_six_times_as_often_as_it_states(rng):
    side = np.resize([-1.0, 1.0], 5_000)
    x, kind = table(rng, 5_000).assign(dose=side), {"kind": "categorical"}
    y = (side > 0) ^ (rng.permutation(5_000) < 30)
    assert stating(x, y, kind, slope=[0, logit(0.994)]).verdict == "calibrated"
    assert stating(x, y, kind, slope=[0, logit(0.999)]).reason.startswith(
        "The predictions are overconfident: 99.4% of 5,000"
    )


def test_a_hundred_classes(rng):
    x, y, kind = table(rng, 3_000), np.arange(3_000) % 100, {"kind": "categorical"}
    assert stating(x, y, kind, seen=200).verdict == "calibrated"
    found = stating(x, y, kind, bias=-3.0 * (np.arange(100) == 42), seen=200)
    assert found.verdict == "miscalibrated"
    assert "have the class 42" in found.reason


def test_a_class_with_too_few_test_rows_is_not_called_calibrated(rng):
    y = np.where(np.arange(1_000) % 200, "well", "ill")
    found = stating(table(rng, 1_000), y, {"kind": "categorical"}, bias=[logit(0.002), 0])
    assert found.verdict == "inconclusive"
    assert "About 5,700 test rows would decide" in found.reason


def test_copies_of_a_row_count_once(rng):
    posterior, train, test = exact_case(rng, 200, 20)
    found = judged(posterior, train, test.take(np.arange(2_000) % 20))
    assert (found.verdict, found.groups[0]["rows"]) == ("inconclusive", 20)
    assert found.details["copies"] == 1_980
    assert judged(posterior, train, train).cause == "all_copies"


def test_rows_that_are_equal_by_chance_are_not_copies(rng):
    def originals(y, copies=1):
        data = pc.Dataset(np.arange(600.0)[:, None] % 4, y)
        encoding = posterior_of(pc.Model([]), data, {}).encoding
        test = data.take(np.tile(np.arange(300, 600), copies))
        return len(original_rows(data.take(np.arange(300)), test, encoding))

    assert originals(rng.random(600) < 0.02) == 300
    assert originals(rng.normal(size=600).round(1)) == 300
    assert originals(rng.normal(size=600), copies=3) == 300


def test_a_few_doses_on_a_log_scale_are_not_taken_for_a_continuous_input(rng):
    dose = rng.choice([0.001, 0.01, 0.1, 1, 10, 100], 600)
    data = pc.Dataset(np.c_[dose, rng.integers(2, size=600)], dose > 0.5)
    encoding = posterior_of(pc.Model([]), data, {}).encoding
    assert (
        len(original_rows(data.take(np.arange(300)), data.take(np.arange(300, 600)), encoding))
        == 300
    )


@pytest.mark.parametrize(("share", "rows"), [(0.02, 1_000), (0.001, 20_000)])
def test_a_rare_class_that_is_never_predicted(rng, share, rows):
    x, y = table(rng, rows), np.where(np.arange(rows) % round(1 / share), "well", "ill")
    kind = {"kind": "categorical"}
    assert stating(x, y, kind, bias=[logit(share), 0]).verdict == "calibrated"
    found = stating(x, y, kind, bias=[-14, 0])
    assert found.verdict == "miscalibrated"
    assert f"{100 * share:g}% of {rows:,} test rows have the class 'ill'" in found.reason


def test_each_class_is_checked_at_each_probability(rng):
    x, slope = table(rng, 1_500), np.array([-1.5, 0, 1.5])
    y = (x[["dose"]].to_numpy() * slope + rng.gumbel(size=(1_500, 3))).argmax(axis=1)
    for times, word in ((1, "calibrated"), (2.5, "miscalibrated"), (0.4, "miscalibrated")):
        assert stating(x, y, {"kind": "categorical"}, slope=times * slope).verdict == word


def test_blank_labels_are_skipped_and_the_wrong_label_is_named(rng):
    x = table(rng, 1_500)
    y = pd.DataFrame(1.0 * (rng.random((1_500, 2)) < expit(x[["dose"]].to_numpy())))
    y = y.set_axis(["cough", "fever"], axis=1)
    y.loc[::2, "fever"] = np.nan
    assert stating(x, y, {"kind": "bernoulli"}, slope=1).verdict == "calibrated"
    found = stating(x, y, {"kind": "bernoulli"}, slope=1, bias=[0, 1])
    assert found.verdict == "miscalibrated"
    assert "of 750 test rows have fever" in found.reason


def test_each_numeric_target_has_its_own_rows(rng):
    x, y = table(rng, 1_000), pd.DataFrame(rng.normal(size=(1_000, 2)), columns=["a", "b"])
    y.loc[::2, "b"] = np.nan
    assert stating(x, y).verdict == "calibrated"
    assert "of 500 test rows lie in the 95% interval of b" in stating(x, y * [1, 2]).reason
    y.loc[100:, "b"] = np.nan
    assert stating(x, y, seen=100).verdict == "inconclusive"


@pytest.mark.parametrize("rate", [0.02, 0.7, 30])
def test_counts(rng, rate):
    x, kind = table(rng, 2_000), {"kind": "poisson"}
    y = rng.poisson(rate, 2_000)
    assert stating(x, y, kind, bias=np.log(rate)).verdict == "calibrated"
    assert stating(x, y, kind, bias=np.log(rate / 5)).verdict == "miscalibrated"


@pytest.mark.parametrize(
    ("y", "likelihood", "bias", "remedy"),
    [
        (lambda rng: rng.standard_t(2, 1_500) / 3, GAUSSIAN, 0, "the student-t"),
        (lambda rng: rng.exponential(size=1_500), GAUSSIAN, 1, "the log-normal"),
        (lambda rng: 2 * rng.normal(size=1_500), GAUSSIAN, 0, "learning noise_sd"),
        (lambda rng: rng.negative_binomial(2, 0.2, 1_500), "poisson", np.log(8), "the negative"),
        (lambda rng: rng.poisson(0.8, 1_500), GAUSSIAN, 0.8, "the poisson"),
    ],
)
def test_only_a_certified_posterior_blames_the_model(rng, y, likelihood, bias, remedy):
    arguments = table(rng, 1_500), y(rng), likelihood, bias
    assert (
        f"the model is at fault; try {remedy}"
        in stating(*arguments, certified=True, seen=500).reason
    )
    found = stating(*arguments, seen=500)
    assert found.verdict == "miscalibrated"
    assert not found.blamed


def test_a_later_period_that_differs_calls_for_other_rows_and_no_other_likelihood(rng):
    y = rng.normal(size=500) * np.where(np.arange(500) < 400, 1, 1.81)  # which leaves 72% inside
    found = stating(table(rng, 500), y, certified=True, seen=400)
    assert found.verdict == "miscalibrated"
    assert "the model is at fault: it fits the training rows" in found.reason
    assert "likelihood" not in found.reason


def test_a_small_region_that_is_wrong_in_training_too_is_the_models_fault(rng):
    x = table(rng, 1_700)
    found = stating(x, rng.normal(size=1_700) + 8 * (x["age"] > 2), certified=True, seen=200)
    assert found.blamed


def test_a_prediction_that_is_not_a_number_is_a_miss(rng):
    assert stating(table(rng, 300), rng.normal(size=300), bias=np.nan).verdict == "miscalibrated"


def test_every_method_of_a_comparison_gets_the_verdict_without_a_reference(line):
    result = pc.compare(pc.Model([]), line, methods=["gp"], options={"gp": {"draws": 70}})
    entry = result.summary["methods"]["gp"]
    assert entry["calibration_verdict"] == "inconclusive"
    assert entry["calibration_groups"][0]["rows"] == 4
