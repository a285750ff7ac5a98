"""`all`, the recommendation, and handing it over."""

import io
import json
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn

import ppl_compare as pc
from ppl_compare.api.audit import Audit, Request
from ppl_compare.data.problem import Problem
from ppl_compare.estimators import BayesianClassifier, BayesianRegressor
from ppl_compare.methods import deadline, registry
from ppl_compare.methods.plan import Plan
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.report.summary import of_recommendation
from ppl_compare.store.cache import Cache


def entry(seconds, verdict="unfaithful", calibration="calibrated", covered=0.5, **more):
    return {
        "seconds": seconds,
        "verdict": verdict,
        "predictive_verdict": verdict,
        "calibration_verdict": calibration,
        "mass_covered": {"test": covered},
        "distance": {"test": 1.05 - covered},
        "log_likelihood": -seconds,
        "converged": True,
        "passes": 1,
    } | more


def scored(log_likelihood, passes=1, aurc=0.1, verdict="inconclusive", **more):
    """With a standard error of about 0.01 in a difference of log-likelihoods."""
    jitter = 0.0011 * np.random.default_rng(round(-1e4 * log_likelihood)).normal(size=40)
    estimates = {"prediction": [log_likelihood, *log_likelihood + jitter], "referral": [aurc] * 41}
    figures = {"jackknife": {"rows": 10_000, **estimates}, "risk_coverage": {"risk": [0.2]}}
    return entry(1, verdict, passes=passes, settings={"temperature": 2}, **more) | figures


HMC = {"hmc": entry(0.1, "faithful")}


def test_the_cheapest_that_is_faithful_and_not_miscalibrated_is_named():
    methods = HMC | {
        "dear": entry(9, "faithful"),
        "unsure": entry(5, "faithful", "inconclusive"),
        "off": entry(3, "faithful", "miscalibrated"),
        "wrong_predictions": entry(2, "faithful", predictive_verdict="unfaithful"),
        "close": entry(1, "inconclusive"),
        "tabulated": entry(0, "faithful", passes=None),
    }
    found = of_recommendation(methods, "certified", {})
    assert found["method"] == "unsure"
    assert "could not decide its calibration. Also passing: dear." in found["reason"]


def test_if_none_passes_the_nearest_is_named_or_the_model_is_blamed():
    found = of_recommendation(
        HMC | {"far": entry(1), "near": entry(2, covered=0.8)}, "certified", {}
    )
    assert found["method"] is None
    assert "The nearest is near, which is unfaithful" in found["reason"]
    off = dict.fromkeys(("hmc", "right"), entry(1, "faithful", "miscalibrated"))
    assert "change the model" in of_recommendation(off, "certified", {})["reason"]


@pytest.mark.parametrize("grade", ["provisional", "none"])
def test_without_a_certificate_it_is_the_cheapest_that_the_held_out_rows_cannot_fault(grade):
    def named(**methods):
        found = of_recommendation(HMC | methods, grade, {})
        return found["method"], found["evidence"], found["cause"]

    assert named(langevin=entry(1, "faithful")) == (None, None, "unproven")
    network = scored(-0.30, passes=50)
    assert named(network=network, plain=scored(-0.31)) == ("plain", "held-out", "held_out")
    assert named(network=network, plain=scored(-0.40))[0] == "network"
    assert named(network=network, plain=scored(-0.31), head=scored(-0.305))[0] == "head"
    off = scored(-0.29, calibration="miscalibrated")
    assert named(network=network, plain=off)[0] == "network"
    assert named(network=scored(-0.5), plain=off) == ("plain", "held-out", "all_miscalibrated")
    for cost in (None, 10):  # a module with no graph cannot `predict`
        found = of_recommendation({"plain": off | {"prediction_cost": cost}}, "none", {})
        assert ("--conformal" in found["headline"]) == bool(cost)


def test_it_says_which_remedy_serves_which_use():
    methods = {
        "network": scored(-0.4, 50, aurc=0.05),
        "plain": scored(-0.5),
        "scaled": scored(-0.3),
    }
    found = of_recommendation(methods, "none", {})
    assert found["by_use"] == {"prediction": "scaled", "referral": "network", "novelty": {}}
    assert found["reason"].startswith("Turn MC dropout off, and divide the logits by a temperature")
    assert "For referring doubtful cases, network is better. It gains 0.10 nats" in found["reason"]


def test_a_faithful_method_that_predicts_worse_than_the_network_is_not_named():
    for fit, wanted in ((-0.31, ("gp", "reference")), (-0.5, ("network", "held-out"))):
        methods = {
            "network": scored(-0.3, verdict="unfaithful"),
            "gp": scored(fit, verdict="faithful"),
        }
        found = of_recommendation(HMC | methods, "certified", {})
        assert (found["method"], found["evidence"]) == wanted


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(700, 2)) @ [[1, 0.9], [0, 0.4]], columns=["dose", "age"])
    table["response"] = table["dose"] - table["age"] + rng.normal(size=700)
    table[:300].to_csv(tmp_path / "my rows.csv", index=False)
    table[300:].to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "my rows.csv", tmp_path / "new.csv", table["response"][300:].to_numpy()


def test_from_an_unfaithful_dropout_to_predictions_by_what_to_use_instead(call, files, tmp_path):
    rows, new, y = files
    own = ("--target", "response", "--model", "linear", "--test-fraction", 0.5, "--drop-inputs")
    status, out, _ = call(
        "run", rows, *own, "--drop-rate", 0.2, "--out", folder := tmp_path / "run"
    )
    assert status == 0
    command = out.partition("To find a faithful method, run: ")[2].splitlines()[0]
    status, _, err = call("predict", folder, new, "--method", "recommended")
    assert status == 2
    assert "--methods all" in err

    program, *arguments = shlex.split(command)
    status, out, err = call(*arguments)
    assert (program, status, err.count("using the stored fit")) == ("ppl-compare", 0, 3)
    result = pc.load(folder)
    methods, best = result.summary["methods"], result.summary["recommendation"]["method"]
    assert {*methods} == {*registry.METHODS}
    faithful = {name for name in methods if methods[name]["verdict"] == "faithful"} - {"hmc"}
    assert faithful == {"gp", "laplace", "lowrank", "langevin"}
    assert best == min(faithful, key=lambda name: methods[name]["seconds"])
    assert f"Use {best}" in out
    assert "To find a" not in out
    assert f"Use {best}" in (folder / "report.html").read_text(encoding="utf-8")
    assert (folder / "figures" / "cost.png").exists()

    def predicted(*options):
        status, out, err = call("predict", folder, new, *options)
        assert status == 0
        return pd.read_csv(io.StringIO(out)), err

    assert predicted("--method", "recommended")[0].equals(predicted("--method", best)[0])
    table, err = predicted("--method", "dropout", "--conformal", "--level", 0.8)
    assert "does not mend the uncertainty about the function" in err
    assert ((table["lower"] <= y) & (y <= table["upper"])).mean() == pytest.approx(0.8, abs=0.12)

    # The module's draws are fewer, and alone they still pass; far fewer would not.
    laplace, points = result.posteriors["laplace"], torch.tensor(result.points.to_numpy())
    for module, passes in ((laplace.to_torch(), True), (laplace.to_torch(8), False)):
        f = module(points).numpy()
        assert len(f) < 1_000
        judged = result.judge(f, noise_sd=laplace.noise()[0].item(), finite=True).summary
        assert (judged["methods"]["yours"]["verdict"] == "faithful") == passes


def test_all_leaves_out_what_does_not_suit_and_keeps_what_does_not_finish(line):
    model = pc.Model([], likelihood="student-t")
    few = {name: {"max_steps": 5, "draws": 50} for name in ("dropout", "meanfield")}
    found = pc.compare(model, line, methods="all", budget=1e-9, options=few).summary
    assert "gp takes no student-t" in found["recommendation"]["skipped"].pop("gp")
    assert {*found["methods"]} == {*registry.METHODS} - {"gp"}
    for name in ("map", "ensemble", "laplace", "lowrank", "langevin", "mixture"):
        own = found["methods"][name]
        assert (own["converged"], own["settings"]["out_of_time"]) == (False, True)
        assert own["log_likelihood"] is not None
    with pytest.raises(pc.InputError, match="gp takes no student-t"):
        pc.compare(model, line, methods=["all", "gp"])


@pytest.mark.parametrize(
    ("method", "options"), [("map", {}), ("lowrank", {}), ("langevin", {"batch_size": 8})]
)
def test_a_fit_winds_down_as_its_time_ends(line, method, options):
    ticks = iter(range(10**9))
    with deadline.within(300, ticks.__next__):
        posterior = pc.fit(pc.Model([3]), line, method, **options)
    assert next(ticks) < 310
    assert not posterior.converged
    assert posterior.score(line)["rmse"] < 0.7 * line.y.std()


def test_a_fit_that_was_cut_short_is_made_again_only_with_more_time(line, tmp_path):
    cache, plan = Cache(tmp_path), Plan.of(Problem.pose(pc.Model([]), line), "map", 0, {})
    with deadline.within(0):
        assert (first := cache.fit(plan).record) == cache.fit(plan).record
    assert (first.converged, cache.fit(plan).converged) == (False, True)


def test_a_users_method_and_label_take_the_place_of_a_built_in_one(
    line, monkeypatch, here, tmp_path
):
    options = {"ensemble": {"method": "meanfield", "max_steps": 2, "draws": 10}}
    table = pc.grid(line, folder=tmp_path, models="linear", methods=["ensemble"], options=options)
    assert table["error"].isna().all()
    monkeypatch.setattr(registry, "REGISTERED", {})
    pc.register_method("laplace", lambda joint, seed, count=7: np.ones((count, joint.size)))
    assert pc.fit(pc.Model([3]), line, "laplace", count=3).shape == (1, 3)
    with pytest.raises(pc.InputError, match="is taken"):
        pc.register_method("dropout", print)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.hidden = nn.Linear(6, 1), nn.Linear(3, 6)

    def forward(self, x):
        h = self.hidden(x)
        return self.out(nn.functional.dropout(h * h.sigmoid(), 0.3, self.training))


def perceptron(outputs):
    return nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, outputs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "size", "weight_decay"),
    [
        (lambda: perceptron(1), 1, None),
        (lambda: perceptron(1), 30, None),  # sampled in standardised units
        (lambda: perceptron(2), 10, None),
        (lambda: perceptron(1), 1, 1e-3),
        (Gated, 1, None),
    ],
)
def test_in_an_audit_the_methods_start_from_the_trained_network(build, size, weight_decay, rng):
    torch.manual_seed(0)
    net, x = build(), np.column_stack([size * (1 + rng.normal(size=(50, 2))), np.full(50, 2.0)])
    train = pc.Dataset(x, size * rng.normal(size=50))
    scaled = {"kind": "heteroscedastic", "scale": "log-variance"} if size == 10 else None
    stated = {"likelihood": scaled, "weight_decay": weight_decay, "methods": ["all"]}
    job = Audit.prepare(net, train, None, Request(lambda out: out, budget=1e-6, **stated))
    plan = job.comparison.plans["langevin"]
    problem, average = plan.problem, job.network.weight_average()
    draws = problem.bound.parameters(NUMPY, plan.options.start[None, None])
    start = WeightPosterior(problem.bound, problem.encoding, draws, average.record)
    assert problem.bound.spec.standardize == (size > 1)
    assert start.at(x) == pytest.approx(average.at(x), abs=1e-4 * size)
    assert start.noise(x) == pytest.approx(average.noise(x), rel=6e-3)
    assert {"map", "laplace", "langevin"} <= {*job.comparison.timed}
    for name in ("map", "meanfield"):
        own = job.comparison.plans[name]
        first = replace(own, options=replace(own.options, max_steps=1)).run()
        assert first.at(x).mean((0, 1)) == pytest.approx(average.at(x)[0, 0], abs=0.3 * size)
    if build is Gated:
        assert problem.network.last_layer == ["out.weight", "out.bias"]
        first = replace(plan, options=replace(plan.options, max_steps=2, batch_size=10)).run()
        assert first.at(x).mean((0, 1)) == pytest.approx(average.at(x)[0, 0], abs=0.01)


def test_an_audit_recommends_too(call, files, tmp_path):
    rows, new, _ = files
    (script := tmp_path / "net.py").write_text(
        "import torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
        "net = nn.Sequential(nn.Dropout(0.3), nn.Linear(2, 1))\n"
    )
    own = ("--target", "response", "--test", new, "--weight-decay", 1e-3, "--out", tmp_path / "a")
    out = call("audit", f"{script}:net", rows, *own)[1]
    command = out.partition("method, run: ")[2].replace("--methods all", "--methods gp,langevin")
    assert call(*shlex.split(command)[1:], "--require", "langevin")[0] == 0
    summary = json.loads((tmp_path / "a" / "summary.json").read_text(encoding="utf-8"))
    assert summary["recommendation"]["method"] in ("gp", "laplace", "lowrank", "langevin")


def test_the_estimators_take_text_columns_as_fit_does(rng):
    table = pd.DataFrame(
        {"site": [*"abc"] * 20, "dose": rng.normal(size=60)}, index=range(60, 0, -1)
    )
    y = 3.0 * (table["site"] == "b") + table["dose"] + 0.1 * rng.normal(size=60)
    regressor = clone(BayesianRegressor("linear", "laplace")).fit(table, y)
    wanted = pc.fit(pc.Model.load("linear"), pc.Dataset(table, y), "laplace").predict(table)
    assert regressor.predict(table) == pytest.approx(wanted["mean"].to_numpy())
    assert [*regressor.feature_names_in_] == ["site", "dose"]
    assert regressor.score(table, y) > 0.99
    with pytest.raises(ValueError, match="feature names"):
        regressor.predict(table[["dose"]])
    labels = np.where(table["site"] == "b", "yes", "no")
    classifier = BayesianClassifier("linear", "map").fit(table.astype({"site": "category"}), labels)
    assert (classifier.predict(table) == labels).all()
