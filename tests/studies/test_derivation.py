"""The KL term, its approximation, and the conversions that follow from it."""

import itertools

import numpy as np
import pytest
import torch
from derivation import kl, sampled_kl
from internals import NUMPY, TORCH, redrawn
from scipy.integrate import quad
from scipy.special import entr, logit
from scipy.stats import norm
from support import STANDARD_ERRORS, one_weight

import ppl_compare as pc
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Units
from ppl_compare.model.likelihoods.registry import LIKELIHOODS


def divergence(size, sigma, keep, k, form="exact"):
    return kl(NUMPY, np.array(size**2.0), sigma, logit(np.array(keep)), k, form)


def gradient(size, sigma, keep, k, form):
    m = torch.tensor(size, requires_grad=True)
    kl(TORCH, m * m, torch.tensor(sigma), torch.tensor(keep).logit(), k, form).backward()
    return float(m.grad)


@pytest.mark.parametrize(
    ("size", "sigma", "keep"), [(1, 0.5, 0.5), (0.2, 0.3, 0.9), (2, 0.3, 0.99)]
)
def test_the_kl_of_one_weight_is_its_integral(size, sigma, keep):
    def term(w):
        q = keep * norm.pdf(w, size, sigma) + (1 - keep) * norm.pdf(w, 0, sigma)
        return -entr(q) - q * norm.logpdf(w)

    expected = quad(term, -6, 8, points=[0, size])[0]
    assert divergence(size, sigma, keep, 1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("k", [1, 3, 20])
def test_monte_carlo_in_all_dimensions_finds_the_kl_and_not_its_approximation(k, rng):
    value, error = sampled_kl(np.full(k, 0.6 / np.sqrt(k)), 0.4, 0.7, 100_000, rng)
    assert abs(value - divergence(0.6, 0.4, 0.7, k)) < STANDARD_ERRORS * error < 0.05
    assert abs(value - divergence(0.6, 0.4, 0.7, k, "large-k")) > STANDARD_ERRORS * error


def test_the_approximation_errs_by_at_most_the_masks_entropy_and_only_where_components_overlap():
    def error(size, k):
        return divergence(size, 0.1, 0.8, k) - divergence(size, 0.1, 0.8, k, "large-k")

    assert error(0, 1) == pytest.approx(entr([0.8, 0.2]).sum())
    assert error(0.2, 1) == pytest.approx(error(0.2, 1_000))
    errors = [error(0.1 * np.sqrt(k), k) for k in (1, 4, 16, 64, 256)]
    assert (np.diff(errors) < 0).all()
    assert errors[0] > 0.4
    assert abs(errors[-1]) < 1e-9


def test_its_gradient_is_dropouts_weight_decay():
    assert gradient(0.7, 0.3, 0.8, 1, "large-k") == pytest.approx(0.8 * 0.7)
    assert gradient(0.7, 0.01, 0.8, 1, "exact") == pytest.approx(0.8 * 0.7)
    assert gradient(0.7, 0.3, 0.8, 1, "exact") < 0.7 * 0.8 * 0.7


@pytest.mark.parametrize("form", ["exact", "large-k"])
def test_it_diverges_as_sigma_vanishes(form):
    values = [divergence(1, sigma, 0.9, 5, form) for sigma in (1e-3, 1e-6, 1e-9)]
    np.testing.assert_allclose(np.diff(values), 5 * np.log(1_000), atol=1e-4)


def test_training_finds_the_best_mean_under_each_form():
    options = {"drop_rate": 0.5, "drop_inputs": True, "sigma": 0.7, "draws": 100_000}
    means, found = np.linspace(0, 2, 2_001), []
    for form in ("large-k", "exact"):
        best = means[np.argmin(0.25 * (2 - means) ** 2 + divergence(means, 0.7, 0.5, 1, form))]
        found.append(2 * pc.fit(*one_weight(1), "mixture", kl=form, **options).draws["w0"].mean())
        assert found[-1] == pytest.approx(best, abs=0.02)
    assert found[1] > found[0] + 0.2


def test_weight_averaging_is_the_mean_of_a_linear_networks_draws():
    dropout = pc.fit(*one_weight(20), "dropout", drop_rate=0.2, drop_inputs=True)
    assert dropout.weight_average().functions([1.0]).item() == pytest.approx(0.8 * 1.905, abs=0.005)


def test_new_masks_keep_the_fit_and_its_rate():
    dropout = pc.fit(*one_weight(20), "dropout", drop_rate=0.2, drop_inputs=True, draws=1_000)
    old, new = (fit.weights()["w0"].to_numpy().ravel() for fit in (dropout, redrawn(dropout, 1)))
    np.testing.assert_array_equal(np.sort(new), np.sort(old))
    assert (new != old).mean() == pytest.approx(2 * 0.2 * 0.8, abs=0.05)


def test_the_papers_formula():
    """λ = p l² / (2 N τ), and torch's weight_decay is 2λ."""
    known = {"length_scale": 0.01, "precision": 25, "drop_rate": 0.2, "rows": 400}
    recipe = pc.Recipe(**known, masks="plain", loss="half-mse")
    assert recipe.weight_decay == pytest.approx(2 * 0.8 * 0.01**2 / (2 * 400 * 25))


CONVENTIONS = [
    {"masks": masks, "loss": loss, "reduction": reduction, "batch_size": 4, "outputs": 2}
    for masks, loss, reduction in itertools.product(
        ("inverted", "plain"), ("mse", "half-mse", "cross-entropy"), ("mean", "sum")
    )
]


def recipe_for(conventions):
    noise = {} if conventions["loss"] == "cross-entropy" else {"precision": 3.0}
    return pc.Recipe(weight_decay=0.05, drop_rate=0.3, rows=20, **noise, **conventions)


@pytest.mark.parametrize("conventions", CONVENTIONS)
def test_any_one_value_follows_from_the_others(conventions):
    whole = vars(recipe_for(conventions))
    for name in ("weight_decay", "precision", "drop_rate", "rows"):
        if whole[name] is not None:
            assert getattr(pc.Recipe(**whole | {name: None}), name) == pytest.approx(whole[name])


@pytest.mark.parametrize("conventions", CONVENTIONS)
def test_torchs_own_loss_is_the_objective_of_the_implied_model(conventions, rng):
    """Up to a factor and a constant, whatever the weights and masks."""
    recipe, classes = recipe_for(conventions), conventions["loss"] == "cross-entropy"
    model = recipe.model(pc.Model([5]), inputs=3)
    kind = LIKELIHOODS["categorical" if classes else "gaussian"]
    bound = BoundModel.of(model, kind, 3, Units((0.0, 0.0), (1.0, 1.0)))
    network, x = bound.network, rng.normal(size=(4, 3))
    y = np.eye(2)[[0, 1, 1, 0]] if classes else rng.normal(size=(4, 2))
    loss = torch.nn.functional.cross_entropy if classes else torch.nn.functional.mse_loss
    pairs = []
    for u in rng.normal(size=(5, network.size)):
        weights, mask = network.weights(NUMPY, u), rng.uniform(size=(5, 4)) < 0.7
        f = bound.f(NUMPY, weights, x, [None, mask.T])
        fit = 20 / 4 * bound.likelihood.log_prob(NUMPY, f, y, {}).sum()
        ours = 0.5 * (u @ u - 0.3 * (u[network.parameters["w1"].span] ** 2).sum()) - fit
        weights["w1"] *= 0.7 if recipe.masks == "inverted" else 1
        theirs = float(loss(torch.tensor(f), torch.tensor(y), reduction=recipe.reduction))
        theirs *= 0.5 if recipe.loss == "half-mse" else 1
        pairs.append((ours, theirs + 0.025 * sum((w**2).sum() for w in weights.values())))
    slopes = np.divide(*np.diff(pairs, axis=0).T)
    np.testing.assert_allclose(slopes, slopes[0])


def test_a_recipe_and_its_model_reach_the_same_closed_form():
    """E (2 − z θ / p)² + ½ weight_decay θ² is least at θ = 4 / (2 / p + weight_decay)."""
    recipe = pc.Recipe(weight_decay=0.5, precision=2, drop_rate=0.2, rows=20)
    model = recipe.model(pc.Model([], bias=False), inputs=1, drop_inputs=True)
    fitted = pc.fit(model, one_weight(20)[1], "dropout", drop_rate=0.2, drop_inputs=True)
    assert fitted.weights()["w0"].max().item() == pytest.approx(
        4 / (2 / 0.8 + 0.5) / 0.8, abs=0.005
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length_scale": 1}, "all but one"),
        ({"rows": None}, "all but one"),
        ({"weight_decay": 0}, "weight_decay must be a positive"),
        ({"drop_rate": 1}, "drop_rate must be"),
        ({"drop_rate": None, "length_scale": 10}, "No drop rate fits"),
        ({"masks": "torch"}, "inverted, plain"),
        ({"reduction": "sum"}, "batch_size"),
        ({"loss": "cross-entropy"}, "no precision"),
    ],
)
def test_a_bad_recipe_is_refused(change, message):
    with pytest.raises(pc.InputError, match=message):
        pc.Recipe(**{"weight_decay": 1e-4, "precision": 1, "drop_rate": 0.1, "rows": 100} | change)
