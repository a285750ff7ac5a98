"""Loaders, batches of several tensors, ensembles, functions, and outputs with more axes."""

import json
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from trained import TEST, TRAIN, Module, X, audited, fitted, loop, mlp, noisy

import ppl_compare as pc
from ppl_compare.adapters import batched

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
Y = noisy(2 * X[:, 0], 0.3)


def regressor(rate=0.05):
    return fitted(mlp(2, 1, rate), lambda out, y: F.mse_loss(out[:, 0], y), Y)


def entry(result):
    return result.summary["methods"]["network"]


def test_every_form_of_the_same_rows_gives_the_same_audit():
    net, sets = regressor(), [TensorDataset(X[at], Y[at]) for at in (TRAIN, TEST)]
    forms = [
        [pc.Dataset(*(each.numpy() for each in own.tensors)) for own in sets],
        [own.tensors for own in sets],
        sets,
        [DataLoader(own, 37) for own in sets],
    ]
    found = [pc.audit(net, train, test=test, budget=1e-6, draws=50) for train, test in forms]
    assert len({each.summary["run"] for each in found}) == 1


class Jittered(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + 0.05 * torch.randn(2), y


def test_a_loader_that_shuffles_and_augments_keeps_its_labels_and_adds_no_spread():
    net = regressor(0)
    loader = DataLoader(Jittered(X[TEST], Y[TEST]), 32, shuffle=True)
    once = ((x, y) for x, y in loader)  # of unknown length, so it is never held whole
    state = torch.get_rng_state()
    result = pc.audit(net, test=once)
    assert entry(result)["rmse"] < 0.45
    assert result.summary["audit"]["reading"]["draws"] == 1
    assert torch.equal(state, torch.get_rng_state())


class Text(nn.Module):
    """As Hugging Face models are: keywords, a mask, attention's own rate, and a mapping back."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(20, 8), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask, labels=None):
        assert labels is None
        h, mask = self.words(input_ids), attention_mask[:, None].bool()
        h = F.scaled_dot_product_attention(h, h, h, mask, 0.2 if self.training else 0.0)
        pooled = (h * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return OrderedDict(logits=self.out(pooled), hidden_states=(h,))


def test_batches_of_mappings_whose_lengths_differ(tmp_path, call):
    def batch(length):
        ids = torch.randint(20, (50, length))
        mask = (torch.arange(length) < torch.randint(3, length + 1, (50, 1))).long()
        share = ((ids < 10) * mask).sum(1) / mask.sum(1)
        return {"input_ids": ids, "attention_mask": mask, "labels": (share > 0.5).long()}

    net, batches = Text(), [batch(length) for length in range(4, 10)]
    optimiser = torch.optim.Adam(net.parameters(), 0.03)
    for own in map(batch, [8] * 100):
        optimiser.zero_grad()
        y = own.pop("labels")
        F.cross_entropy(net(**own)["logits"], y).backward()
        optimiser.step()
    with torch.no_grad():
        own = [
            torch.stack([net(b["input_ids"], b["attention_mask"])["logits"] for _ in range(200)])
            .softmax(-1)
            .mean(0)[range(50), b["labels"]]
            for b in batches
        ]
    result = pc.audit(net.eval(), test=[each | {"text": ["…"] * 50} for each in batches])
    assert entry(result)["log_likelihood"] == pytest.approx(
        torch.cat(own).log().mean().item(), abs=0.02
    )
    assert result.summary["audit"]["reading"]["dropout"] == [{"module": "", "rate": 0.2}]
    assert not any("row is" in each["group"] for each in entry(result)["calibration_groups"])
    assert "is read as the logits" in result.save(tmp_path).read_text(encoding="utf-8")
    assert "functions" not in result.plot()
    assert pc.load(tmp_path).summary == result.summary
    assert call("report", tmp_path)[1].startswith("How it was read The network's output (out['l")


def test_an_ensemble_and_a_function_that_draws():
    nets = [regressor() for _ in range(3)]
    result = audited(nets, Y, draws=None)
    own = np.concatenate([loop(each, count=1) for each in nets])
    np.testing.assert_allclose(result.lead.at(result.test.x)[0], own, atol=1e-5)
    assert result.lead.record.finite
    result = audited(lambda x: nets[0](x) + 0.3 * np.random.standard_normal(), Y)  # noqa: NPY002
    assert entry(result)["function_sd"]["test"] == pytest.approx(0.3, rel=4.5 / 20)
    with pytest.raises(pc.InputError, match="no method can fit it"):
        audited(nets, Y, methods=["meanfield"])


@pytest.mark.parametrize(("classes", "ignored"), [(3, None), (3, 255), (1, None)])
def test_each_pixel_has_a_class_and_each_image_is_one_unit(classes, ignored):
    x = torch.randn(260, 1, 20, 20) + torch.randn(260, 1, 1, 1)
    z = x[:, 0] + 0.3 * torch.randn(260, 1, 1)  # the pixels of an image err together
    y = torch.bucketize(z, torch.tensor([-0.5, 0.5] if classes > 1 else [0.0]))
    net = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Dropout2d(0.1), nn.Conv2d(4, classes, 1))
    logits = (lambda out: out) if classes > 1 else (lambda out: torch.cat([0 * out, out], 1))
    fitted(net, lambda out, y: F.cross_entropy(logits(out), y), y[..., :4, :4], x[..., :4, :4], 80)
    y[:, :5] = y[:, :5] if ignored is None else ignored
    result = audited(net, y, x=x, draws=20, ignore_label=ignored)
    own = loop(lambda x: logits(net.train()(x)).softmax(1), x, 20).mean(axis=0).argmax(axis=1)
    right = (own == y[TEST].numpy())[y[TEST] != 255]
    assert entry(result)["accuracy"] == pytest.approx(right.mean(), abs=0.02)
    assert len(np.unique(result.test.clusters)) == 60
    apart = result.test.take(np.arange(len(result.test)))
    apart.blocks = None
    assert entry(result)["log_likelihood_se"] > 2 * result.lead.score(apart)["log_likelihood_se"]


def test_a_forecast_has_a_noise_for_each_step():
    sd = torch.tensor([0.1, 0.2, 0.4])[:, None]
    y = noisy(X[:, None].expand(-1, 3, -1), sd)
    net = fitted(Module(lambda m, x: m.a(x).view(-1, 3, 2), a=nn.Linear(2, 6)), F.mse_loss, y)
    noise = audited(net, y).lead.noise()[0, 0].reshape(3, 2)
    np.testing.assert_allclose(noise, sd.expand(3, 2), rtol=4.5 / 600**0.5)


def test_what_precedes_the_first_dropout_is_computed_once_for_each_batch():
    calls, head = [], regressor()
    backbone = Module(lambda _, x: calls.append(1) or x + 1)
    net = Module(lambda m, x: m.head(m.backbone(x).sub_(1)), backbone=backbone, head=head)
    counts = []
    for draws in (10, 200):
        calls.clear()
        result = audited(net, Y, False, draws=draws)
        counts.append(len(calls))
    assert counts[0] == counts[1]
    own = loop(head.train()).mean(axis=0)[:, 0] - Y[TEST].numpy()
    assert entry(result)["rmse"] == pytest.approx(np.sqrt(np.square(own).mean()), rel=0.03)


def test_rows_are_sampled_where_their_draws_would_not_fit(monkeypatch):
    monkeypatch.setattr(batched, "MOST_VALUES", 22_000)
    result = audited(regressor(), Y, False)
    assert 40 < len(result.test) <= 100
    assert entry(result)["rmse"] < 0.45
    assert "of the 300 test rows" in " ".join(result.summary["data"]["notes"])


def test_bad_rows_are_named():
    net = mlp(2, 1)
    for test, said in [
        (X, "must be a Dataset, a pair"),
        ((X, Y[:9]), "500 rows of inputs but 9 targets"),
        ([{"x": X, "price": Y}], "the target under 'labels'"),
        (iter(()), "has no rows"),
        ((X[:, :1], Y), "fails on the first batch"),
    ]:
        with pytest.raises(pc.InputError, match=said):
            pc.audit(net, test=test)


def test_a_folder_keeps_the_work_and_refuses_another_audit(tmp_path):
    result = audited(net := regressor(), Y, folder=tmp_path)
    assert pc.load(tmp_path).summary == audited(net, Y, folder=tmp_path).summary == result.summary
    with pytest.raises(pc.InputError, match="a different run"):
        audited(net, Y, folder=tmp_path, draws=50)


def test_the_command_takes_rows_and_an_output_from_a_file(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
        "net = nn.Sequential(nn.Dropout(0.01), nn.Linear(1, 1))\n"
        "net[1].weight.data[:], net[1].bias.data[:] = 1, 0\n"
        "x = torch.randn(99, 1)\nrows = x, 5 + 3 * x + 0.1 * torch.randn(99, 1)\n"
        "def unscaled(out):\n    return 5 + 3 * out\n"
    )
    command = ["audit", "mine.py:net", "--test", "mine.py:rows", "--out", "run"]
    assert "not in the targets' units" in call(*command)[2]
    assert call(*command, "--output", "mine.py:unscaled", "--dropout", "0")[0] == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text(encoding="utf-8"))
    assert (summary["data"]["train_rows"], summary["methods"]["network"]["rmse"] < 0.15) == (
        0,
        True,
    )


class Graphs(NamedTuple):
    """As a library of molecules has it: the target is not the last, and some parts are absent."""

    x: torch.Tensor
    Y: torch.Tensor
    weights: torch.Tensor
    mask: None = None


class Graph:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def to_dict(self):
        return {"x": self.x[:, :1], "edges": self.x[:, 1:], "y": self.y}


class OfGraphs(Module):
    def forward(self, x, edges):
        return self.inner(torch.cat([x, edges], 1))


@pytest.mark.parametrize(
    ("batch", "wrapped"),
    [
        (
            lambda x, y: Graphs(x, y, torch.ones(len(y))),
            lambda net: Module(lambda m, x: m.a(x), a=net),
        ),
        (lambda x, y: {"image": x, "label": y, "file": ["a"] * len(y)}, lambda net: net),
        (lambda x, y: {"values": x, "future_values": y}, lambda net: net),
        (Graph, lambda net: OfGraphs(None, inner=net)),
    ],
    ids=["named tuple", "one tensor under any name", "forecast", "graphs"],
)
def test_the_batches_of_other_libraries(batch, wrapped):
    net = regressor()
    found = pc.audit(wrapped(net).eval(), test=[batch(X[TEST], Y[TEST])], draws=2)
    wanted = F.mse_loss(net(X[TEST])[:, 0], Y[TEST]).sqrt().item()
    assert found.summary["methods"]["plain"]["rmse"] == pytest.approx(wanted, rel=1e-4)


def test_the_logits_of_several_members_are_not_taken_for_more_classes():
    y, inner = (Y > 0).long(), mlp(2, 6)
    net = Module(lambda m, x: m.inner(x).view(-1, 3, 2), inner=inner)
    fitted(net, lambda out, y: F.cross_entropy(out.flatten(0, 1), y.repeat_interleave(3)), y)
    with pytest.raises(pc.InputError, match="several members"):
        audited(net, y, False)
    assert entry(audited(net, y, False, output=lambda out: out.mean(1)))["accuracy"] > 0.9


@pytest.mark.parametrize("streamed", [False, True])
def test_a_head_never_sees_the_later_steps_of_a_sequence(streamed):
    """Each step's target is the next step's input."""
    walk = torch.randn(500, 4).cumsum(1)
    x, y = walk[:, :-1], walk[:, 1:]
    net = fitted(Module(lambda m, x: m.a(x[..., None])[..., 0], a=mlp(1, 1)), F.mse_loss, y, x)
    train = [({"x": x[TRAIN]}, y[TRAIN])] if streamed else (x[TRAIN], y[TRAIN])
    summary = pc.audit(net, train, test=(x[TEST], y[TEST]), draws=20, budget=1e-6).summary
    assert "applied once" in summary["recommendation"]["skipped"]["head"]
