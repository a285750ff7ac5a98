"""What a trained network's outputs mean is proved on the labelled rows, or asked."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import distributions as dist
from trained import TEST, Module, X, audited, fitted, loop, mlp, noisy

import ppl_compare as pc

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
both_ways = pytest.mark.parametrize("with_train", [True, False], ids=["graph", "batches"])
Y = noisy(2 * X[:, 0], 0.3)
CLASSES = torch.bucketize(noisy(X[:, 0], 0.1), torch.tensor([-0.5, 0.5]))
COUNTS = torch.tensor(np.random.default_rng(0).poisson(np.exp(1 + X[:, 0].numpy()))).float()


def ending_in(last, outputs, rate=0.02):
    return Module(lambda m, x: last(m.body(x)), body=mlp(2, outputs, rate))


def squared(out, y):
    return F.mse_loss(out.reshape(y.shape), y)


def score(result, name):
    return result.summary["methods"]["network"][name]


def rmse(mean, y):
    return pytest.approx(float(np.sqrt(np.square(mean - np.asarray(y[TEST])).mean())), rel=0.05)


def answered(net, y, question, with_train=True, **options):
    """It asks, and the line that it offers is then given back to it."""
    with pytest.raises(pc.InputError, match=question) as asked:
        audited(net, y, with_train, **options)
    offered = re.search(r"output=(lambda out: .*?)\.( [A-Z]|$)", str(asked.value))[1]
    return audited(net, y, with_train, output=eval(offered), **options)


@both_ways
def test_a_mean_and_a_variance_for_each_target_in_turn(with_train):
    y = noisy(torch.stack([2 * X[:, 0], X[:, 1] - X[:, 0]], 1), 0.3)
    net = ending_in(lambda h: torch.stack([h[:, :2], F.softplus(h[:, 2:])], -1), 4)
    fitted(net, lambda out, y: F.gaussian_nll_loss(out[..., 0], y, out[..., 1]), y, steps=300)
    result, own = audited(net, y, with_train), loop(net.train())
    assert score(result, "rmse") == rmse(own[..., 0].mean(axis=0), y)
    noise = result.lead.noise(result.test.x).mean()
    assert noise == pytest.approx(np.sqrt(own[..., 1]).mean(), rel=0.03)


@pytest.mark.parametrize(
    ("meaning", "last", "variance"),
    [
        ("variance", F.softplus, lambda s: s),
        ("sd", F.softplus, torch.square),
        ("precision", torch.exp, torch.reciprocal),
        ("log-variance", torch.clone, torch.exp),
        ("log-precision", torch.clone, lambda s: (-s).exp()),
        ("sd before its softplus", torch.clone, lambda s: F.softplus(s) ** 2),
    ],
)
def test_a_scale_is_what_it_was_trained_as(meaning, last, variance):
    y = noisy(X[:, 0], (1.2 * X[:, 1].tanh() - 0.5).exp())
    net = ending_in(lambda h: (h[:, 0], last(h[:, 1])), 2)
    fitted(net, lambda out, y: F.gaussian_nll_loss(out[0], y, variance(out[1])), y)
    result, own = audited(net, y), loop(lambda x: variance(net.train()(x)[1]).sqrt())
    assert result.summary["audit"]["reading"]["outputs"]["scale"] == meaning
    assert result.lead.noise(result.test.x).mean() == pytest.approx(own.mean(), rel=0.03)
    if last is torch.clone and meaning != "log-precision":
        with pytest.raises(pc.InputError, match="no second output that could be a sd"):
            audited(net, y, likelihood={"kind": "heteroscedastic", "scale": "sd"})


@both_ways
def test_two_quantiles_are_asked_about(with_train):
    levels = torch.tensor([0.025, 0.975])

    def pinball(out, y):
        return torch.maximum(levels * (errors := y[:, None] - out), (levels - 1) * errors).mean()

    net = fitted(mlp(2, 2, 0.01), pinball, Y, steps=300)
    result = answered(net, Y, "as quantiles do", with_train)
    assert score(result, "rmse") == rmse(loop(net.train()).mean(axis=(0, 2)), Y)
    assert score(result, "coverage") > 0.85


@both_ways
@pytest.mark.parametrize("kind", ["ordered", "names", "one logit", "one probability"])
def test_classes_are_matched_to_outputs_by_the_rows(kind, with_train):
    if kind.startswith("one"):
        codes, names = (CLASSES > 0).long(), np.array(["well", "ill"])
        net = fitted(
            mlp(2, 1), lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y), 1.0 * codes
        )
        own = (loop(net).mean(axis=0)[:, 0] > 0) == codes[TEST].numpy()
        net = net.append(torch.nn.Sigmoid()) if kind == "one probability" else net
    else:
        codes, names = CLASSES, np.array(["low", "medium", "high"])
        net = fitted(mlp(2, 3), F.cross_entropy, codes)
        own = loop(net).mean(axis=0).argmax(axis=1) == codes[TEST].numpy()
    if kind == "ordered":
        y = pd.Series(pd.Categorical.from_codes(codes, names, ordered=True))
        train, test = (pc.Dataset(X[at].numpy(), y[at]) for at in (slice(200), TEST))
        result = pc.audit(net, train if with_train else None, test=test, budget=1e-6, draws=200)
    else:
        result = audited(net, names[codes], with_train)
    assert score(result, "accuracy") == pytest.approx(own.mean(), abs=0.02)
    assert "in the order" in result.summary["audit"]["reading"]["reason"]


def test_a_logit_that_happens_to_follow_the_labels_is_still_a_logit():
    y = 2 * (X[:, 0] > 0).long()
    net = Module(lambda m, x: m.a(x.sign()), a=torch.nn.Linear(2, 4))
    net.a.weight.data = torch.tensor([[-1.0, 0], [0, 0], [1, 0], [0, 0]])
    net.a.bias.data = torch.tensor([1.0, -3, 1, -3])
    assert score(audited(net, y, False), "accuracy") == 1


def test_targets_in_another_order_are_matched_too():
    y = noisy(X * torch.tensor([1.0, 3.0]), 0.3)
    net = fitted(mlp(2, 2), squared, y)
    assert score(audited(net, y.flip(1)), "rmse") == rmse(loop(net.train()).mean(axis=0), y)


@both_ways
def test_standardised_outputs_are_asked_about(with_train):
    net = fitted(mlp(2, 1), squared, Y / 2)
    result = answered(net, y := 200 + 15 * Y, "not in the targets' units", with_train)
    assert score(result, "rmse") == rmse(200 + 30 * loop(net.train()).mean(axis=0)[:, 0], y)


def test_a_log_rate_is_asked_about_and_a_rate_is_taken_for_one():
    net = fitted(mlp(2, 1), lambda out, y: F.poisson_nll_loss(out[:, 0], y), COUNTS)
    own = rmse(np.exp(loop(net.train())).mean(axis=0)[:, 0], COUNTS)
    assert score(answered(net, COUNTS, 'likelihood="poisson"'), "rmse") == own
    for each in (net, Module(lambda m, x: m.net(x).exp(), net=net)):
        assert score(audited(each, COUNTS, False, likelihood="poisson"), "rmse") == own


@both_ways
def test_an_exp_head_under_a_log_normal(with_train):
    y = noisy(X[:, 0] / 2, 0.1).exp()
    net = fitted(ending_in(torch.exp, 1), lambda out, y: squared(out.log(), y.log()), y)
    result = audited(net, y, with_train, likelihood="log-normal")
    assert score(result, "rmse") == rmse(loop(net.train()).mean(axis=0)[:, 0], y)


def test_a_squared_error_on_two_labels_is_asked_about():
    net = fitted(mlp(2, 1), squared, y := 1.0 * (CLASSES > 0))
    own = (loop(net).mean(axis=0)[:, 0] > 0.5) == y[TEST].numpy()
    result = answered(net, y, "are no logits")
    assert score(result, "accuracy") == pytest.approx(own.mean(), abs=0.02)


@both_ways
def test_a_distribution_gives_its_own_mean_and_density(with_train):
    net = ending_in(lambda h: dist.NegativeBinomial(10.0, logits=h[:, 0]), 1, 0)
    fitted(net, lambda out, y: -out.log_prob(y).mean(), COUNTS)
    result = audited(net, COUNTS, with_train)
    with torch.no_grad():
        own = net(X[TEST])
        assert score(result, "rmse") == rmse(own.mean.numpy(), COUNTS)
        assert score(result, "log_likelihood") == pytest.approx(
            own.log_prob(COUNTS[TEST]).mean().item(), abs=1e-3
        )
    with pytest.raises(pc.InputError, match="Gamma distribution"):
        audited(ending_in(lambda h: dist.Gamma(h.exp(), 1.0), 1), COUNTS + 1, with_train)


@both_ways
@pytest.mark.parametrize("mark", [-100, -1])
def test_rows_with_no_label_are_left_out_and_counted(mark, with_train):
    y = torch.where(torch.arange(500) % 10 == 0, mark, (CLASSES > 0).long())
    net = fitted(mlp(2, 2), lambda out, y: F.cross_entropy(out, y, ignore_index=mark), y)
    if mark == -1:
        with pytest.raises(pc.InputError, match="give ignore_label=-1"):
            audited(net, y, with_train)
    result = audited(net, y, with_train, ignore_label=-1 if mark == -1 else None)
    right = (loop(net).mean(axis=0).argmax(axis=1) == y[TEST].numpy())[y[TEST] >= 0]
    assert score(result, "accuracy") == pytest.approx(right.mean(), abs=0.02)
    assert (len(result.test), result.summary["audit"]["reading"]["unlabelled"]) == (270, 30)


@both_ways
def test_of_several_outputs_the_one_that_fits_is_taken_whatever_its_name(with_train):
    net = ending_in(lambda h: {"logits": h[:, :3], "scores": h[:, 3:]}, 6)
    fitted(
        net,
        lambda out, y: F.cross_entropy(out["scores"], y) + out["logits"].square().mean(),
        CLASSES,
    )
    reading = audited(net, CLASSES, with_train).summary["audit"]["reading"]
    assert reading["outputs"]["used"] == ["out['scores']"]
    fitted(net, lambda out, y: sum(F.cross_entropy(each, y) for each in out.values()), CLASSES)
    assert score(answered(net, CLASSES, "Several of", with_train), "accuracy") > 0.85


def test_a_network_that_is_simply_bad_is_audited_once_its_reading_is_stated():
    net = ending_in(lambda h: 30 * h.mul(40).sin(), 1)
    result = answered(net, Y, "far worse than a constant")
    assert score(result, "beats_constant") is False
    assert result.summary["audit"]["reading"]["outputs"]["settled"] == "stated"
