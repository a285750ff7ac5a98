"""The model is written once: every back end computes the same network and the same density."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpyro.infer.util import log_density
from pyro import poutine
from scipy import signal, special, stats
from support import VARIANTS, random_problem

import ppl_compare as pc
from ppl_compare.methods.sampling.transition import numpyro_model
from ppl_compare.methods.training.elbo import pyro_model
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spec import named_models
from ppl_compare.model.torch_namespace import TORCH

ACTIVATIONS = {
    "relu": lambda a: a * (a > 0),
    "tanh": np.tanh,
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "gelu": lambda a: a * stats.norm.cdf(a),
}


def convolved_by_hand(model, weights, image):
    for layer, conv in enumerate(model.conv):
        image = np.pad(image, [(0, 0), *[(conv.padding, conv.padding)] * 2])
        filters = weights[f"conv{layer}"].T.reshape(-1, len(image), conv.kernel, conv.kernel)
        sums = np.concatenate([signal.correlate(image, each, "valid") for each in filters])
        image = (
            sums[:, :: conv.stride, :: conv.stride] + weights[f"conv_bias{layer}"][:, None, None]
        )
        image = ACTIVATIONS[model.activation](image) if conv.activate else image
        squares = sliding_window_view(image, (conv.pool,) * 2, (1, 2))[
            :, :: conv.pool, :: conv.pool
        ]
        image = squares.max((3, 4)) if conv.pooling == "max" else squares.mean((3, 4))
    return image.ravel()


def by_hand(bound, weights, x):
    network = bound.network
    if network.image:
        x = np.array([convolved_by_hand(network, weights, row.reshape(network.image)) for row in x])
    for layer in range(network.depth):
        x = ACTIVATIONS[network.activation](x) if layer else x
        x = x @ weights[f"w{layer}"] + weights.get(f"b{layer}", 0)
    return np.hstack([-x / 2, x / 2]) if bound.spec.single_logit else x


@pytest.mark.parametrize("variant", VARIANTS)
def test_same_outputs_in_numpy_torch_and_jax(variant, rng):
    problem = random_problem(rng, *VARIANTS[variant])
    network = problem.network
    u = rng.normal(size=(2, 3, network.size)).astype(np.float32)
    expected = by_hand(problem.bound, network.weights(NUMPY, u[1, 2]), problem.x)
    for xp in (NUMPY, TORCH, JAX):
        f = problem.bound.f(xp, network.weights(xp, xp.asarray(u)), xp.asarray(problem.x))
        assert tuple(f.shape) == (2, 3, problem.rows, problem.likelihood.outputs)
        np.testing.assert_allclose(np.asarray(f)[1, 2], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_same_log_joint_in_pyro_numpyro_and_scipy(variant, rng):
    problem = random_problem(rng, *VARIANTS[variant])
    network, x, y = problem.network, problem.x, problem.y
    u = rng.normal(size=network.size).astype(np.float32)
    noise = rng.uniform(0.5, 2, problem.likelihood.size).astype(np.float32)

    f = by_hand(problem.bound, network.weights(NUMPY, u), x)
    expected = stats.norm.logpdf(u).sum()
    expected += stats.halfnorm.logpdf(
        noise, scale=problem.bound.spec.likelihood.noise_prior_sd
    ).sum()
    if problem.likelihood.takes_labels:
        expected += np.log(special.softmax(f, axis=1)[y == 1]).sum()
    else:
        expected += stats.norm.logpdf(y, f, problem.likelihood.fixed_noise or noise).sum()

    in_numpyro, _ = log_density(
        numpyro_model, (problem.bound, x, y), {}, {"u": u, "noise_sd": noise}
    )
    z = {"z": torch.tensor(np.concatenate([u, np.log(noise)]))}
    trace = poutine.trace(poutine.condition(pyro_model, z)).get_trace(
        problem.bound, torch.tensor(x), torch.tensor(y)
    )
    # Pyro's density is of the log noise.
    in_pyro = trace.log_prob_sum() - float(np.log(noise).sum())
    assert float(in_numpyro) == pytest.approx(expected, rel=1e-5)
    assert float(in_pyro) == pytest.approx(expected, rel=1e-5)


def test_the_table_gives_the_stated_prior(rng):
    model = pc.Model([8], prior={"weight_sd": [2, 3], "bias_sd": 0.5})
    network = random_problem(rng, model, inputs=4).network
    weights = network.weights(NUMPY, np.ones(network.size))
    stated = {"w0": 2 / np.sqrt(4), "b0": 0.5, "w1": 3 / np.sqrt(8), "b1": 0.5}
    assert {name: np.unique(value).item() for name, value in weights.items()} == pytest.approx(
        stated
    )
    assert network.size == 4 * 8 + 8 + 8 + 1


def test_a_learned_scale_is_log_normal_and_multiplies_its_layer(rng):
    network = random_problem(rng, pc.Model([9], prior={"weight_sd": "learned"}), inputs=4).network
    weights = network.weights(NUMPY, np.r_[0.3, -1.0, np.ones(network.size - 2)])
    assert (weights["weight_sd0"], weights["weight_sd1"]) == pytest.approx(np.exp([0.3, -1.0]))
    assert (weights["w0"][0, 0], weights["w1"][0, 0]) == pytest.approx(np.exp([0.3, -1.0]) / [2, 3])


def test_named_models_load_and_survive_a_round_trip():
    assert pc.Model.load("mlp-50") == pc.Model()
    assert len(named_models()) >= 5
    for name in named_models():
        assert pc.Model(**pc.Model.load(name).to_dict()) == pc.Model.load(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hiden = [5]", "Unknown model key 'hiden'; use one of: hidden, activation"),
        ("hidden = 5", "list of widths"),
        (f"hidden = {[1] * 101}", "101 hidden layers, above the limit"),
        ("hidden = [0]", "at least 1"),
        ("hidden = [2.5]", "whole number"),
        ("activation = 'elu'", "relu, tanh, sigmoid, gelu"),
        ("bias = 'no'", "true or false"),
        ("prior = 3", "must be a table"),
        ("[prior]\nsd = 1", "weight_sd, bias_sd"),
        ("[prior]\nweight_sd = -1", "positive number"),
        ("[prior]\nweight_sd = 'learn'", '"learned"'),
        ("[prior]\nweight_sd = [1, 2, 3]", "2 weight layers"),
        ("[prior]\nbias_sd = nan", "positive number"),
        ("[likelihood]\nkind = 'weibull'", "gaussian, heteroscedastic"),
        ("[likelihood]\nkind = 'categorical'\nnoise_sd = 1", "no noise"),
        ("hidden = [", "cannot be read as TOML"),
    ],
)
def test_a_bad_model_file_is_refused_with_the_fix(text, message, tmp_path):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(pc.InputError, match=r"model\.toml") as refusal:
        pc.Model.load(tmp_path / "model.toml")
    assert message in str(refusal.value)
