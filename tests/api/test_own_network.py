"""Convolutions in the one model, and a user's torch network."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit, log_expit, softmax
from sklearn.datasets import load_digits
from support import STANDARD_ERRORS, exact_linear, linear, matches, posterior_of
from torch import nn
from torch.nn.utils import prune

import ppl_compare as pc
from ppl_compare.adapters.external import as_posterior
from ppl_compare.data.problem import Problem
from ppl_compare.model.importing.module import read_module
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.likelihoods.registry import read_spec
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.torch_namespace import TORCH

S, L, C = nn.Sequential, nn.Linear, nn.Conv2d
with torch.random.fork_rng():
    torch.manual_seed(0)
    shared = nn.Tanh()
    NETS = {
        "dense": S(nn.Flatten(), L(98, 6), shared, nn.Dropout(0.3), S(L(6, 5), shared), L(5, 3)),
        "dropout before ReLU": S(
            nn.Flatten(), nn.Dropout(0.1), L(98, 6), nn.Dropout(), nn.ReLU(), L(6, 3)
        ),
        "LeNet": S(
            *(C(2, 4, 2), nn.MaxPool2d(2), C(4, 3, 2), nn.MaxPool2d(2), nn.Flatten()),
            *(L(3, 8), nn.ReLU(), nn.Dropout(), L(8, 3)),
        ),
        "padded": S(
            *(C(2, 3, 3, padding="same", bias=False), nn.GELU(), nn.MaxPool2d(2)),
            *(C(3, 2, 2, 2, 2, bias=False), nn.GELU(), nn.AvgPool2d(2), nn.Dropout(0.2)),
            *(nn.Flatten(), nn.Identity(), L(2, 3, bias=False)),
        ),
        "pooled first": S(C(2, 2, 3), nn.MaxPool2d(2), nn.Sigmoid(), nn.Flatten(), L(8, 3)),
    }


@pytest.fixture
def images(rng):
    return rng.normal(size=(9, 2, 7, 7)).astype(np.float32)


@pytest.mark.parametrize("name", NETS)
def test_an_imported_network_has_equal_outputs_in_every_library(name, images):
    net = copy.deepcopy(NETS[name]).eval()
    imported, _ = read_module(net, None, None, read_spec(None))
    model = pc.Model(**imported.settings, standardize=False)
    problem, weights = Problem.pose(model, pc.Dataset(images, np.zeros((9, 3)))), imported.weights
    assert model.network is None
    for index, rate in enumerate(imported.rates):
        weights[f"w{index}"] *= 1 - rate
    for xp in (NUMPY, TORCH, JAX):
        stacked = {name: xp.asarray(np.stack([0 * w, w])) for name, w in weights.items()}
        found = problem.network.apply(xp, stacked, xp.asarray(problem.x))[1]
        np.testing.assert_allclose(found, net(torch.tensor(images)).detach(), atol=1e-5)


@pytest.mark.parametrize("name", list(NETS)[:4])
def test_its_draws_are_torchs_in_either_mode(name, images):
    net, data = copy.deepcopy(NETS[name]), pc.Dataset(images, np.arange(9) % 3)
    like = posterior_of(pc.Model.from_torch(net), data, {"w0": np.zeros((1, 1))})
    first, second = (
        as_posterior(net.train(on), "x", like, data, lambda: data.x) for on in (False, True)
    )
    assert first.weights().equals(second.weights())
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        theirs = net(torch.tensor(images[:1]).expand(100_000, -1, -1, -1)).numpy()
    ours = first.functions(images[:1]).to_numpy()[:, :, 0]
    assert matches(ours, theirs.mean(axis=0), theirs.std(axis=0))
    assert not matches(ours, theirs.mean(axis=0), 1.2 * theirs.std(axis=0))


class Custom(nn.Linear):
    pass


def with_another_forward(layer):
    layer.forward = lambda x: nn.functional.dropout(L.forward(layer, x))
    return layer


@pytest.mark.parametrize(
    "net",
    [
        S(L(2, 3), nn.BatchNorm1d(3), L(3, 1)),
        S(S(L(2, 3), nn.LeakyReLU()), L(3, 1)),
        S(Custom(2, 1)),
        nn.LSTM(2, 1),
        S(),
        S(with_another_forward(L(2, 1))),
        S(prune.identity(L(2, 1), "weight")),
        S(C(1, 2, 2), nn.Flatten(), L(3, 1)),  # no image fits
        S(C(1, 2, 2), nn.MaxPool2d(3, 2), nn.Flatten(), L(2, 1)),  # a graph is for one size
    ],
)
def test_any_other_network_needs_an_example(net):
    with pytest.raises(pc.InputError, match="give example="):
        pc.Model.from_torch(net)


@pytest.mark.parametrize(
    "layers",
    [
        (L(4, 3), nn.Dropout(), nn.Tanh(), L(3, 1)),
        (C(1, 2, (1, 2)), nn.Flatten(), L(4, 1)),
        (C(1, 2, 1), nn.AvgPool2d(2), nn.ReLU(), nn.Flatten(), L(2, 1)),
        (C(1, 2, 1), nn.Dropout(), nn.MaxPool2d(2), nn.Flatten(), L(2, 1)),
    ],
)
def test_stock_layers_in_another_order_are_a_graph(layers):
    imported, _ = read_module(S(*layers), None, (1, 2, 2), read_spec(None))
    assert imported.settings["network"]["kind"] == "graph"


def test_a_regression_keeps_its_final_sigmoid(line):
    net = S(L(2, 1), nn.Sigmoid())
    problem = Problem.pose(pc.Model.from_torch(net, likelihood="gaussian"), line)
    weights = {"0.weight": np.array([[2.0, -1]]), "0.bias": np.array([0.5])}
    found = problem.network.apply(NUMPY, weights, line.x)[:, 0]
    np.testing.assert_allclose(found, expit(line.x @ [2, -1] + 0.5))


def test_frozen_parameters_are_fixed(line):
    net = S(L(2, 3).requires_grad_(False), nn.ReLU(), L(3, 1))
    network = Problem.pose(pc.Model.from_torch(net), line).network
    assert [*network.parameters] == ["2.weight", "2.bias"]
    found = network.apply(NUMPY, {"2.weight": np.ones((1, 3)), "2.bias": np.zeros(1)}, line.x)
    features = net[:2](torch.tensor(line.x).float())
    np.testing.assert_allclose(found[:, 0], features.sum(1), atol=1e-5)


def test_outputs_that_are_all_zero_are_not_taken_for_probabilities():
    net = L(2, 1, bias=False)
    nn.init.zeros_(net.weight)
    assert pc.Model.from_torch(net).likelihood.kind is None


def test_one_sigmoid_output_is_the_second_of_two_classes(line):
    net, data = S(L(2, 3), nn.ReLU(), L(3, 1), nn.Sigmoid()), pc.Dataset(line.x, line.y > 0)
    like = pc.fit(pc.Model.from_torch(net), data, "gp")
    found = as_posterior(net, "x", like, data, lambda: data.x).predict(line.x)["p_True"]
    np.testing.assert_allclose(found, net(torch.tensor(line.x).float()).detach()[:, 0], rtol=1e-5)


def test_a_single_logit_takes_the_prior_once():
    x = np.outer([1, -1], [0.2, 0.5, 1, 1.5, 2]).ravel()
    model = pc.Model.from_torch(S(L(1, 1, bias=False)), prior={"weight_sd": 1})
    w = np.linspace(-6, 12, 4_000)

    def moments(variance):
        chance = softmax(log_expit(np.outer(w, np.abs(x))).sum(axis=1) - w**2 / (2 * variance))
        return chance @ w, np.sqrt(chance @ w**2 - (chance @ w) ** 2)

    assert moments(1) == pytest.approx((1.55, 0.67), abs=0.005)
    posterior = pc.fit(model, pc.Dataset(x, x > 0), "hmc")
    weight = posterior.weights()["w0"][..., 0]
    np.testing.assert_allclose(np.diff(posterior.functions([1.0]))[..., 0], weight, rtol=1e-6)
    assert matches(weight, *moments(1))
    assert not matches(weight, *moments(2))
    # Laplace's approximation is centred on the mode.
    mode = brentq(lambda w: np.abs(x) @ expit(-w * np.abs(x)) - w, 0, 9)
    process = pc.fit(model, pc.Dataset(x, x > 0), "gp").functions([1.0])
    assert np.diff(process).mean() == pytest.approx(mode, abs=4.5 * 0.67 / np.sqrt(4_000))


def test_one_output_is_a_single_logit_only_for_two_classes(line):
    model = pc.Model.from_torch(S(L(2, 1)))
    assert Problem.pose(model, line).bound.spec == pc.Model([], standardize=False)
    with pytest.raises(pc.InputError, match="single logit, but the target has 3 classes"):
        Problem.pose(model, pc.Dataset(line.x, np.arange(40) % 3))


def test_one_hot_targets_are_not_silently_regressed_on(line):
    y = np.eye(3)[np.arange(40) % 3]
    with pytest.raises(pc.InputError, match="only 0 and 1"):
        Problem.pose(pc.Model(), pc.Dataset(line.x, y))
    assert Problem.pose(pc.Model(), pc.Dataset(line.x, y, task="regression")).network.outputs == 3


def test_a_network_is_scored_only_on_rows_that_it_cannot_have_seen(line, tmp_path):
    net, quick = (
        S(nn.Dropout(0.1), L(2, 1)),
        {"methods": ["hmc"], "options": {"hmc": {"draws": 20}}},
    )
    model = pc.Model.from_torch(net)
    split = pc.compare(model, line, **quick)
    judged = split.judge(net)
    entry = judged.summary["methods"]["yours"]
    assert (entry["rmse"], entry["log_likelihood"], "coverage" in entry) == (None, None, False)
    assert "trained_on=result.train" in entry["predictive_reason"]
    assert judged.save(tmp_path).exists()
    with pytest.raises(pc.InputError, match="40 rows that are not the result's"):
        split.judge(net, trained_on=line)
    given = pc.compare(model, split.train, test=split.test, **quick)
    scored = (split.judge(net, trained_on=split.train), given.judge(net))
    first, second = (each.summary["methods"]["yours"]["rmse"] for each in scored)
    assert first == second > 0


def test_a_recipe_holds_for_its_own_number_of_rows(line):
    def model(rows):
        recipe = pc.Recipe(weight_decay=0.01, drop_rate=0.1, rows=rows, precision=1)
        return pc.Model.from_torch(S(nn.Dropout(0.1), L(2, 1)), recipe=recipe)

    with pytest.raises(pc.InputError, match="400 training rows, but there are 40"):
        pc.fit(model(400), line, "gp")
    with pytest.raises(pc.InputError, match=r"there are 36.*test_fraction=0"):
        pc.compare(model(40), line, methods=["gp"])
    assert pc.fit(model(40), line, "gp").converged


def test_how_a_category_was_encoded_for_a_network_is_not_guessed(line):
    data = pc.Dataset(line.inputs.assign(site=["a", "b"] * 20), line.y)
    like = pc.fit(pc.Model([]), data, "gp")
    with pytest.raises(pc.InputError, match="'site' holds categories"):
        as_posterior(S(L(4, 1)), "x", like, data, None)


def test_weight_decay_implies_a_prior_for_each_layer():
    recipe = pc.Recipe(weight_decay=0.01, drop_rate=0.5, rows=400, loss="cross-entropy")
    model = pc.Model.from_torch(NETS["LeNet"], recipe=recipe)
    # A weight's variance is 1 / (p N weight_decay).
    np.testing.assert_allclose(np.square(model.prior.weight_sd), np.array([8, 16, 3, 8 / 0.5]) / 4)
    assert (model.prior.bias_sd, model.likelihood.kind) == (pytest.approx(0.5), "categorical")


def test_a_trained_network_is_judged_as_it_is(rng):
    """Many equal weights at a high rate make a Gaussian, and its scale can be set to match."""
    x = rng.normal(size=(60, 40))
    data = pc.Dataset(x, x.sum(axis=1) / 6 + rng.normal(size=60))
    result = pc.compare(linear(40), data, methods=["hmc"])
    mean = exact_linear(result.train.x, result.train.y)[0]
    net = S(nn.Dropout(0.2), L(40, 1, bias=False)).eval()
    net[1].weight.data = torch.tensor(mean.T)
    entry = result.judge(net).summary["methods"]["yours"]
    expected = np.sqrt(0.2 / 0.8 * result.probes["test"] ** 2 @ mean**2)[:, 0]
    reference = result.posteriors["hmc"].functions(result.probes["test"]).std(("chain", "draw"))
    assert entry["sd_ratio"]["test"] == pytest.approx(
        np.median(expected / reference[:, 0]), rel=0.05
    )
    assert (entry["verdict"], net.training) == ("unfaithful", False)
    with pytest.raises(pc.InputError, match="columns that it was trained on"):
        result.judge(S(L(39, 1)))


def test_hmc_and_vi_agree_with_quadrature_through_a_convolution(rng):
    """One filter of one pixel and one weight: f = w × the mean of tanh(c x)."""
    conv = [{"channels": 1, "kernel": 1, "pool": 2, "pooling": "average"}]
    model, x = linear(1, activation="tanh", conv=conv), rng.normal(size=(12, 2, 2))
    y = 2 * np.tanh(x).mean(axis=(1, 2)) + rng.normal(size=12)
    c, w = (each.ravel() for each in np.meshgrid(*[np.linspace(-5, 5, 201)] * 2))
    f = w[:, None] * np.tanh(c[:, None, None, None] * x).mean(axis=(2, 3))
    joint = -0.5 * (c**2 + w**2 + ((f - y) ** 2).sum(axis=1))
    chance = np.exp(joint) / np.exp(joint).sum()
    mean, sd = chance @ f, np.sqrt(chance @ f**2 - (chance @ f) ** 2)
    draws = pc.fit(model, pc.Dataset(x, y), "hmc").functions(x).to_numpy()[..., 0]
    assert matches(draws, mean, sd)
    assert not matches(draws, mean, 1.25 * sd)
    evidence = np.log(np.exp(joint).sum() * 0.05**2) - 7 * np.log(2 * np.pi)
    elbo = pc.fit(model, pc.Dataset(x, y), "meanfield").record.settings["elbo"]
    assert evidence - 1.5 < elbo < evidence + STANDARD_ERRORS * 0.1


def test_a_small_convolutional_network_runs_to_a_report(tmp_path):
    digits = load_digits(n_class=3)
    model = pc.Model([5], conv=[{"channels": 2, "kernel": 3, "pool": 3}])
    short = {"max_steps": 200, "restarts": 1, "draws": 100}
    options = {
        "dropout": {"drop_rate": [0, 0, 0.1], **short},
        "meanfield": short,
        "hmc": {"draws": 20},
    }
    data = pc.Dataset(digits.data[:90], digits.target[:90])
    pc.compare(model, data, test_fraction=0.33, options=options).save(tmp_path)
    result = pc.load(tmp_path)
    assert all(entry["accuracy"] > 0.8 for entry in result.summary["methods"].values())
    assert result.posteriors["hmc"].weights()["conv0"].shape[2:] == (9, 2)


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"conv": [{"channels": 2, "size": 3}]}, (4, 4), "use one of: channels, kernel"),
        ({"conv": [{"channels": 2}]}, (4, 4), "kernel must be"),
        ({"conv": [{"channels": 2, "kernel": 5}]}, (4, 4), "too small"),
        ({"conv": [{"channels": 2, "kernel": 2}]}, (15,), "image = "),
        ({"image": [1, 4, 4]}, (4, 4), "needs a conv"),
    ],
)
def test_a_bad_convolution_is_refused(settings, shape, message, rng):
    with pytest.raises(pc.InputError, match=message):
        Problem.pose(pc.Model(**settings), pc.Dataset(rng.normal(size=(5, *shape)), np.arange(5.0)))
