"""Hundreds of classes, labels or targets: bounded memory, and no verdict that the bound made."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import judging, posterior_of
from torch import nn

import ppl_compare as pc
from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.checks.fidelity.verdict import Criterion, Place, decide
from ppl_compare.data.probes import held_out_probes, make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.reference.monitor import prior_weights
from ppl_compare.report.page import FIGURES

pytestmark = pytest.mark.filterwarnings("ignore:HMC would need", "ignore:The labels are taken")
X = np.random.default_rng(0).normal(size=(250, 3))


def classifier(classes):
    """With the class that it predicts at each row."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, classes))
    return net, net.eval()(torch.tensor(X).float()).argmax(axis=1).numpy()


def with_targets(count):
    return Problem.pose(pc.Model([]), pc.Dataset(X, X @ np.ones((3, count))))


def test_an_audit_of_many_classes_takes_those_that_no_row_has_in_bounded_memory():
    net, y = classifier(300)
    unseen = max({*range(300)} - {*y})
    train, test = pc.Dataset(X[:40], y[:40]), pc.Dataset(X[-5:], [*y[-5:-1], unseen])
    with pytest.warns(UserWarning, match="positions, from 0, among the network's 300 outputs"):
        result = pc.audit(net, train, test=test, budget=1e-3)
    assert result.lead.encoding.classes == tuple(range(300))
    assert np.isfinite(result.summary["methods"]["network"]["log_likelihood"])
    assert sum(map(len, result.probes.values())) * 300 < 10_000
    tracemalloc.start()
    drawn = {name: FIGURES[name](result) for name in ("functions", "predictions")}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # one plotted line, all at once, takes 290 MB
    assert drawn["predictions"].axes[0].get_xticklabels()[-1].get_text() == "others"


@pytest.mark.parametrize(("outputs", "points"), [(20, 200), (50, 80), (100, 20), (3_000, 2)])
def test_a_region_is_cut_to_a_sample_of_its_usual_points(outputs, points):
    encoding = with_targets(outputs).encoding
    usual, cut = (make_probes(each, X, -X, 0) for each in (with_targets(1).encoding, encoding))
    for region, x in usual.items():
        assert len(cut[region]) == min(points, len(x))
        assert np.isin(cut[region], x).all()
    np.testing.assert_array_equal(held_out_probes(encoding, -X, 0), cut["test"])


def test_a_region_that_was_cut_to_a_few_points_cannot_acquit(rng, monkeypatch):
    problem = with_targets(2)

    def drawn():
        weights = prior_weights(problem.network, 4_000, rng) | {"noise_sd": np.ones((1, 4_000, 2))}
        chains = {name: each.reshape(4, -1, *each.shape[2:]) for name, each in weights.items()}
        return posterior_of(pc.Model([]), problem.data, chains, certified=True)

    reference, true = drawn(), drawn()
    narrow = replace(true, draws={name: each / 20 for name, each in true.draws.items()})

    def verdicts(posterior):
        entry = judging(reference, problem.data, {"train": X[:5]}, X[:5]).entry(posterior, True)
        return {entry["verdict"], entry["predictive_verdict"]}

    assert verdicts(true) == {"faithful"}
    monkeypatch.setattr("ppl_compare.data.probes.MOST_VALUES", 20)
    assert verdicts(true) == {"inconclusive"}
    assert verdicts(narrow) == {"unfaithful"}


@pytest.mark.parametrize(("points", "word"), [(2, "inconclusive"), (20, "unfaithful")])
def test_an_average_over_very_few_points_convicts_only_of_a_gross_error(points, word):
    mild = Criterion(Estimate(0.4, 0.35, 0.45), 0.25, "distance", Place(), "marginal")
    assert decide([mild], few=points).verdict == word


def test_labels_that_may_be_no_positions_are_asked_about():
    net, y = classifier(30)
    unsure = np.arange(len(X)) % 29 + 1
    for labels in (y + 1, unsure):
        with pytest.raises(pc.InputError, match=r"may count from 1\. If so, subtract 1"):
            pc.audit(net, pc.Dataset(X, labels))
    stated = {"kind": "categorical", "classes": 30}
    with pytest.raises(pc.InputError, match="label 30, but the 30 classes are 0 to 29"):
        pc.audit(net, pc.Dataset(X, unsure + 1), likelihood=stated)
    model = pc.Model(likelihood=stated)
    assert Problem.pose(model, pc.Dataset(X, unsure)).y.argmax(axis=1).tolist() == [*unsure]


def test_ratings_that_a_network_of_quantiles_predicts_are_not_taken_for_classes():
    quantiles = nn.Linear(3, 9)
    quantiles.weight.data[:], quantiles.bias.data[:] = torch.eye(3)[0], torch.linspace(2, 4, 9)
    with pytest.raises(pc.InputError, match="which an output predicts as numbers"):
        pc.audit(quantiles, pc.Dataset(X, (3 + X[:, 0]).round().clip(0, 6).astype(int)))
