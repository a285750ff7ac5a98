"""What the verdicts say of draws that are right, too few, or wrong in ways easy to miss."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support import autoregressive, judging, linear, posterior_of

import ppl_compare as pc
from ppl_compare.checks.fidelity.check import without_a_reference
from ppl_compare.checks.fidelity.functions import Functions
from ppl_compare.checks.fidelity.verdict import decide
from ppl_compare.report.reasons.fidelity import Reason

SIZES = {"train": slice(0, 40), "between": slice(40, 60)}
JOINT = ("band", "combination", "radius")
X = np.r_[np.linspace(-2, 2, 40), np.linspace(-0.5, 0.5, 20)]


def smooth(rng, chains=1, draws=3_000):
    """Two correlated functions of rank 6, (chain, draw, point, function)."""
    weights = autoregressive(rng, (chains, draws, 6, 2), 0.3) @ [[1, 0.8], [0, 0.6]]
    return np.cos(np.outer(X, np.arange(6) / 2) + np.arange(6)) @ weights


@pytest.fixture(scope="module")
def reference():
    return smooth(np.random.default_rng(1), 4, 500)


@pytest.fixture(scope="module")
def judge(reference):
    functions = Functions(reference, SIZES, ["height", "weight"], 0)
    return lambda draws, finite=False: found_by(functions, draws, finite)


def found_by(functions, draws, finite=False):
    criteria, figures = functions.measure(draws, finite, 0.25)
    return replace(decide(criteria), figures=figures)


def changed(f, where, change):
    f = f.copy()
    f[where] = change(f[where])
    return f


@pytest.mark.parametrize(
    "change",
    [lambda f: f, lambda f: (f + 1e4).astype(np.float32) - 1e4, lambda f: (5 * f).round() / 5],
    ids=["as they are", "single precision", "rounded"],
)
def test_true_draws_are_faithful(change, judge, rng):
    assert judge(change(smooth(rng))).verdict == "faithful"


def test_the_draws_that_chose_the_directions_are_not_held_against_the_reference(rng):
    reference = rng.normal(size=(4, 600, 200, 1))
    functions = Functions(reference, {"train": slice(0, 200)}, ["y"], 0)
    assert found_by(functions, reference).verdict == "faithful"
    assert found_by(functions, reference[:, :200]).verdict != "unfaithful"


def test_a_direction_in_which_the_chains_barely_move_convicts_nobody():
    def draws(rng, correlation):
        slow = 0.2 * autoregressive(rng, (4, 500, 1, 1), correlation)
        return slow + rng.normal(size=(4, 500, 1, 1)) * (-1) ** np.arange(50)[:, None]

    for rng in map(np.random.default_rng, range(10)):
        functions = Functions(draws(rng, 0.99), {"train": slice(0, 50)}, ["y"], 0)
        assert found_by(functions, draws(rng, 0)).verdict != "unfaithful"


@pytest.mark.parametrize(
    "where",
    [np.s_[:, :, 40:], np.s_[..., 0], np.s_[:, :, 7]],
    ids=["regions", "functions", "one point"],
)
def test_a_lost_dependence_is_unfaithful(where, judge, rng):
    found = judge(changed(smooth(rng), where, lambda f: rng.permutation(f, axis=1)))
    assert (found.verdict, found.criterion.fault in JOINT) == ("unfaithful", True)
    assert found.criterion.place.region is None or where != np.s_[:, :, 40:]


@pytest.mark.parametrize("change", [np.negative, lambda f: f[:, ::-1]], ids=["opposed", "apart"])
def test_every_point_must_move_with_the_rest_however_few_the_covariance_holds(change, rng):
    reference, f = (smooth(rng, chains, 300)[..., :1] for chains in (2, 6))
    functions = Functions(reference, {"train": slice(0, 60)}, ["y"], 0)
    assert found_by(functions, f).verdict == "faithful"
    for point in functions.dependence["train", None].others[::8]:
        found = found_by(functions, changed(f, np.s_[:, :, point], change))
        assert (found.verdict, found.criterion.fault in JOINT) == ("unfaithful", True)


def test_hmcs_own_draws_permuted_at_each_point_are_unfaithful(judge, reference, rng):
    found = judge(rng.permuted(reference, axis=1))
    assert (found.verdict, found.criterion.fault in JOINT) == ("unfaithful", True)


def test_a_point_at_which_the_reference_is_constant_is_still_judged(rng):
    reference, f = (smooth(rng, 4, 500) * (np.arange(60) > 0)[:, None] for _ in range(2))
    functions = Functions(reference, SIZES, ["height", "weight"], 0)
    for error, word in ((1e-6, "faithful"), (5, "unfaithful")):
        found = found_by(functions, changed(f, np.s_[:, :, 0, 1], lambda _, e=error: e))
        assert found.verdict == word


def test_rounding_error_at_a_pinned_point_is_no_spread(rng):
    """A Brownian bridge, whose end is zero but for the error of a subtraction."""
    walks = rng.normal(size=(2, 4, 1_000, 10)).cumsum(axis=-1)
    reference, true = walks - walks[..., -1:] / 10 * np.arange(1, 11)
    assert 0 < np.ptp(reference[..., -1]) < 1e-12
    single = walks[1].astype(np.float32)
    single = single - single[..., -1:] / np.float32(10) * np.arange(1, 11, dtype=np.float32)
    summary = pc.compare_draws(reference, {"single": single, "loose": true + walks[1]}).summary
    assert [each["verdict"] for each in summary["methods"].values()] == ["faithful", "unfaithful"]


def test_dependence_that_is_not_linear_is_seen(rng):
    functions = Functions(rng.normal(size=(4, 500, 20, 1)), {"train": slice(0, 20)}, ["y"], 0)
    f = rng.normal(size=(1, 3_000, 20, 1))
    assert found_by(functions, f).verdict == "faithful"
    tied = np.abs(f[:, :, :1]) * np.sign(f)  # as normal and as uncorrelated as before
    found = found_by(functions, tied)
    assert (found.verdict, found.criterion.fault == "radius") == ("unfaithful", True)


def sharing_a_baseline(rng, chains, own=0.1):
    return rng.normal(size=(chains, 1_000, 1, 1)) + own * rng.normal(size=(chains, 1_000, 5, 1))


@pytest.mark.parametrize("own", [0.1, 0.02])
@pytest.mark.parametrize("fault", ["none", "rounded", "first is largest", "no doubt", "too sure"])
def test_contrasts_are_judged_however_much_the_points_share(own, fault, rng):
    functions = Functions(sharing_a_baseline(rng, 4, own), {"mine": slice(0, 5)}, ["y"], 0)
    f = sharing_a_baseline(rng, 4, own * {"no doubt": 0, "too sure": 0.5}.get(fault, 1))
    f[:, :, 0] += 3 * own * (fault == "first is largest")
    found = found_by(functions, f.round(1) if fault == "rounded" else f)
    assert found.figures["distance"]["mine"] < 0.15
    assert found.verdict == ("faithful" if fault in ("none", "rounded") else "unfaithful")


@pytest.mark.parametrize("at", [1, 0.9, 1.1])
@pytest.mark.parametrize("points", [slice(None), 3])
def test_draws_that_miss_narrow_modes_are_unfaithful_though_they_are_near(at, points, rng):
    def modes(where):
        signs = np.resize([-1, 1], (4, 1_000))[..., None, None] * np.ones((6, 1))
        return rng.permutation(signs, axis=1) * where + 0.005 * rng.normal(size=signs.shape)

    functions = Functions(modes(1), {"mine": slice(0, 6)}, ["y"], 0)
    where = changed(np.ones((6, 1)), points, lambda ones: at * ones)
    found = found_by(functions, modes(where))
    assert found.figures["distance"]["mine"] < 0.11
    assert (found.verdict == "unfaithful") == (at != 1)


@pytest.mark.parametrize("shape", ["two narrow modes", "one shared normal"])
def test_few_true_draws_of_one_dimension_are_not_convicted(shape, rng):
    def draws(*size):
        shared = autoregressive(rng, (*size, 1, 1), 0.5)
        shared = np.sign(shared) if shape == "two narrow modes" else shared
        return shared + 0.01 * rng.normal(size=(*size, 8, 1))

    functions = Functions(draws(4, 1_000), {"mine": slice(0, 8)}, ["y"], 0)
    words = [found_by(functions, draws(1, 30)).verdict for _ in range(100)]
    assert words.count("unfaithful") <= 5
    assert found_by(functions, draws(1, 30) + 3).verdict == "unfaithful"


def test_a_reference_with_an_atom_covers_its_like(rng):
    reference, f = rng.normal(size=(2, 4, 1_000, 3, 1)).clip(0)
    found = found_by(Functions(reference, {"mine": slice(0, 3)}, ["y"], 0), f)
    assert (found.verdict, found.figures["mass_covered"]["mine"] > 0.95) == ("faithful", True)


def test_one_wrong_function_or_point_is_not_averaged_away(judge, reference, rng):
    sd, f = reference.std(axis=(0, 1)), smooth(rng)
    found = judge(f + sd * [0, 0.4] * (np.arange(60) >= 40)[:, None])
    assert (found.verdict, found.criterion.place.region) == ("unfaithful", "between")
    assert (found.criterion.place.function, found.criterion.facts["errs"][0]) == (
        "weight",
        "shifted",
    )
    assert Reason()(found).startswith("For weight in the gaps between the training rows, it is off")
    found = judge(changed(f, np.s_[:, :, 3, 0], lambda values: values + 1.5 * sd[3, 0]))
    assert found.criterion.place == ("train", "height", (1, 40))


def test_the_reason_names_the_region_that_covers_least_not_the_farthest(judge, rng):
    found = judge(smooth(rng) * np.where(np.arange(60) < 40, 3, 0.1)[:, None])
    assert (found.criterion.place.region, "narrow" in found.criterion.facts["errs"]) == (
        "between",
        True,
    )


@pytest.mark.parametrize("count", [30, 50])
def test_few_true_draws_are_inconclusive_and_as_many_as_it_asks_for_decide(count, judge):
    words = []
    for rng in map(np.random.default_rng, range(5)):
        found = judge(smooth(rng, 1, count))
        assert (found.verdict, found.cause) == ("inconclusive", "few_draws")
        needed = found.details["needed"]
        assert 500 < needed < 5_000
        words.append(judge(smooth(rng, 1, needed)).verdict)
    assert words == ["faithful"] * 5


@pytest.mark.parametrize("change", [lambda f: 0.2 * f, lambda f: f + 4, lambda f: 4 * f])
def test_few_draws_that_are_far_off_are_unfaithful(change, judge, rng):
    assert judge(change(smooth(rng, 1, 30))).verdict == "unfaithful"


def test_draws_that_are_not_numbers_are_not_faithful(judge, rng):
    assert judge(changed(smooth(rng), np.s_[0, 5, 5], lambda f: np.nan)).verdict == "inconclusive"


class Run:
    """A made-up reference, with `spread` about the weights `centre`, (input, output)."""

    def __init__(self, model, x, y, centre, spread, seed=0):
        rng, data = np.random.default_rng(seed), pc.Dataset(x, y)
        self.x, self.centre, self.spread, self.rng = x[:200], np.array(centre), spread, rng
        self.reference = posterior_of(model, data, {"w0": self.weights(4, 500)}, certified=True)
        self.check = judging(self.reference, data, {"test": self.x}, self.x)

    def weights(self, *shape):
        return self.centre + self.spread * self.rng.normal(size=(*shape, *self.centre.shape))

    def __call__(self, weights, finite=False):
        record = replace(self.reference.record, finite=finite)
        return self.check.entry(replace(self.reference, draws={"w0": weights}, record=record), True)


def regression(rng, spread, outputs=1):
    x, y = rng.normal(size=(60, 2)), rng.normal(size=(60, outputs))
    return Run(linear(2), x, y, np.ones((2, outputs)), spread)


def test_ten_members_are_judged_as_the_ten_that_they_are(rng):
    run = regression(rng, 0.1)
    members = run.weights(1, 10)
    assert run(members)["verdict"] == "inconclusive"
    whole, copied = run(members, finite=True), run(np.repeat(members, 300, axis=1))
    for entry in (whole, copied):
        assert (entry["verdict"], entry["predictive_verdict"]) == ("unfaithful", "faithful")
    assert copied["distance_interval"]["test"] == pytest.approx(whole["distance_interval"]["test"])


def test_a_chain_that_sticks_is_not_taken_for_an_ensemble(rng):
    run = regression(rng, 0.1)
    members = run.weights(1, 12)
    assert run(np.repeat(members, rng.integers(50, 150, 12), axis=1))["verdict"] == "inconclusive"
    assert run(members[:, rng.integers(12, size=1_200)])["verdict"] == "unfaithful"


def test_mass_covered_ranks_a_wide_posterior_above_a_point_estimate_as_distance_does_not(rng):
    run = regression(rng, 0.1)
    point = run(run.centre[None, None])
    wide = run(run.centre + 2.5 * (run.weights(1, 1_000) - run.centre))
    assert point["distance"]["test"] < wide["distance"]["test"]
    assert (point["mass_covered"]["test"], wide["mass_covered"]["test"] > 0.95) == (0, True)


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize(("spread", "passes"), [(0.1, True), (1.5, False)])
def test_a_pass_says_when_a_point_estimate_passes_too(spread, passes, copies, rng):
    run = regression(rng, spread)
    point, true = run(np.tile(run.centre, (1, copies, 1, 1))), run(run.weights(1, 3_000))
    assert (point["verdict"], point["mass_covered"]) == ("unfaithful", {"test": 0})
    assert point["predictive_verdict"] == ("faithful" if passes else "unfaithful")
    assert (true["predictive_verdict"], true["point_estimate_passes"]) == ("faithful", passes)
    assert ("no uncertainty at all passes too" in true["predictive_reason"]) == passes


def test_the_reference_covers_itself_and_nothing_is_covered_without_one(rng):
    run = regression(rng, 0.1)
    own = run.check.entry(run.reference, True)
    assert own["mass_covered"]["test"] == pytest.approx(0.95, abs=4.5 * np.sqrt(2 * 0.0475 / 1_000))
    absent = without_a_reference(None)["functions"].figures
    assert (absent["mass_covered"], absent.keys() <= own.keys()) == ({}, True)


def test_the_predictions_of_each_target_are_judged_apart(rng):
    run = regression(rng, 0.1, outputs=4)
    entry = run(run.weights(1, 3_000) + np.array([0, 0, 0.4, 0]))
    assert entry["predictive_distance"] < 0.25
    assert entry["predictive_verdict"] == "unfaithful"
    assert f"of {run.reference.encoding.targets[2]} at" in entry["predictive_reason"]


@pytest.mark.parametrize(("far", "word"), [(0, "faithful"), (2, "inconclusive")])
def test_a_few_rows_that_are_far_off_bar_a_pass(far, word, rng):
    x = np.c_[np.ones(200), np.arange(200) < far]
    run = Run(linear(2), x, rng.normal(size=200), np.ones((2, 1)), 0.1)
    entry = run(run.weights(1, 1_000) + np.array([[0], [4]]))
    assert entry["predictive_distance_interval"][1] < 0.25
    assert entry["predictive_verdict"] == word


def test_a_verdict_on_predictions_does_not_flip_with_the_test_rows():
    """The distance over all rows is at the tolerance, and each run sees 40 of them."""
    entries = []
    for seed in range(12):
        x = np.random.default_rng(seed).uniform(0, 1, (40, 1))
        run = Run(linear(1), x, x[:, 0], [[1.0]], 0.01, seed)
        entries.append(run(run.weights(1, 1_000) + 0.5))
    distances = [each["predictive_distance"] for each in entries]
    assert min(distances) < 0.23 < 0.27 < max(distances)
    assert len({"faithful", "unfaithful"} & {each["predictive_verdict"] for each in entries}) < 2


def test_a_heteroscedastic_scale_is_a_function_in_its_own_right(rng):
    model = linear(1, likelihood={"kind": "heteroscedastic"})
    run = Run(model, rng.uniform(1, 2, (30, 1)), rng.normal(size=30), [[1.0, -0.5]], 0.1)
    assert run(run.weights(1, 3_000))["verdict"] == "faithful"
    entry = run(run.weights(1, 3_000) + np.array([0, 0.04]))
    assert entry["distance"]["test"] < 0.25
    assert (entry["verdict"], "log noise sd" in entry["reason"]) == ("unfaithful", True)


@pytest.mark.parametrize("kind", ["categorical", "bernoulli", "poisson"])
def test_never_predicting_a_rare_outcome_is_unfaithful(kind, rng):
    x = np.c_[np.ones(1_000), rng.normal(size=1_000)]
    y = (rng.random(1_000) < special.expit(x @ [-4, 0.5])).astype(int)
    last = np.array([0, 1] if kind == "categorical" else [1])
    run = Run(linear(2, likelihood={"kind": kind}), x, y, np.outer([-4, 0.5], last), 0.1)
    assert run(run.weights(1, 3_000))["predictive_verdict"] == "faithful"
    entry = run(run.weights(1, 3_000) - np.outer([20, 0], last))
    assert entry.get("total_variation", 0) < 0.05
    assert entry["relative_error"] == pytest.approx(1)
    assert entry["predictive_verdict"] == "unfaithful"


def two_sure_classes(rng, spread):
    x = rng.choice([-1.0, 1.0], (200, 1))
    return Run(linear(1, "learned"), x, np.where(x[:, 0] > 0, "a", "b"), [[3.5, 0]], spread)


def test_ruling_out_an_unlikely_class_is_unfaithful_though_no_class_is_rare(rng):
    run = two_sure_classes(rng, 0.1)
    assert run(run.weights(1, 1_000))["predictive_verdict"] == "faithful"
    entry = run(run.weights(1, 1_000) + np.array([10, 0]))
    assert entry["total_variation_interval"][1] < 0.05
    assert entry["relative_error_interval"][1] < 0.25
    q, p = special.expit([[-3.5, 3.5], [-13.5, 13.5]])
    assert entry["kl_divergence"] == pytest.approx(q @ np.log(q / p), rel=0.03)
    assert (entry["predictive_verdict"], "too sure" in entry["predictive_reason"]) == (
        "unfaithful",
        True,
    )


def test_few_true_draws_that_miss_the_rare_doubtful_one_are_not_convicted(rng):
    run = two_sure_classes(rng, 0.1)
    weights = run.weights(4, 500) + np.where(rng.random((4, 500, 1, 1)) < 0.03, [-7, 0], [7, 0])
    reference = replace(run.reference, draws={"w0": weights})
    run.check = judging(reference, run.check.split.train, {"test": run.x}, run.x)
    few, many = (run(run.weights(1, count) + np.array([7, 0])) for count in (30, 3_000))
    assert (few["predictive_verdict"], many["predictive_verdict"]) == ("inconclusive", "unfaithful")


def test_an_outcome_too_rare_for_the_data_to_show_is_not_held_against_a_method(rng):
    x, model = np.c_[np.ones(100), rng.normal(size=100)], linear(2, likelihood={"kind": "poisson"})
    run = Run(model, x, rng.poisson(50, 100), [[np.log(50)], [0]], 0.001)
    entry = run(run.weights(1, 3_000) + np.array([[0.015], [0]]))  # halves the chance of a zero
    assert entry["predictive_verdict"] == "faithful"
