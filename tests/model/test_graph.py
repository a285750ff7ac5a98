"""Any torch module, as a graph of our own."""

import copy
import json

import jax
import modules
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from modules import Module, made
from scipy import special
from support import matches
from torch import nn

import ppl_compare as pc
from ppl_compare.adapters.modules import Trained, open_module
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks import operators
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH
from ppl_compare.posterior.record import Record

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
L = nn.Linear


def as_posterior(net, x, y, likelihood=None):
    data = pc.Dataset(x, y)
    trained = Trained.of(open_module(net, data), data, likelihood)
    return trained, trained.posterior(Record("network", 0, True, "", {}), 1, lambda: [data.x])


def with_dropout_on(net):
    net = copy.deepcopy(net).train()
    for layer in net.modules():
        layer.train(layer.training and "BatchNorm" not in type(layer).__name__)
    return net


@pytest.mark.parametrize("kind", modules.SHAPES, ids=lambda kind: kind.__name__)
def test_a_module_of_each_kind_is_traced_and_has_its_own_distribution(kind, rng):
    """The import itself compares one set of weights with the module, under the module's masks."""
    net, x = made(kind)
    before = copy.deepcopy(net.state_dict())
    trained, posterior = as_posterior(net, x, modules.targets(kind))
    network, rows = posterior.network, trained.problem.x
    assert not trained.untraced
    assert isinstance(network, Layers) == (kind is modules.perceptron)
    assert not any(each.training for each in net.modules())
    assert all(torch.equal(before[name], each) for name, each in net.state_dict().items())
    assert pc.Model(**json.loads(json.dumps(posterior.model.to_dict()))) == posterior.model

    # A stack of weights, and its gradient
    u = 0.5 * rng.normal(size=(2, 3, network.size)).astype(np.float32)

    def total(xp, u):
        return (network.apply(xp, network.weights(xp, u), xp.asarray(rows)) ** 2).sum()

    stacked = network.apply(NUMPY, network.weights(NUMPY, u), rows)
    alone = network.apply(NUMPY, network.weights(NUMPY, u[1, 2]), rows)
    np.testing.assert_allclose(stacked[1, 2], alone, rtol=1e-4, atol=1e-5)
    value, gradient = jax.jit(jax.value_and_grad(lambda u: total(JAX, u)))(u)
    (in_torch := total(TORCH, leaf := torch.tensor(u, requires_grad=True))).backward()
    assert [value, in_torch.item()] == pytest.approx([(stacked**2).sum()] * 2, rel=1e-4)
    np.testing.assert_allclose(gradient, leaf.grad, atol=1e-3 * abs(gradient).max())

    f = posterior.functions(torch.cat([x[:1], x[1:2], x[:1]])).to_numpy()
    np.testing.assert_allclose(f[:, :, 0], f[:, :, 2], atol=1e-5)  # one mask for all rows
    some = posterior.take(draws=[5, 7]).functions(x[:1])
    np.testing.assert_allclose(some[0, :, 0], f[0, [5, 7], 0], atol=1e-5)
    if kind is not modules.own_masks:  # whose other noise torch would draw too
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            theirs = with_dropout_on(net)(x[:1].expand(40_000, *x.shape[1:]))
        theirs = (theirs[0] if kind is modules.two_heads else theirs).reshape(40_000, -1).numpy()
        theirs, ours = (
            np.exp(theirs) if kind is modules.text else theirs,
            posterior.predictive_at(rows[:1]).means,
        )
        assert matches(ours[None, :, 0], theirs.mean(axis=0), theirs.std(axis=0), cap=0.1)
        assert not matches(ours[None, :, 0], theirs.mean(axis=0), 1.3 * theirs.std(axis=0), cap=0.1)


def test_a_traced_perceptron_is_the_model_of_its_plain_layers():
    net, x = made(modules.perceptron)
    recipe = pc.Recipe(weight_decay=0.01, drop_rate=0.1, rows=50, precision=4)
    plain = nn.Sequential(
        L(3, 6), nn.ReLU(), nn.Dropout(0.2), L(6, 5), nn.Dropout(0.1), nn.ReLU(), L(5, 1)
    )
    assert pc.Model.from_torch(net, example=x, recipe=recipe) == pc.Model.from_torch(
        plain, recipe=recipe
    )


def test_a_recipe_gives_a_graph_the_prior_of_its_weight_decay():
    net, x = made(modules.two_heads)
    net.norm, net.run = nn.LayerNorm(5), lambda m, x: (m.mean(h := m.body(x)), m.scale(m.norm(h)))
    recipe = pc.Recipe(weight_decay=0.01, drop_rate=0.1, rows=6, loss="gaussian-nll")
    model = pc.Model.from_torch(
        net, example=x, recipe=recipe, likelihood={"kind": "heteroscedastic", "scale": "log-sd"}
    )
    table = Problem.pose(model, pc.Dataset(x, np.arange(6.0))).network.parameters
    # The penalty ½ weight_decay ‖θ‖² on a mean over N rows; a dropped layer's M is θ / p.
    variances = {name: row.sd**2 * 6 * 0.01 for name, row in table.items()}
    assert variances == pytest.approx(dict.fromkeys(table, 1.0) | {"mean.weight": 1 / 0.9})
    assert not any(row.mean for row in table.values())


@pytest.mark.parametrize(
    ("head", "likelihood", "expected"),
    [
        (lambda a: (a[:, :1], a[:, 1:]), {"scale": "log-variance"}, lambda a: np.exp(a / 2)),
        (lambda a: (a[:, 0], a[:, 1].exp()), {"scale": "variance"}, lambda a: np.exp(a / 2)),
        (lambda a: torch.cat([a[:, :1], F.softplus(a[:, 1:])], 1), {"scale": "sd"}, NUMPY.softplus),
        (
            lambda a: torch.distributions.Normal(a[:, 0], a[:, 1].abs(), validate_args=False),
            {},
            np.abs,
        ),
    ],
)
def test_a_scale_is_read_as_what_it_is(head, likelihood, expected, rng):
    net, x = (
        Module(lambda m, x: head(m.a(x)), a=L(2, 2)),
        torch.tensor(rng.normal(size=(6, 2))).float(),
    )
    _, posterior = as_posterior(
        net, x, rng.normal(size=6), {"kind": "heteroscedastic", **likelihood}
    )
    np.testing.assert_allclose(
        posterior.noise(x)[0, :, 0], expected(net.a(x).detach().numpy()[:, 1]), rtol=1e-4
    )


def test_probabilities_and_rates_are_taken_back_to_f(rng):
    x, layer = torch.tensor(rng.normal(size=(6, 2))).float(), L(2, 1)
    f = layer(x).detach().numpy()
    for last, y, kind, expected in [
        (lambda a: a.sigmoid().clamp(1e-6, 1 - 1e-6), np.arange(6) % 2, "bernoulli", f),
        (F.softplus, np.arange(6), "poisson", np.log(NUMPY.softplus(f))),
        (torch.sigmoid, rng.random(6), None, special.expit(f)),
    ]:
        _, posterior = as_posterior(
            nn.Sequential(layer, Module(lambda _, a, last=last: last(a))), x, y, kind
        )
        np.testing.assert_allclose(posterior.functions(x)[0, 0], expected, atol=1e-5)


def test_token_ids_are_never_interpolated(rng):
    net, x = made(modules.several_inputs, 60)
    problem = Problem.pose(
        pc.Model.from_torch(net, example=x[:2]), pc.Dataset(x, rng.normal(size=60))
    )
    probes = make_probes(problem.encoding, problem.data.x, None, 0)
    assert all({*points[:, 2]} <= {*x[:, 2].tolist()} for points in probes.values())
    assert abs(probes["beyond"][:, :2]).max() > abs(x[:, :2]).max()
    with pytest.raises(pc.InputError, match="token ids 0 to 8, and no 9"):
        as_posterior(net, x, problem.data.y)[1].functions([[0, 0, 9]])


@pytest.mark.parametrize(
    ("net", "said"),
    [
        (
            nn.Sequential(L(3, 2), Module(lambda _, a: a.sort()[0])),
            r"sort in its layer 1 \(a Module\)",
        ),
        (Module(lambda m, x: m.a(x) if x.sum() > 0 else -m.a(x), a=L(3, 1)), "control flow"),
        (Module(lambda m, x: m.a(x - x.mean(0)), a=L(3, 1)), "depends on the other rows"),
        (Module(lambda m, x: (m.a(x), m.a(x).exp()), a=L(3, 1)), "second output is positive"),
        (Module(lambda m, x: m.a(x), a=L(4, 1)), r"fails on 2 rows of shape \(3,\)"),
        ("net.pt", "must be a torch nn.Module"),
    ],
)
def test_what_has_no_graph_is_named(net, said, capfd):
    with pytest.raises(pc.InputError, match=said):
        pc.Model.from_torch(net, example=np.eye(2, 3))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("library", [NUMPY, TORCH, JAX], ids=["NumPy", "torch", "compiled JAX"])
def test_a_graph_that_differs_from_its_module_is_refused(library, monkeypatch, request):
    monkeypatch.setitem(
        operators.OPERATORS, "sin", lambda xp, a: xp.library.sin(a) + 1e-3 * (xp is library)
    )
    net, x = made(modules.squeezed)
    with pytest.raises(pc.InputError, match=f"under {request.node.callspec.id}, its graph differs"):
        pc.Model.from_torch(net, example=x)


def test_a_module_comes_back_untouched_whatever_it_does_to_itself():
    def forward(m, x):
        m.calls += 1
        m.count += 1
        return m.a(m.drop(m.norm(x.mul_(1))))

    net = Module(forward, a=L(3, 1), norm=nn.BatchNorm1d(3), drop=nn.Dropout().eval(), calls=0)
    net.register_buffer("count", torch.zeros(()))
    net, state, x = net.double(), torch.get_rng_state(), np.eye(4, 3)
    before, weight = copy.deepcopy(net.state_dict()), net.a.weight
    with torch.inference_mode(), torch.autocast("cpu"):
        assert as_posterior(net, x, np.arange(4.0))[1].functions(x).std("draw").max() > 0
    assert [each.training for each in (net, net.norm, net.drop)] == [True, True, False]
    assert (net.calls, net.a.weight is weight, weight.dtype) == (0, True, torch.float64)
    assert all(torch.equal(before[name], each) for name, each in net.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def in_inference_mode(m, x):
    with torch.inference_mode():
        return m.a(x.sin())


@pytest.mark.parametrize("kind", ["left padding", "causal encoder", "inference mode", "or"])
def test_these_have_a_graph_too(kind, rng):
    future, x = torch.ones(4, 4).triu(1).bool(), torch.randint(1, 9, (30, 4))
    x[7, :2] = 0

    def attend(m, x):
        h, mask = m.words(x), ~future & (x != 0)[:, None]
        return m.a(F.scaled_dot_product_attention(h, h, h, mask).mean(1))

    forward = {
        "left padding": attend,
        "causal encoder": lambda m, x: m.a(m.encoder(m.words(x), future)[:, -1]),
        "inference mode": in_inference_mode,
        "or": lambda m, x: m.a(((x > 2) + (x > 4)) * x.float()),
    }[kind]
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)
    net = Module(forward, words=nn.Embedding(9, 4), encoder=encoder, a=L(4, 1))
    trained, posterior = as_posterior(net, x, rng.normal(size=30), "gaussian")
    assert not trained.untraced
    np.testing.assert_allclose(
        posterior.weight_average().at(x.numpy())[0, 0], net.eval()(x).detach(), atol=1e-5
    )


def test_the_bayesian_model_is_the_module_at_prediction_and_padding_stays_fixed(rng):
    def forward(m, x):
        return m.a(m.drop(F.normalize(m.words(x), dim=-1)).sum(1))

    net = Module(
        forward, words=nn.Embedding(9, 4, padding_idx=0), drop=nn.AlphaDropout(0.3), a=L(4, 1)
    )
    x = torch.tensor([[1, 2, 0], [3, 0, 0], [0, 0, 0], [4, 5, 6]])
    trained, posterior = as_posterior(net, x, rng.normal(size=4), "gaussian")
    np.testing.assert_allclose(
        posterior.weight_average().at(x.numpy())[0, 0], net.eval()(x).detach(), atol=1e-5
    )
    weights = {name: torch.tensor(w, requires_grad=True) for name, w in posterior.means.items()}
    posterior.network.apply(TORCH, weights, x.float()).sum().backward()
    gradient = weights["words.weight"].grad
    assert (gradient.isfinite().all(), gradient[0].any(), gradient[1].any()) == (True, False, True)
    assert trained.problem.encoding.columns_used == []
    assert [*make_probes(trained.problem.encoding, x.numpy(), None, 0)] == ["train"]


def test_the_rows_of_a_module_with_no_graph_share_attentions_masks(rng):
    net = Module(
        lambda m, x: m.a(x, x, x)[0].sort()[0][:, 0, :1],
        a=nn.MultiheadAttention(4, 2, 0.5, batch_first=True),
    )
    x = torch.randn(6, 3, 4)
    data = pc.Dataset(x, rng.normal(size=6))
    module = open_module(net, data)
    f = module.draws(data.x[[0, 1, 0]], 20, 0, [None])
    np.testing.assert_allclose(f[:, 0], f[:, 2], atol=1e-6)
    assert (module.batch > 1, f.std(axis=0).min() > 0.01) == (True, True)


def test_a_convolution_runs_in_double_precision_under_jax():
    images, filters = np.ones((1, 1, 1, 3), np.float32), np.ones((1, 1, 1, 2))
    with jax.enable_x64() if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        assert JAX.convolution(images, filters, [1], [0], [1], 1).tolist() == [[[[2, 2]]]]
