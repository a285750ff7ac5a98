"""An audit runs a module as its owner's MC-dropout loop does."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from trained import Module, X, audited, fitted, loop, mlp, noisy

import ppl_compare as pc

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.parametrize("with_train", [True, False], ids=["graph", "batches"]),
]
Y = noisy(2 * X[:, 0], 0.1)
L = nn.Linear


def spread(result):
    return result.posteriors["network"].at(result.test.x).std(axis=(0, 1)).mean()


def is_like(result, draws):
    """In its mean and its sd. The sd of 200 shared draws has a relative error of 5%."""
    f = result.posteriors["network"].at(result.test.x)[0, :, :, 0]
    draws = draws.reshape(len(draws), -1)
    off = np.abs(f.mean(axis=0) - draws.mean(axis=0)).mean() / draws.std(axis=0).mean()
    return off < 0.3 and spread(result) == pytest.approx(draws.std(axis=0).mean(), rel=0.2)


class AugmentedNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = L(2, 16), L(16, 1)
        self.register_buffer("running_mean", torch.zeros(16))
        self.register_buffer("running_var", torch.ones(16))

    def hidden(self, x):
        return F.batch_norm(self.a(x), self.running_mean, self.running_var, training=self.training)

    def forward(self, x):
        if self.training:
            x = x + 0.01 * torch.rand_like(x)
        out = self.b(F.dropout(self.hidden(x).tanh(), 0.4, self.training))
        return out if self.training else 50 + 10 * out


def test_the_dropout_calls_are_on_and_nothing_else_whatever_the_names(with_train):
    net = fitted(AugmentedNet(), lambda out, y: F.mse_loss(out[:, 0], y), Y)
    before = copy.deepcopy(net.state_dict())
    result = audited(net, 50 + 10 * Y, with_train)
    assert is_like(result, loop(lambda x: 50 + 10 * net.b(F.dropout(net.hidden(x).tanh(), 0.4))))
    assert result.summary["audit"]["reading"]["dropout"] == [{"module": "", "rate": 0.4}]
    assert all(torch.equal(before[name], each) for name, each in net.state_dict().items())
    assert "training" not in vars(nn.Module)


def test_mixed_modes_are_its_owners_choice_and_so_is_a_list_of_names(with_train):
    net = nn.Sequential(mlp(2, 16, 0.5), nn.Sequential(nn.Dropout(0.02), L(16, 1)))
    fitted(net, lambda out, y: F.mse_loss(out[:, 0], y), Y).train()[0].eval()
    own = loop(net)
    assert is_like(audited(net, Y, with_train), own)
    assert is_like(audited(net.eval(), Y, with_train, dropout=["1"]), own)
    assert not is_like(audited(net, Y, with_train), own)
    with pytest.raises(pc.InputError, match="Unknown submodule 'head'"):
        audited(net, Y, with_train, dropout=["head"])


def test_double_precision_is_kept(with_train):
    body = fitted(mlp(2, 1), lambda out, y: F.mse_loss(out[:, 0], y), Y).double()
    net = Module(lambda m, t: m.body((t - 1.7e9) / 10), body=body)
    result = audited(net, Y, with_train, x=1.7e9 + 10 * X.double())
    assert is_like(result, loop(lambda x: body.train()(x.double())))


@pytest.mark.parametrize("rate", [0.02, 0.6])
def test_rows_that_affect_one_another_share_a_batch_with_nothing_of_ours(rate, with_train):
    norm = nn.BatchNorm1d(16, track_running_stats=False)
    net = nn.Sequential(L(2, 16), nn.Dropout(rate), L(16, 16), norm, nn.ReLU(), L(16, 1))
    fitted(net, lambda out, y: F.mse_loss(out[:, 0], y), Y)
    result, own = audited(net, Y, with_train), loop(net.train()).mean(axis=0)[:, 0]
    rmse = np.sqrt(np.square(own - Y[200:].numpy()).mean())
    assert result.summary["methods"]["network"]["rmse"] < 1.5 * rmse
    assert result.summary["audit"]["reading"]["coupled"]
    assert result.lead.prediction_cost is None


def test_what_is_random_at_prediction_is_part_of_its_draws(with_train):
    def forward(m, x):
        weights = m.out.weight + 0.05 * torch.randn_like(m.out.weight)
        return F.linear(m.a(x).tanh(), weights), m.out.weight.square().sum()

    net = Module(forward, a=L(2, 16), out=L(16, 1, bias=False))
    fitted(net, lambda out, y: F.mse_loss(out[0][:, 0], y), Y)
    assert is_like(audited(net, Y, with_train), loop(lambda x: net(x)[0]))


def test_other_noise_in_training_is_off_until_it_is_named(with_train):
    gaussian = Module(lambda m, h: h * (1 + 0.2 * torch.randn_like(h)) if m.training else h)
    path = Module(lambda m, h: h * torch.ones(len(h), 1).mul(0.9).bernoulli() if m.training else h)
    net = nn.Sequential(L(2, 16), nn.Tanh(), gaussian, L(16, 1))
    fitted(net, lambda out, y: F.mse_loss(out[:, 0], y), Y)
    with pytest.warns(UserWarning, match="random in 2, 3, name it in dropout="):
        assert spread(audited(nn.Sequential(*net[:3], path, net[3]).eval(), Y, with_train)) < 1e-6
    assert is_like(audited(net, Y, with_train, dropout="2"), loop(net.train()))


def test_a_default_device_and_a_modules_own_are_no_obstacle(with_train):
    net = Module(lambda m, x: m.body(x.to(m.device)), body=mlp(2, 1), device=torch.device("cpu"))
    fitted(net, lambda out, y: F.mse_loss(out[:, 0], y), Y)
    with torch.device("meta"):
        result = audited(net, Y, with_train)
    assert is_like(result, loop(net.train()))


def test_a_network_that_was_trained_in_parallel_runs_without_its_processes(with_train):
    net = fitted(mlp(2, 1, 0.2), lambda out, y: F.mse_loss(out[:, 0], y), Y)
    net.register_buffer("shared_at_each_call", torch.zeros(1))
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        wrapped = nn.parallel.DistributedDataParallel(net).eval()
    finally:
        torch.distributed.destroy_process_group()
    result = audited(wrapped, Y, with_train)
    assert is_like(result, loop(net.train()))
    assert not with_train or result.posteriors["network"].weights()
