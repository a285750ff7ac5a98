"""An audit's plain network and remedies, on trained networks, through to the served module."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import nn
from trained import TEST, TRAIN, Module, X, audited, fitted, mlp, noisy

import ppl_compare as pc
from ppl_compare.api.audit_prior import POOLS_TO_DECIDE
from ppl_compare.data.problem import Problem
from ppl_compare.methods import deadline, head, hmc
from ppl_compare.methods.sampling import cost, linear
from ppl_compare.posterior.remedy import Remedy

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
NUMBERS = noisy(X[:, 0].sin() + X[:, 1], 0.3)
CLASSES = torch.bucketize(noisy(X[:, 0] + X[:, 1], 0.5), torch.tensor([-0.7, 0.7]))


def mse(out, y):
    return F.mse_loss(out[:, 0], y)


def called(module, x):
    with torch.no_grad():
        return module(x)


def branching(inner):
    """It has no graph."""
    return Module(lambda m, x: m.inner(x if x.isfinite().all() else 0 * x), inner=inner)


def by_batches(net, y, **options):
    rows = ([({"x": X[at]}, y[at])] for at in (TRAIN, TEST))
    return pc.audit(net, next(rows), test=next(rows), **{"draws": 50, **options})


ROUTES = {
    "graph": lambda net, y, **more: (net, audited(net, y, **more)),
    "no graph": lambda net, y, **more: (own := branching(net).eval(), audited(own, y, **more)),
    "batches": lambda net, y, **more: (own := branching(net).eval(), by_batches(own, y, **more)),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("y", [NUMBERS, CLASSES], ids=["numbers", "classes"])
def test_each_method_is_stored_and_served_as_it_was_judged(route, y, tmp_path):
    numbers = y.is_floating_point()
    net = fitted(mlp(2, 1 if numbers else 3, 0.2), mse if numbers else F.cross_entropy, y)
    net, result = ROUTES[route](net, y, probes={"far": 5 * X[:50]}, shifted=(X[:99] + 1, y[:99]))
    summary, x = result.summary, X[TEST]
    assert [*summary["methods"]] == ["network", "plain", "scaled", "head"]
    assert summary["uses"]["novelty"].keys() == {"far", "shifted"}
    assert summary["recommendation"]["evidence"] == "held-out"
    assert summary["methods"]["plain"]["shifted"]["shifted"]["error_growth"] > 1.5
    stored = pc.load(result.save(tmp_path, report=False).parent)
    np.testing.assert_allclose(
        stored.posteriors["plain"].at(stored.test.x)[0, 0], called(net, x), atol=1e-4
    )
    for name, posterior in stored.posteriors.items():
        wanted = np.concatenate(posterior.at(stored.test.x))
        np.testing.assert_allclose(
            wanted, np.concatenate(result.posteriors[name].at(result.test.x))
        )
        served = posterior.to_torch(len(wanted), net=net)
        f = called(served, x).numpy()
        if route == "graph" or posterior.passes == 1:
            np.testing.assert_allclose(f, wanted, atol=1e-3)
        else:  # with new masks
            assert f.std(0).mean() == pytest.approx(wanted.std(0).mean(), rel=0.15)
    assert not any(each.training for each in net.modules())
    other = copy.deepcopy(net)
    next(other.parameters()).data[0] += 1e-3
    with pytest.raises(pc.InputError, match="not the network that was audited"):
        posterior.to_torch(net=other)
    if route != "graph":
        with pytest.raises(pc.InputError, match="give it as net="):
            posterior.to_torch()


def test_an_overconfident_network_gets_its_temperature_on_rows_that_did_not_set_it():
    inner = fitted(mlp(2, 3), F.cross_entropy, CLASSES)
    net = Module(lambda m, x: 5 * m.inner(x), inner=inner).eval()
    result, logits = audited(net, CLASSES, False), called(net, X[TEST])
    best = minimize_scalar(
        lambda t: F.cross_entropy(logits / t, CLASSES[TEST]).item(), bounds=(1, 20)
    )
    methods, found = result.summary["methods"], result.summary["recommendation"]
    assert methods["scaled"]["settings"]["temperature"] == pytest.approx(best.x, rel=0.03)
    assert -best.fun - 0.02 < methods["scaled"]["log_likelihood"] < -best.fun
    assert (methods["plain"]["calibration_verdict"], found["method"]) == ("miscalibrated", "scaled")
    assert found["headline"].startswith("Turn MC dropout off")


def test_dropout_that_is_too_strong_hurts_and_its_spread_is_scaled_down():
    net = fitted(mlp(2, 1, 0), mse, NUMBERS)
    net[2].p = 0.5
    summary = audited(net, NUMBERS, False).summary
    methods, use = summary["methods"], summary["uses"]["prediction"]
    assert use["verdict"] == "hurts"
    assert use["difference"] == pytest.approx(
        methods["network"]["log_likelihood"] - methods["plain"]["log_likelihood"]
    )
    assert methods["plain"]["error_auroc"] == 0.5  # its folds' noises rank nothing
    assert methods["scaled"]["settings"]["spread"] < 0.4


def test_the_uses_are_those_of_the_network_though_dropout_is_fitted_beside_it():
    net = fitted(mlp(2, 1), mse, NUMBERS)
    with deadline.within(1):
        summary = audited(net, NUMBERS, methods=["dropout"]).summary
    found, methods = summary["uses"]["prediction"], summary["methods"]
    assert [found["dropout"], found["plain"]] == pytest.approx(
        [methods[name]["log_likelihood"] for name in ("network", "plain")]
    )


def test_the_head_is_certified_and_is_served_by_one_pass_that_exports(tmp_path):
    calls, net = [], fitted(mlp(2, 3, 0.2), F.cross_entropy, CLASSES)
    net = Module(lambda m, x: calls.append(1) or {"logits": m.inner(x)}, inner=net).eval()
    result = by_batches(net, CLASSES, folder=tmp_path)
    entry = result.summary["methods"]["head"]
    assert entry["converged"], entry["status"]
    assert (entry["passes"], result.posteriors["head"].grade) == (1, "none")
    assert entry["log_likelihood"] > result.summary["methods"]["plain"]["log_likelihood"] - 0.02
    served = result.posteriors["head"].to_torch(net=net)
    calls.clear()
    assert called(served, X[:7]).shape == (400, 7, 3)
    assert len(calls) == 1
    exported = torch.export.export(
        served, (X[:7],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False
    )
    torch.testing.assert_close(exported.module()(X[:3]), served(x=X[:3]))
    assert by_batches(net, CLASSES, folder=tmp_path).summary["methods"]["head"] == entry


@pytest.mark.parametrize("route", ["graph", "batches"])
def test_a_network_with_no_last_layer_is_told_so(route):
    net = fitted(Module(lambda m, x: m.a(x[:, :1]) + x[:, 1:], a=mlp(1, 1)), mse, NUMBERS)
    summary = ROUTES[route](net, NUMBERS)[1].summary
    assert "no linear function" in summary["recommendation"]["skipped"]["head"]
    assert summary["recommendation"]["method"] in ("network", "plain", "scaled")


def test_a_head_keeps_the_networks_own_noise_for_each_row():
    y = noisy(X[:, 0], (0.5 * X[:, 1]).exp() / 3)
    net = fitted(mlp(2, 2), lambda out, y: F.gaussian_nll_loss(out[:, 0], y, out[:, 1].exp()), y)
    result = by_batches(net := branching(net).eval(), y)
    own, plain = (result.posteriors[name] for name in ("head", "plain"))
    assert isinstance(own, Remedy)
    ratio = own.noise(result.test.x)[0] / plain.noise(result.test.x)[0]
    np.testing.assert_allclose(ratio, own.scales["temperature"], rtol=1e-4)
    f = called(own.to_torch(1_000, net=net).all_functions, X[TEST])
    np.testing.assert_allclose(f, own.at(result.test.x)[0], atol=1e-3)


def test_dropout_that_is_always_on_is_off_in_the_plain_network():
    net = Module(
        lambda m, x: m.b(F.dropout(m.a(x).tanh(), 0.2)), a=nn.Linear(2, 9), b=nn.Linear(9, 1)
    )
    result = audited(fitted(net, mse, NUMBERS), NUMBERS, False)
    wanted = called(lambda x: net.b(net.a(x).tanh()), X[TEST])
    np.testing.assert_allclose(
        result.posteriors["plain"].at(result.test.x)[0, 0], wanted, atol=1e-5
    )


def test_draws_that_train_mode_would_spoil_are_never_recommended():
    def forward(m, x):
        return m.b(F.dropout(m.a(x).tanh(), 0.1, m.training)) * (1 if m.training else 10)

    net = fitted(Module(forward, a=nn.Linear(2, 9), b=nn.Linear(9, 1)), mse, NUMBERS)
    summary = audited(net, 10 * NUMBERS, False).summary
    assert [each["passes"] for each in summary["methods"].values()] == [None, 1, None]
    assert summary["recommendation"]["method"] == "plain"


@pytest.mark.parametrize("backbone_drops", [False, True])
def test_a_head_on_a_frozen_backbone_has_a_reference(backbone_drops, monkeypatch, tmp_path):
    monkeypatch.setattr(cost, "MOST_PARAMETERS", 50)
    body = nn.Sequential(nn.Linear(2, 40), nn.Dropout(0.1 * backbone_drops), nn.Linear(40, 4))
    parts = {"body": body.requires_grad_(False), "drop": nn.Dropout(0.3), "out": nn.Linear(4, 1)}
    net = fitted(Module(lambda m, x: m.out(m.drop(m.body(x).tanh())), **parts), mse, NUMBERS)
    stated = {"prior": {"weight_sd": 3}, "likelihood": {"noise_sd": 0.4}}
    result = pc.audit(net, (X[TRAIN], NUMBERS[TRAIN]), test=(X[TEST], NUMBERS[TEST]), **stated)
    summary = result.summary
    assert (summary["reference"]["grade"], summary["methods"]["network"]["verdict"]) == (
        "certified",
        "unfaithful",
    )
    assert len(summary["audit"]["reading"]["dropout"]) == 1 + backbone_drops
    assert "body.0.weight" in summary["audit"]["reading"]["fixed"]
    own = torch.stack([called(net.train(), X[TEST]) for _ in range(200)]).std(0).mean().item()
    assert result.posteriors["network"].at(result.test.x).std(1).mean() == pytest.approx(
        own, rel=0.05
    )
    reference = pc.load(result.save(tmp_path).parent).posteriors["hmc"]
    f = called(reference.to_torch(10**6, net=net), X[TEST])
    np.testing.assert_allclose(f, np.concatenate(reference.at(result.test.x)), atol=1e-4)


def test_a_segmentation_has_maps_and_novel_images_and_is_served_by_pixel(monkeypatch):
    monkeypatch.setattr(head, "MOST_TRANSITIONS", 10)
    monkeypatch.setattr(linear, "WINDOWS", (4,))
    x = torch.randn(260, 1, 6, 5)
    y = torch.bucketize(x[:, 0] + 0.3 * torch.randn(260, 6, 5), torch.tensor([-0.5, 0.5]))
    net = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Dropout2d(0.1), nn.Conv2d(4, 3, 1))
    fitted(net, F.cross_entropy, y, x, 60)
    result = audited(
        net, y, x=x, draws=20, probes=0.5 + 0 * x[:9], groups={"half": np.arange(60) < 30}
    )
    assert result.summary["methods"]["plain"]["novelty_auroc"]["probes"]["entropy"] > 0.7
    assert result.summary["data"]["groups"] == ["half"]
    np.testing.assert_array_equal(result.lead.groups["maps"]["label"], y[TEST][:4])
    assert "maps" in result.plot()
    posterior = result.posteriors["head"]
    f = called(posterior.to_torch(10**6, net=net), x[TEST])
    wanted = np.concatenate(posterior.at(result.test.x))
    np.testing.assert_allclose(f.movedim(2, -1).flatten(1, 3), wanted, atol=1e-3)


def test_chains_are_timed_where_no_pool_could_decide_within_the_budget(wave, monkeypatch):
    monkeypatch.setattr(hmc.forecast, "least_times", lambda *_: (0.01, 36.0))
    problem, clock = Problem.pose(pc.Model([3]), wave), partial(next, itertools.count(step=6))
    options = hmc.Options(budget=600).checked(problem)
    assert hmc.least_seconds(problem, 0, options, 1, clock) == pytest.approx(3.6)
    assert hmc.least_seconds(problem, 0, options, POOLS_TO_DECIDE, clock) == 720
    assert clock() == 4 * 6  # two starts, and a pilot that ended after its first transitions
