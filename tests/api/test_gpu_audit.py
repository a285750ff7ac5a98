"""Audits of networks that are on a CUDA GPU. Without one, all of these are skipped."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from trained import TEST, TRAIN, Module, X, fitted, mlp, noisy

import ppl_compare as pc
from ppl_compare.methods.sampling import cost

GPU = "cuda"
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
STEPS = torch.tensor(np.random.default_rng(2).normal(size=(500, 4, 8))).float()
CLASSES = torch.bucketize(noisy(STEPS[..., 0].sum(1), 0.7), torch.tensor([-1.0, 1.0]))
NUMBERS = noisy(X[:, 0].sin() + X[:, 1], 0.3)
DRAWS = 200


def last_step(body):
    return Module(lambda m, x: m.out(m.body(x)[0][:, -1]), body=body, out=nn.Linear(8, 3))


def by_hand(m, x):
    h = m.first(x.flatten(1)).tanh()
    return m.out(h * (torch.rand(h.shape, device=h.device) < 0.7) if m.training else 0.7 * h)


def with_autocast(m, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return m.inner(x.flatten(1))


# A GPU has kernels of its own for dropout, alone and within recurrent layers and attention.
NETWORKS = {
    "dense": lambda: nn.Sequential(nn.Flatten(), *mlp(32, 3, 0.3)),
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.Dropout1d(0.3), nn.Flatten(), nn.Linear(48, 3)
    ),
    "lstm": lambda: last_step(nn.LSTM(8, 8, 2, batch_first=True, dropout=0.3)),
    "gru": lambda: last_step(nn.GRU(8, 8, 2, batch_first=True, dropout=0.3)),
    "attention": lambda: Module(
        lambda m, x: m.out(m.body(x, x, x, need_weights=False)[0].mean(1)),
        body=nn.MultiheadAttention(8, 1, 0.3, batch_first=True),
        out=nn.Linear(8, 3),
    ),
    "transformer": lambda: nn.Sequential(
        nn.TransformerEncoderLayer(8, 1, 16, 0.3, batch_first=True), nn.Flatten(), nn.Linear(32, 3)
    ),
    "by hand": lambda: Module(by_hand, first=nn.Linear(32, 16), out=nn.Linear(16, 3)),
    "autocast": lambda: Module(with_autocast, inner=mlp(32, 3, 0.3)),
    "data parallel": lambda: nn.DataParallel(NETWORKS["dense"]()),
}


def classifier(kind):
    return fitted(NETWORKS[kind]().to(GPU), F.cross_entropy, CLASSES.to(GPU), STEPS.to(GPU), 40)


def loader(at, x=STEPS, y=CLASSES):
    """On the CPU, as loaders usually are."""
    return DataLoader(TensorDataset(x[at], y[at]), 100)


@torch.no_grad()
def own_draws(net, x):
    for each in net.train().modules():
        if isinstance(each, nn.BatchNorm1d):
            each.eval()
    found = torch.stack([net(x) for _ in range(DRAWS)])
    net.eval()
    return found.float().cpu().numpy()


def draws_of(result, method="network"):
    return np.concatenate(result.posteriors[method].at(result.test.x))


def are_alike(a, b):
    """Each mean within five standard errors, and the typical sd within five of its own."""
    a, b = (each - each.mean(-1, keepdims=True) for each in (a, b))
    means = abs(a.mean(0) - b.mean(0)) < 5 * np.sqrt((a.var(0) + b.var(0)) / DRAWS) + 0.02
    return means.all() and abs(a.std(0).mean() / b.std(0).mean() - 1) < 5 / np.sqrt(DRAWS)


def check_against_its_own_loop(net, result, dtype=torch.float32):
    x = STEPS[TEST].to(GPU, dtype)
    own = own_draws(net, x)
    assert are_alike(draws_of(result), own)
    assert not are_alike(draws_of(result), own.mean(0) + 2 * (own - own.mean(0)))
    with torch.no_grad():
        np.testing.assert_allclose(draws_of(result, "plain")[0], net(x).float().cpu(), atol=0.15)


@pytest.mark.parametrize("with_train", [True, False], ids=["with training rows", "without"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_network_is_drawn_as_its_own_loop_draws_it_and_is_served(kind, with_train, tmp_path):
    net = classifier(kind)
    before, state = copy.deepcopy(net.state_dict()), torch.cuda.get_rng_state()
    train = loader(TRAIN) if with_train else None
    result = pc.audit(net, train, test=loader(TEST), draws=DRAWS, budget=1e-6)
    assert torch.equal(state, torch.cuda.get_rng_state())
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert result.summary["audit"]["reading"]["dropout"]
    check_against_its_own_loop(net, result)
    stored = pc.load(result.save(tmp_path, report=False).parent)
    for name, posterior in stored.posteriors.items():
        wanted = draws_of(result, name)
        with torch.no_grad():
            f = posterior.to_torch(len(wanted), net=net).to(GPU)(STEPS[TEST].to(GPU))
        assert f.device.type == GPU
        if posterior.passes == 1:
            np.testing.assert_allclose(f.float().cpu(), wanted, atol=0.15)
        else:
            assert are_alike(f.float().cpu().numpy(), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["dense", "transformer"])
def test_half_precision(kind, dtype):
    net = classifier(kind).to(dtype)
    result = pc.audit(net, loader(TRAIN), test=loader(TEST), draws=DRAWS, budget=1e-6)
    check_against_its_own_loop(net, result, dtype)


@pytest.mark.parametrize("form", ["dense", "lstm", "attention", "function", "ensemble"])
def test_a_seed_gives_one_audit_whatever_the_callers_state(form):
    net = classifier(form if form in NETWORKS else "dense")
    if form == "function":
        inner = net.train()
        net = lambda x: inner(x.to(GPU))  # noqa: E731
    elif form == "ensemble":
        net = [net, classifier("lstm")]
    first = pc.audit(net, test=loader(TEST), draws=20)
    torch.manual_seed(5)
    state = torch.cuda.get_rng_state()
    with torch.autocast(GPU, enabled=form != "function"):
        again = pc.audit(net, test=loader(TEST), draws=20)
    assert torch.equal(state, torch.cuda.get_rng_state())
    np.testing.assert_array_equal(draws_of(first), draws_of(again))


def test_rows_on_the_gpu_give_the_same_audit_in_every_form():
    net, x, y = classifier("dense"), STEPS.to(GPU), CLASSES.to(GPU)
    forms = [
        lambda at: (STEPS[at], CLASSES[at]),
        lambda at: (x[at], y[at]),
        lambda at: TensorDataset(x[at], y[at]),
        lambda at: loader(at, x, y),
    ]
    more = {"draws": 20, "budget": 1e-6, "probes": 3 * x[:50], "shifted": (x[:50] + 1, y[:50])}
    found = [pc.audit(net, form(TRAIN), test=form(TEST), **more) for form in forms]
    assert len({each.summary["run"] for each in found}) == 1


def test_batches_of_mappings_on_the_gpu():
    net = classifier("lstm")
    train, test = (
        [{"x": x.to(GPU), "labels": y.to(GPU), "unused": x} for x, y in loader(at)]
        for at in (TRAIN, TEST)
    )
    result = pc.audit(net, train, test=test, draws=DRAWS, budget=1e-6)
    check_against_its_own_loop(net, result)
    assert "head" in result.posteriors


@pytest.mark.parametrize("frozen", [False, True], ids=["whole", "frozen backbone"])
def test_a_regression_has_a_reference_and_a_remedy_that_is_served(frozen, monkeypatch):
    monkeypatch.setattr(cost, "MOST_PARAMETERS", 30)
    body = nn.Linear(2, 40 if frozen else 4).requires_grad_(not frozen)
    parts = {"body": body, "drop": nn.Dropout(0.3), "out": nn.Linear(4, 1)}
    net = Module(lambda m, x: m.out(m.drop(m.body(x)[:, :4].tanh())), **parts).to(GPU)
    fitted(net, lambda out, y: F.mse_loss(out[:, 0], y), NUMBERS.to(GPU), X.to(GPU))
    train, test = (loader(at, X, NUMBERS) for at in (TRAIN, TEST))
    stated = {"prior": {"weight_sd": 1}, "likelihood": {"noise_sd": 0.4}}
    result = pc.audit(net, train, test=test, **stated)
    assert result.summary["methods"]["network"]["verdict"] == "unfaithful"
    for name in ("hmc", "head"):
        with torch.no_grad():
            f = result.posteriors[name].to_torch(10**6, net=net).to(GPU)(X[TEST].to(GPU))
        np.testing.assert_allclose(f.cpu(), draws_of(result, name), atol=1e-3)
