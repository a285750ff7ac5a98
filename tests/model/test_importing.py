"""Modules that are easy to misread: their modes, their own state, their masks and their outputs."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from modules import Module, volumes
from torch import nn

import ppl_compare as pc
from ppl_compare.model.importing.module import TorchModule
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.priors import Prior

pytestmark = pytest.mark.usefixtures("one_torch_thread")
L, GAUSSIAN = nn.Linear, [None]  # no link
X = np.linspace(-1, 2, 15).reshape(5, 3)


def opened(net):
    return TorchModule(net, X, [(3,)])


def draws(net, x=X, count=8):
    """As torch runs it, which is also what is traced."""
    return opened(net).draws(x, count, 0, GAUSSIAN)


def own(layer, x=X):
    return layer(torch.tensor(x).float()).detach().numpy()


class LastOnly(nn.Sequential):
    """In eval mode it keeps its last dropout on, and stacks several draws."""

    def train(self, mode=True):
        super().train(mode)
        self[3].train()
        return self

    def forward(self, x):
        return super().forward(x if self.training else x.repeat(3, 1))


@pytest.mark.parametrize("kind", [nn.Sequential, LastOnly])
def test_dropout_that_its_owner_left_off_stays_off(kind):
    net = kind(nn.Dropout(0.1), L(3, 4), nn.ReLU(), nn.Dropout(0.3), L(4, 1))
    if kind is nn.Sequential:
        assert opened(net.eval()).imported(GAUSSIAN).rates == [0.1, 0.3]
        net[3].train()
    with pytest.warns(UserWarning, match="only some of its dropout on"):
        assert opened(net).imported(GAUSSIAN).rates == [0, 0.3]
    assert net.training == net[0].training == (kind is LastOnly)


def test_train_mode_is_only_for_what_drops_units():
    def forward(m, x):
        return m.body(x.roll(random.randrange(3), 1)) if m.training else 5 + m.body(x)

    class Body(nn.Linear):
        def forward(self, x):
            return F.dropout(super().forward(x), 0.5, self.training)

    found = draws(net := Module(forward, body=Body(3, 1)).eval())
    assert np.ptp(found, axis=0).all()
    np.testing.assert_allclose(found.min(0) + found.max(0), 10 + 2 * own(net.body), atol=1e-5)


def test_a_mask_that_it_keeps_is_drawn_afresh_and_never_left_behind():
    def keeping(m, x):
        if m.mask is None:
            m.mask = F.dropout(torch.ones_like(x))
        return x * m.mask

    hidden = Module(keeping, mask=None)  # in a list, where torch does not see it
    norm = nn.BatchNorm1d(3)
    parts = {"plain": [hidden, norm]}
    net = Module(lambda m, x: m.a(nn.Sequential(*m.parts["plain"])(x)), a=L(3, 1), parts=parts)
    assert np.ptp(draws(net), axis=0).all()
    assert opened(net).imported(GAUSSIAN).rates == [0.5]
    assert (hidden.mask, norm.training, norm.num_batches_tracked) == (None, True, 0)


def test_rows_share_a_mask_whatever_their_number():
    net = Module(lambda m, x: F.linear(x, F.dropout(m.a.weight)), a=L(3, 4))
    np.testing.assert_allclose(draws(net, X[:4]), draws(net)[:, :4], atol=1e-6)


def test_other_generators_are_seeded_and_left_as_they_were():
    def forward(m, x):
        kept = torch.rand(x.shape, generator=m.generator) < 0.9
        return m.a(x * kept * (random.random() < 0.999) * (np.random.rand() < 0.999))  # noqa: NPY002

    def states():
        numpy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), numpy[1].tolist(), numpy[2], net.generator.get_state().tolist()

    net = Module(forward, a=L(3, 1), generator=torch.Generator())
    before = states()
    np.testing.assert_array_equal(draws(net), draws(net))
    with pytest.raises(pc.InputError, match="from NumPy or Python"):
        pc.Model.from_torch(net, example=X)
    assert states() == before


def test_a_module_that_sets_its_own_seed_is_given_no_spread():
    def forward(m, x):
        torch.manual_seed(1)
        return m.a(F.dropout(x))

    net = Module(forward, a=L(3, 1))
    assert not np.ptp(draws(net), axis=0).any()
    with pytest.raises(pc.InputError, match="sets its own seed"):
        pc.Model.from_torch(net, example=X)


def test_volumes_are_traced_and_a_mask_that_no_head_needs_is_left_out(rng):
    module = TorchModule(volumes(), 2 * rng.normal(size=(4, 60)), [(1, 3, 4, 5)])
    assert module.imported(GAUSSIAN).rates == [0.3]


def test_dropout_on_weights_is_traced_but_a_filter_made_from_the_row_is_refused():
    def forward(m, x, own=False):
        h = F.conv1d(x[:, None], F.dropout(m.a.weight, 0.2)[:, None, :2])
        if own:
            h = F.conv1d(h.reshape(1, -1, 2), x.reshape(-1, 1, 1), groups=3 * len(x))
        return F.linear(h.reshape(len(x), 3, 1, 2), F.dropout(m.b.weight, 0.4))

    parts = {"a": L(3, 3), "b": L(2, 1)}
    assert opened(Module(forward, **parts)).imported(GAUSSIAN).rates == [0.2, 0.4]
    with pytest.raises(pc.InputError, match="its graph differs"):
        opened(Module(lambda m, x: forward(m, x, True), **parts)).imported(GAUSSIAN)


def test_uniform_noise_keeps_its_range():
    found = draws(Module(lambda _, x: torch.empty(len(x), 1).uniform_(-3, -2)))
    assert -3 < found.min() < found.max() < -2


def test_masks_made_by_hand_have_their_rates_and_their_means():
    def forward(m, x):
        h = torch.where(torch.rand_like(x) < 0.1, 0.0, x)
        h = h.masked_fill((torch.rand(len(x), 1) < 0.2).expand_as(h), 0)
        h = h * torch.floor(0.7 + torch.rand_like(h))
        h[torch.rand_like(h) > 0.6] = 0
        return m.a(h * m.a.weight.data.new().resize_(3).bernoulli_(p=0.4))

    found = opened(net := Module(forward, a=L(3, 1))).imported(GAUSSIAN)
    assert found.rates == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.6])
    graph = Graph.build(found.settings["network"], 3, 1, Prior())
    mean = own(net.a, X * 0.9 * 0.8 * 0.7 * 0.6 * 0.4)
    np.testing.assert_allclose(graph.apply(NUMPY, found.weights, X), mean, atol=1e-6)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (lambda a: a.exp() / a.exp().sum(1, keepdim=True), "softmax"),
        (lambda a: a.log_softmax(1).exp(), "softmax"),
        (lambda a: (a.softmax(1) + (2 * a).softmax(1)) / 2, "softmax"),
        (lambda a: 1 / (1 + (-a).exp()), "sigmoid"),
        (lambda a: 0.1 + 0.9 * F.softplus(a), "positive"),
        (lambda a: 5 * a.sigmoid(), "positive"),
        (lambda a: -10 + F.softplus(a + 10), None),
        (F.elu, None),
        (lambda a: a**3, None),
        (lambda a: a.sort()[0], None),  # it has no graph
    ],
)
def test_a_link_is_known_however_it_is_written(last, ending):
    layer = L(3, 2)
    layer.weight.data /= 10
    layer.bias.data.fill_(0.5)  # so that its own outputs all lie between 0 and 1
    outputs = opened(Module(lambda m, x: last(m.a(x)), a=layer)).outputs
    assert outputs.ending(outputs.usual) == ending


def test_a_positive_scale_beside_the_mean_is_not_taken_for_a_logarithm():
    net = Module(lambda m, x: torch.cat([m.a(x), F.softplus(m.b(x))], 1), a=L(3, 1), b=L(3, 1))
    with pytest.raises(pc.InputError, match="second output is positive"):
        pc.Model.from_torch(net, example=X, likelihood="heteroscedastic")


@pytest.mark.parametrize(
    ("outputs", "heads"),
    [
        (lambda a: {"log_var": -a, "mean": a}, 2),
        (lambda a: {"features": -a, "out": a}, 1),
        (lambda a: (a, a.sum(1)), 1),  # as many numbers as a shared scale, for four rows
        (lambda a: (a, a.argsort(1)), 1),
    ],
)
def test_the_mean_and_any_scale_are_found_among_the_outputs(outputs, heads):
    module = opened(net := Module(lambda m, x: outputs(m.a(x)), a=L(3, 4)))
    first, *others = module.outputs.usual
    assert 1 + len(others) == heads
    np.testing.assert_allclose(module.outputs.parts[first.path][0], own(net.a), atol=1e-6)


@pytest.mark.parametrize("join", [torch.stack, torch.cat])
def test_several_draws_in_one_output_are_refused(join):
    net = Module(lambda m, x: join([m.a(F.dropout(x)) for _ in range(2)]), a=L(3, 1))
    with pytest.raises(pc.InputError, match="returns one draw, with the rows along the first"):
        opened(net)
