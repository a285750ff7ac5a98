"""`to_torch`, and conformal prediction."""

import csv
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    OTHER_LIKELIHOODS,
    STANDARD_ERRORS,
    VARIANTS,
    linear,
    posterior_of,
    random_problem,
)
from torch import nn
from trained import Module

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior import conformal

EVERY = VARIANTS | OTHER_LIKELIHOODS


def from_the_prior(problem, rng, shape=(2, 6)):
    draws = problem.bound.parameters(NUMPY, rng.normal(size=(*shape, problem.bound.size)))
    return replace(posterior_of(problem.bound.spec, problem.data, draws), train=problem.data)


def assert_serves(module, posterior, x, given=None):
    wanted = np.concatenate(
        posterior.functions(x if given is None else given).to_numpy()[:, module.kept]
    )
    assert module(torch.tensor(x)).numpy() == pytest.approx(wanted, abs=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("variant", EVERY)
def test_the_module_gives_the_functions(variant, rng):
    problem = random_problem(rng, *EVERY[variant])
    posterior, x = from_the_prior(problem, rng), problem.data.x
    module = posterior.to_torch(4)
    assert module.kept == [0, 3]
    assert_serves(module, posterior, x)
    everything = module.all_functions(torch.tensor(x)).numpy()
    assert everything == pytest.approx(
        np.concatenate(posterior.at(x)[:, [0, 3]]), rel=1e-3, abs=1e-3
    )
    for name, values in posterior.likelihood_parameters().items():
        assert getattr(module, name).numpy() == pytest.approx(values[[0, 3, 6, 9]])


@pytest.mark.parametrize("method", ["dropout", "laplace", "map"])
@pytest.mark.parametrize("traced", [False, True])
def test_the_module_can_be_saved_and_exported(method, traced, line):
    x, model = torch.tensor(line.x).float(), pc.Model([5])
    if traced:
        net = nn.Sequential(nn.Linear(2, 5), nn.LayerNorm(5), nn.Dropout(0.2), nn.Linear(5, 1))
        model = pc.Model.from_torch(net, example=x[:2])
    posterior = pc.fit(
        model, line, method, max_steps=20, **({"drop_rate": 0.3} if method == "dropout" else {})
    )
    assert_serves(module := posterior.to_torch(7), posterior, line.x)
    assert not [*module.parameters()]
    torch.save(module, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    exported = torch.export.export(
        module, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False
    )
    for other in (loaded, exported.module(), module.train()):
        torch.testing.assert_close(other(x[:9]), module(x)[:, :9])


def test_the_module_encodes_categories_and_gaps_as_the_fit_did(rng):
    table = pd.DataFrame({"kind": [*"abc"] * 8, "size": 1e3 + rng.normal(size=24), "same": 1.0})
    with pytest.warns(UserWarning, match="Left out as constant"):
        problem = Problem.pose(pc.Model([4]), pc.Dataset(table, 50 * rng.normal(size=24)))
    with pytest.warns(UserWarning, match="Left out as constant"):
        posterior = from_the_prior(problem, rng)
    new = pd.DataFrame({"kind": ["c", None, "z"], "size": [np.nan, 1e3, 999], "same": 1.0})
    x = np.array([[2, np.nan, 1], [np.nan, 1e3, 1], [7, 999, 1]])
    with pytest.warns(UserWarning, match="kind|size"):
        assert_serves(posterior.to_torch(12), posterior, x, new)
    with pytest.raises(pc.InputError, match="give the 3 input columns"):
        posterior.to_torch(2)(torch.zeros(5, 4))


def test_with_no_verdict_it_keeps_enough_draws_to_stand_for_all(rng):
    posterior = from_the_prior(random_problem(rng, pc.Model([])), rng, (4, 1_000))
    f = posterior.to_torch()(torch.ones(1, 3))
    assert 64 < len(f) < 600
    assert f.std().item() == pytest.approx(posterior.functions([[1, 1, 1]]).std().item(), rel=0.15)
    assert len(replace(posterior, train=None).to_torch().kept) == 1_000


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_process_is_served_with_each_rows_own_distribution(activation, line):
    model = pc.Model([3], activation=activation, prior={"weight_sd": "learned"})
    posterior, x = pc.fit(model, line, "gp", draws=200), torch.tensor(2 * line.x)
    module, wanted = posterior.to_torch(200), posterior.map_predictive(2 * line.x, lambda p, _: p.f)
    np.testing.assert_allclose(module(x), wanted[0], atol=1e-6)
    few = posterior.to_torch(2)
    exported = torch.export.export(
        few, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False
    )
    torch.testing.assert_close(exported.module()(x[:3]), few(x[:3]))


def test_an_exported_recurrent_network_takes_any_number_of_rows(rng):
    net = Module(
        lambda m, x: m.b(m.a(x)[1][-1]), a=nn.GRU(1, 3, batch_first=True), b=nn.Linear(3, 1)
    )
    x = torch.randn(9, 3, 1)
    problem = Problem.pose(
        pc.Model.from_torch(net, example=x), pc.Dataset(x.numpy(), x[:, 0].numpy())
    )
    module = from_the_prior(problem, rng).to_torch(2)
    exported = torch.export.export(
        module, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False
    )
    torch.testing.assert_close(exported.module()(x[:4]), module(x[:4]))


def overconfident(kind, rng):
    """A posterior that is three times too sure of itself, and a source of rows."""

    def rows(count):
        x = rng.uniform(-2, 2, (count, 1))
        noisy = x[:, 0] + rng.normal(size=count)
        y = {
            "gaussian": noisy,
            "log-normal": np.exp(noisy),
            "poisson": rng.poisson(np.exp(1.5 * noisy)),
            "categorical": np.array([*"abc"])[np.digitize(noisy, [-0.7, 0.7])],
            "bernoulli": np.column_stack([noisy > 0, noisy > 0.5]),
        }[kind]
        return pc.Dataset(x, y, task="regression" if kind == "poisson" else None)

    noise = {"noise_sd": 0.3} if kind in ("gaussian", "log-normal") else {}
    slopes = {"categorical": [-6.0, 0.1, 6.0], "bernoulli": [6.0, 6.0]}.get(kind, [1.0])
    model, train = linear(1, likelihood={"kind": kind, **noise}), rows(60)
    posterior = posterior_of(model, train, {"w0": np.array(slopes)[None, None, None]})
    return replace(posterior, train=train), rows


@pytest.mark.filterwarnings("ignore:.*outside the training range")
@pytest.mark.parametrize("kind", ["gaussian", "log-normal", "poisson", "categorical", "bernoulli"])
def test_conformal_prediction_covers_new_rows_from_only_a_few(kind, rng):
    posterior, rows = overconfident(kind, rng)

    def covered(table, new):
        y = new.y[:, 0]
        if "lower" in table:
            assert kind == "gaussian" or table["lower"].min() >= 0
            return ((table["lower"] <= y) & (y <= table["upper"])).mean()
        sets = table.filter(regex="^set|^label").iloc[:, -1 if kind == "categorical" else 0]
        sets = table.get("set_y0", sets).astype(str)
        names = y if kind == "categorical" else y.astype(int).astype(str)
        return np.mean([name in own.split("|") for name, own in zip(names, sets, strict=True)])

    pairs = ((rows(19), rows(200)) for _ in range(150))
    shares = [covered(posterior.predict(new.x, 0.9, conformal=held), new) for held, new in pairs]
    error = 4.5 * np.std(shares) / np.sqrt(len(shares))
    assert error < 0.035
    assert (
        0.9 - error
        < np.mean(shares)
        < 0.9 + error + 0.05 * (kind not in ("gaussian", "log-normal"))
    )
    new = rows(5_000)
    assert covered(posterior.predict(new.x, 0.9), new) < 0.9 - 2 * error


@settings(derandomize=True, database=None, max_examples=60)
@given(st.lists(st.floats(-1e6, 1e6), min_size=10, max_size=40), st.floats(0.01, 0.9))
def test_each_left_out_score_is_covered_often_enough(scores, level):
    """Exchangeability, exactly: any of them could have been the new one."""
    each = np.array(scores)[:, None]
    limits = [conformal.limits(np.delete(each, i, 0), level, ["y"]) for i in range(len(each))]
    assert (each <= limits).mean() >= level - 1e-9


def test_conformal_prediction_refuses_too_few_rows_and_rows_that_were_fitted(rng):
    posterior, rows = overconfident("gaussian", rng)
    with pytest.raises(pc.InputError, match="needs 19 held-out values of y, and there are 18"):
        posterior.predict([[0.0]], conformal=rows(18))
    with pytest.raises(pc.InputError, match="repeats a training row"):
        posterior.predict([[0.0]], conformal=posterior.train)


def on_switches(kind, count, rng):
    """A posterior on five binary inputs, whose rows repeat by chance, and a source of rows."""
    slopes = np.array([1.6, -0.8, 0.4, -0.2, 0.1])

    def rows(count):
        x = rng.choice([-1.0, 1.0], (count, 5))
        f, noise = x @ slopes, rng.logistic(size=count)
        y = {
            "classes": f + noise > 0,
            "nearly certain classes": f + noise / 12 > 0,
            "counts": rng.poisson(np.exp(f)),
            "amounts, many of them 0": (f + noise).clip(0),
        }[kind]
        return pc.Dataset(x, y, task=None if "classes" in kind else "regression")

    likelihood = {"kind": "poisson"} if kind == "counts" else {"noise_sd": 1.0}
    w = slopes[:, None] * ([-0.5, 0.5] if "classes" in kind else 1)
    model = linear(5, likelihood={} if "classes" in kind else likelihood)
    posterior = posterior_of(model, train := rows(count), {"w0": w[None, None]})
    return replace(posterior, train=train), rows


def share_covered(table, y):
    if "set" in table:
        return np.mean([str(a) in own.split("|") for a, own in zip(y, table["set"], strict=True)])
    return ((table["lower"] <= y) & (y <= table["upper"])).mean()


@pytest.mark.parametrize("training_rows", [200, 4_000])
@pytest.mark.parametrize(
    ("kind", "level"),
    [
        ("classes", 0.9),
        ("nearly certain classes", 0.995),
        ("counts", 0.8),
        ("amounts, many of them 0", 0.8),
    ],
)
def test_rows_that_repeat_by_chance_count_towards_coverage(kind, level, training_rows, rng):
    posterior, rows = on_switches(kind, training_rows, rng)
    held, new = rows(4_000), rows(20_000)
    assert len(conformal.unseen(held, posterior.train, posterior.encoding)) == len(held)
    table = posterior.predict(new.x, level, conformal=held)
    error = STANDARD_ERRORS * np.sqrt(level * (1 - level) * (1 / len(held) + 1 / len(new)))
    # Rows whose score equals the limit are all covered, which adds at most their share.
    (each,) = posterior.map_predictive(new.x, lambda own, _: own.nonconformity(1.0 * new.y, level))
    tied = np.isclose(each, np.quantile(each, level, method="higher")).mean()
    assert error < 0.035
    assert level - error < share_covered(table, new.y[:, 0]) < level + tied + error


def test_rows_that_tie_with_the_limit_are_covered_whatever_their_last_digits():
    p = np.float32([0.2, 0.8])
    (limit,) = conformal.limits(-np.repeat(p, 20).astype(float)[:, None], 0.9, ["y"])
    assert -float(np.nextafter(p[0], np.float32(0))) <= limit < -0.199


def test_copies_are_found_among_whole_numbers_that_seldom_repeat(rng):
    data = pc.Dataset(rng.integers(0, 10, (300, 8)), rng.random(300) < 0.5)
    train, encoding = data.take(np.arange(200)), posterior_of(pc.Model([]), data, {}).encoding
    assert conformal.unseen(data, train, encoding).places.tolist() == [*range(201, 301)]


def test_the_training_rows_are_refused_even_where_rows_repeat_by_chance(rng):
    posterior, _ = on_switches("classes", 200, rng)
    with pytest.raises(pc.InputError, match="repeats a training row"):
        posterior.predict(np.ones((1, 5)), conformal=posterior.train.take(rng.permutation(200)))


def test_copies_of_a_held_out_row_count_once(rng):
    posterior, rows = overconfident("gaussian", rng)
    with pytest.raises(pc.InputError, match="needs 19 held-out values of y, and there are 10"):
        posterior.predict([[0.0]], conformal=rows(10).take(np.arange(100) % 10))


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["a", "a|b", "b"], 'a|"a|b"|b'),
        (['"a', 'b"', 'c|"'], '"""a"|b"|"c|"""'),
        (['12" pipe', "a, b", "c\\d"], '12" pipe|a, b|c\\d'),
    ],
)
def test_a_set_gives_its_labels_back(labels, written, rng):
    data = pc.Dataset(rng.normal(size=(60, 1)), labels * 20)
    even = posterior_of(linear(1, likelihood={}), data, {"w0": np.zeros((1, 1, 1, 3))})
    assert even.predict([[0.0]], conformal=data)["set"].tolist() == [written]
    assert next(csv.reader([written], delimiter="|")) == labels


def test_coverage_within_a_class_of_one_in_a_hundred(rng):
    def rows(count):
        y = rng.random(count) < 0.01
        return pc.Dataset(np.c_[2 * y + rng.normal(size=count), np.ones(count)], y)

    train, held, new = rows(2_000), rows(20_000), rows(100_000)
    w = np.array([[0, 2], [0, -6.6]])[None, None]
    posterior = replace(posterior_of(linear(2, likelihood=None), train, {"w0": w}), train=train)
    rare = new.x[new.y[:, 0]]
    for by_class in (False, True):
        sets = posterior.predict(rare, 0.9, conformal=held, by_class=by_class)["set"]
        error = STANDARD_ERRORS * np.sqrt(0.09 / 200 + 0.09 / len(rare))
        assert (abs(sets.str.contains("True").mean() - 0.9) < error) == by_class
    with pytest.warns(UserWarning, match="Every set holds True, for a class needs 9"):
        few = posterior.predict(new.x[:5], 0.9, conformal=rows(300), by_class=True)
    assert few["set"].str.contains("True").all()


def test_coverage_within_each_value_of_a_column(rng):
    def rows(count):
        site = rng.choice(["quiet", "loud"], count, p=[0.9, 0.1])
        table = pd.DataFrame({"site": site, "dose": rng.uniform(size=count)})
        return pc.Dataset(table, rng.normal(size=count) * np.where(site == "loud", 5, 1))

    posterior, held, new = pc.fit(pc.Model([]), rows(200), "gp", draws=50), rows(4_000), rows(8_000)
    for by in (None, "Site"):
        table = posterior.predict(new.inputs, 0.9, conformal=held, by=by)
        inside = (table["lower"] <= new.y[:, 0]) & (new.y[:, 0] <= table["upper"])
        worst = (inside.groupby(new.inputs["site"]).mean() - 0.9).abs().max()
        assert (worst < STANDARD_ERRORS * np.sqrt(0.09 / 400 + 0.09 / 800)) == bool(by)
    with pytest.raises(pc.InputError, match="9 held-out values of y where dose is"):
        posterior.predict(new.inputs, 0.9, conformal=held, by="dose")
    with pytest.raises(pc.InputError, match="no column 'ward'"):
        posterior.predict(new.inputs, conformal=held, by="ward")


@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_the_rows_that_are_not_referred_err_at_most_as_promised(rng):
    posterior, rows = overconfident("bernoulli", rng)
    held, new = rows(4_000), rows(20_000)
    table = posterior.predict(new.x, refer=(rule := posterior.referral(held, 0.2)))
    wrong = (table.filter(regex="^label").to_numpy() != new.y).any(axis=1)
    assert 0.15 < wrong[~table["refer"]].mean() < 0.2 < wrong.mean()
    assert table["refer"].mean() == pytest.approx(rule.share, abs=0.04)
    assert posterior.predict(new.x[:9], refer=posterior.referral(held, 0.01))["refer"].all()
    numbers, rows = overconfident("gaussian", rng)
    assert [numbers.referral(rows(500), 0.1, size).share for size in (1, 3)] == [1, 0]
    with pytest.raises(pc.InputError, match="--error SIZE"):
        numbers.referral(rows(500), 0.1)
