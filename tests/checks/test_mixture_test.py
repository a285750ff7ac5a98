"""The test of the Bernoulli-mixture assumption, on draws whose answer is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from controls import CONTROLS, DEEP, ONE, TWO, Control, scrambled, trial
from scipy.stats import multivariate_normal, norm
from sklearn.covariance import LedoitWolf
from support import STANDARD_ERRORS, autoregressive

import ppl_compare as pc
from ppl_compare.checks.mixture import intervals, rivals
from ppl_compare.checks.mixture.family import Layer, fit_layer
from ppl_compare.checks.mixture.folds import Aligner
from ppl_compare.checks.mixture.sample import Layout
from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY

SMALL = Control((4,), draws=100)


@pytest.mark.parametrize(
    "name",
    [
        "one layer",
        "one layer, autocorrelated",
        "two layers",
        "two layers, autocorrelated",
        "no spike: p = 1",
        "slab of spread 0.5",
        "masks coupled by 0.5",
    ],
)
def test_the_main_controls_are_right_nine_times_in_ten(name):
    right = sum(trial(name, seed)["right"] for seed in range(9))
    assert right == 9 or right + trial(name, 9)["right"] == 9


@pytest.mark.parametrize(
    "name", ["inputs dropped", "sigmoids and classes", "σ = 0", "no spike: σ = M"]
)
def test_the_other_controls(name):
    assert trial(name, 0)["right"]


@pytest.mark.parametrize("name", ["no spike: p = 1", "masks coupled by 0.5"])
def test_a_break_leaves_the_other_parts_standing(name):
    found, broken = trial(name, 0), CONTROLS[name][1]
    assert found["verdict"] == "rejected"
    assert {found[part] for part in {"spike", "slab", "independence"} - {broken}} == {"holds"}


@pytest.mark.parametrize("seed", [120, 122])  # where two rows of M come to share one unit
def test_units_that_are_alike_are_not_rejected(seed):
    control = CONTROLS["50 ReLUs of 1 input, seldom off"][0]
    found = control.check(seed)
    # The matching fills the valley, which more draws would not mend.
    assert found.parts == dict.fromkeys(found.parts, "holds") | {"spike": "inconclusive"}
    assert "hard to align" in found.reason
    assert found.summary["layers"][1]["drop_rate"] == pytest.approx(
        control.drop_rate, abs=STANDARD_ERRORS * np.sqrt(control.drop_rate / (50 * 1_600))
    )


def test_units_that_are_alike_and_coupled_are_rejected():
    assert trial("masks coupled by 0.5, 50 ReLUs", 0)["right"]


@pytest.mark.parametrize("hidden", [(20, 20), (12, 12, 12)])
def test_a_scale_that_layers_share_is_not_taken_for_dependence(hidden):
    assert replace(DEEP, hidden=hidden).check(1).verdict == "holds"


@pytest.mark.parametrize(("hidden", "seed"), [((20, 20), 10_019), ((12, 12, 12), 10_006)])
def test_a_deep_network_that_is_misaligned_is_not_rejected(hidden, seed):
    found = replace(DEEP, hidden=hidden).check(seed)
    assert found.verdict == "inconclusive"
    assert "hard to align" in found.reason


COUNTS = np.arange(60.0) % 5
LABELS = np.column_stack([COUNTS > 1, COUNTS % 2])
BLANK = np.column_stack([COUNTS, np.where(COUNTS, COUNTS**2, np.nan)])


@pytest.mark.parametrize(
    ("kind", "y", "width", "drop_rate", "verdict"),
    [
        ("heteroscedastic", COUNTS, 2, 0.3, "holds"),
        ("poisson", COUNTS, 1, 0.3, "holds"),
        ("poisson", COUNTS, 1, 0, "rejected"),
        ("bernoulli", LABELS, 2, 0.3, "holds"),
        ("student-t", COUNTS, 1, 0.3, "holds"),
        ("gaussian", BLANK, 2, 0.3, "holds"),
    ],
)
def test_any_likelihood_serves_even_where_it_overflows(kind, y, width, drop_rate, verdict, rng):
    weights = Control((4,), "relu", classes=width, drop_rate=drop_rate).weights(rng)
    model = pc.Model([4], likelihood={"kind": kind}, standardize=False)
    data = pc.Dataset(3_000 * rng.normal(size=(60, 3)), y)
    assert pc.check_mixture(model, data, scrambled(weights, "relu", rng)).verdict == verdict


def test_a_large_bias_does_not_hide_a_loose_slab(rng):
    control = replace(ONE, slab=0.5)
    weights = control.weights(rng)
    found = pc.check_mixture(*control.problem(rng), weights | {"b1": weights["b1"] + 5})
    assert "</b> &lt;" in replace(found, reason="<")._repr_html_()
    assert found.parts["slab"] == "rejected"


def test_the_whole_sees_what_the_parts_miss(rng):
    """Each unit has a spike, but a rate of its own."""
    control = replace(ONE, drop_rate=0, sigma=0)
    weights = control.weights(rng)
    weights["w1"] = weights["w1"] * (
        rng.uniform(size=(4, 400, 12, 1)) > np.tile([[0.02], [0.8]], (6, 1))
    )
    found = pc.check_mixture(*control.problem(rng), scrambled(weights, "tanh", rng))
    assert found.parts == dict.fromkeys(found.parts, "holds") | {"whole": "rejected"}


def test_sorting_the_priors_units_makes_neither_a_spike_nor_dependence(rng):
    model, data = Control((40,), "relu", inputs=1).problem(rng)
    network = Problem.pose(model, data).network
    found = pc.check_mixture(
        model, data, network.weights(NUMPY, rng.normal(size=(4, 200, network.size)))
    )
    assert found.verdict == "rejected"
    assert found.parts["spike"] != "holds"
    assert found.parts["independence"] != "rejected"


def test_dropouts_own_draws_hold_and_hmcs_do_not(line):
    model = pc.Model([6], activation="tanh")
    dropout = pc.fit(model, line, "dropout", drop_rate=0.2, max_steps=400)
    assert pc.check_mixture(model, line, dropout.weights()).verdict == "holds"
    found = pc.check_mixture(model, line, pc.fit(model, line, "hmc").weights())
    assert set(found.parts.values()) == {"rejected"}


@pytest.mark.parametrize("broken", [{}, {"drop_rate": 0}, {"slab": 0.5}])
def test_sticky_chains_decide_nothing(broken):
    found = replace(ONE, autocorrelation=0.99, **broken).check(0)
    assert {found.verdict, *found.parts.values()} == {"inconclusive"}
    assert "ESS" in found.reason


@pytest.mark.parametrize("repeats", [50, 400])
def test_repeated_draws_decide_nothing(repeats, rng):
    weights = {n: w[:, ::repeats].repeat(repeats, axis=1) for n, w in ONE.weights(rng).items()}
    assert pc.check_mixture(*ONE.problem(rng), weights).verdict == "inconclusive"


@pytest.mark.parametrize("draws", [0, 1, 19, 24])
def test_few_draws_never_pass(draws):
    assert replace(ONE, draws=draws).check(0).verdict == "inconclusive"


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "gelu"])
def test_scrambling_and_aligning_keep_every_function(activation, rng):
    control = replace(TWO, activation=activation, draws=20)
    problem, weights = Problem.pose(*control.problem(rng)), control.weights(rng)
    network, mixed = problem.network, scrambled(weights, activation, rng)
    layout, aligner = Layout.of(network, problem.likelihood.contrasts, 4, 20), Aligner(network, rng)
    draws = layout.layers(mixed)
    aligned = layout.weights(aligner.align(draws, aligner.pilot(draws)))
    f = network.apply(NUMPY, weights, problem.x).ravel()
    assert not np.allclose(mixed["w0"], weights["w0"])
    for other in (mixed, aligned):
        np.testing.assert_allclose(network.apply(NUMPY, other, problem.x).ravel(), f, atol=1e-9)


def test_the_fit_recovers_a_member_and_its_density(rng):
    true = Layer(rng.normal(size=(6, 3)), np.array([0.7] * 5 + [1]), np.array([0.2] * 5 + [0.1]), 5)
    w = true.sample(4_000, rng)
    fitted = fit_layer(w, 5)
    assert fitted.keep[0] == pytest.approx(0.7, abs=STANDARD_ERRORS * np.sqrt(0.21 / 20_000))
    np.testing.assert_allclose(fitted.sd, true.sd, rtol=STANDARD_ERRORS / np.sqrt(24_000))
    np.testing.assert_allclose(fitted.mean, true.mean, atol=STANDARD_ERRORS * 0.2 / np.sqrt(2_800))
    on, off = (norm(mean, true.sd[:, None]).pdf(w[:9]).prod(axis=2) for mean in (true.mean, 0))
    expected = np.log(true.keep * on + (1 - true.keep) * off).sum(axis=1)
    np.testing.assert_allclose(true.log_density(w[:9]), expected)


@pytest.mark.parametrize("count", [12, 200])
def test_the_gaussians_are_scipys_and_scikit_learns(count, rng):
    w = (rng.normal(size=(count + 5, 20)) @ rng.normal(size=(20, 20))) + 3
    mean, sd = w[5:].mean(axis=0), w[5:].std(axis=0)
    covariance = LedoitWolf().fit((w[5:] - mean) / sd).covariance_ * np.outer(sd, sd)
    expected = [multivariate_normal(mean, c).logpdf(w[:5]) for c in (np.diag(sd**2), covariance)]
    found = rivals.gaussian_log_densities(*(part.reshape(-1, 4, 5) for part in (w[5:], w[:5])))
    np.testing.assert_allclose(found.T, expected, rtol=1e-7)


def test_the_jackknife_allows_for_autocorrelation(rng):
    layout = Layout(Problem.pose(*SMALL.problem(rng)).network, np.eye(1), chains=4, block=200)
    chains = autoregressive(rng, (4, 1_000, 60), 0.8).reshape(2, 2_000, 60)
    errors = [intervals.of_means(layout, chains[..., [i]], lambda m: m).error for i in range(60)]
    # Nine draws are worth one. Each error has 19 degrees of freedom, and blocks make it 1% low.
    assert np.mean(errors) == pytest.approx(
        np.sqrt(9 / 4_000), rel=STANDARD_ERRORS / np.sqrt(2 * 19 * 60)
    )


def test_the_result_is_seeded_plain_and_the_same_for_any_container(line):
    model = pc.Model([3])
    weights = pc.fit(model, line, "dropout", drop_rate=0.3, max_steps=20, draws=400).weights()
    found = pc.check_mixture(model, line, weights)
    arrays = {name: values.to_numpy()[0] for name, values in weights.items()}
    for other in (arrays, weights.transpose("draw", "chain", ...)):
        assert pc.check_mixture(model, line, other).summary == found.summary
    assert json.loads(json.dumps(found.summary, allow_nan=False)) == found.summary
    assert found.measures.eval("low <= value <= high").all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: list(w.values()), "not a list"),
        (lambda w: {n: v for n, v in w.items() if n != "b1"}, "lack b1"),
        (lambda w: w | {"w2": w["w1"]}, "have w2"),
        (lambda w: w | {"w0": w["w0"].mT}, r"need \(chain, draw, 3, 4\)"),
        (lambda w: w | {"b0": w["b0"][:, :9]}, "differ in their chains and draws"),
        (lambda w: w | {"b0": w["b0"] * np.nan}, "not finite"),
        (lambda w: w | {"b0": w["b0"].astype(str)}, "not finite"),
    ],
)
def test_bad_weights_are_refused(change, message, rng):
    with pytest.raises(pc.InputError, match=message):
        pc.check_mixture(*SMALL.problem(rng), change(SMALL.weights(rng)))


def test_a_comparison_needs_the_certificate(line):
    options = {"hmc": {"chains": 3, "draws": 400}}
    result = pc.compare(pc.Model([3]), line, methods=["hmc"], options=options)
    test = result.summary["mixture_test"]
    assert (test["verdict"], set(test["parts"].values())) == ("inconclusive", {"inconclusive"})
    assert "not certified" in test["reason"]
    draws = result.posteriors["hmc"].weights()
    assert pc.check_mixture(pc.Model([3]), result.train, draws).verdict == "rejected"
