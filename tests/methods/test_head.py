"""The last layer's posterior, against its closed form and against HMC on the same linear model."""

import numpy as np
import pytest
from support import STANDARD_ERRORS, exact_linear, matches, mcse, posterior_of

import ppl_compare as pc
from ppl_compare.methods import head
from ppl_compare.methods.sampling import linear


def test_with_its_scales_pinned_it_is_the_closed_form(rng):
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    design = head.Design.of(x)
    own = head.Regression.of(design, y, np.ones(30))
    w = own.draws(np.full(4_000, np.log(2)), np.full(4_000, 0.5), rng)  # a prior sd of 2 / √4
    mean, precision = exact_linear(design.x, y, 0.5)
    assert matches(w[None], mean, np.diag(np.linalg.inv(precision)) ** 0.5)
    np.testing.assert_allclose(np.c_[x, np.ones(30)] @ design.to_weights, design.x, atol=1e-12)


def targets(kind, f, rng):
    if kind == "categorical":
        return (f + rng.gumbel(size=f.shape)).argmax(axis=1)
    y = f[:, :2] + rng.normal(size=(len(f), 2))
    y[:9, 1] = np.nan
    return (
        rng.poisson(np.exp(f[:, 0] / 3))
        if kind == "poisson"
        else (y - np.nanmean(y, 0)) / np.nanstd(y, 0)
    )


@pytest.mark.parametrize("kind", ["gaussian", "categorical", "poisson"])
def test_it_is_what_plain_hmc_finds(kind, rng, monkeypatch):
    monkeypatch.setattr(linear, "FEWEST_ROWS", 20)  # so that trajectories may leave rows out
    features = np.maximum(rng.normal(size=(60, 3)) @ rng.normal(size=(3, 4)), 0)
    y, design = targets(kind, features @ rng.normal(size=(4, 3)), rng), head.Design.of(features)
    model = pc.Model(
        [], bias=False, standardize=False, prior={"weight_sd": "learned"}, likelihood=kind
    )
    data = pc.Dataset(design.x, y)
    like = posterior_of(model, data, {"noise_sd": np.ones((1, 1, 2))})
    rows = head.Rows(
        features,
        0 * like.encoding.encode_y(data.y)[:, :1] + features[:, :1],
        like.encoding.encode_y(data.y),
    )
    if kind == "poisson":  # whose log rate is centred
        monkeypatch.setattr(type(like.likelihood), "standard_units", lambda *_: None)
    w, _, record = head.fit(rows, like, 0)
    reference = pc.fit(model, data, "hmc")
    assert record.converged
    assert reference.converged
    ours = like.likelihood.judged(np.c_[features, np.ones(60)][:4] @ w).reshape(*w.shape[:2], -1)
    theirs = reference.judged_at(design.x[:4]).reshape(*reference.shape, -1)

    def agree(ours):
        return all(
            (
                abs(getattr(np, of)(ours, (0, 1)) - getattr(np, of)(theirs, (0, 1)))
                < STANDARD_ERRORS * np.hypot(mcse(ours, name), mcse(theirs, name))
            ).all()
            for of, name in (("mean", "mean"), ("std", "sd"))
        )

    assert agree(ours)
    assert not agree(ours + 0.3 * (ours - ours.mean((0, 1))))
    assert record.settings["weight_sd"] == pytest.approx(
        np.median(reference.draws["weight_sd0"]), rel=0.15
    )


@pytest.mark.parametrize(
    ("rows", "features", "classes", "said"),
    [
        (2, 4_097, 2, "4,097 inputs, and the limit is 4,096"),
        (600, 8, 201, "201 outputs, and the limit is 200"),
        (400, 4_000, 200, "800,000 weights, and the limit is 500,000"),
        (3_001, 8, 200, "at most 3,000 training rows, and there are 3,001"),
        (3_001, 1_999, 100, "at most 3,000 training rows, and there are 3,001"),
    ],
)
def test_too_large_a_layer_is_refused_before_any_work(rows, features, classes, said, monkeypatch):
    monkeypatch.delattr(head, "Design")
    y = np.arange(rows) % classes
    data = pc.Dataset(np.arange(rows)[:, None], y, task="classification")
    like = posterior_of(pc.Model([], likelihood="categorical"), data, {})
    given = head.Rows(np.zeros((rows, features)), np.zeros((rows, classes)), y[:, None])
    with pytest.raises(pc.InputError, match=said):
        head.fit(given, like, 0)


def test_many_outputs_take_their_curvature_from_few_draws(rng, monkeypatch):
    """It takes two slopes for each output, so it costs draws × rows × outputs²."""
    rows, classes, draws = 30, 6, 8
    y = np.arange(rows) % classes
    data = pc.Dataset(np.arange(rows)[:, None], y, task="classification")
    likelihood = posterior_of(pc.Model([], likelihood="categorical"), data, {}).likelihood
    x, w = rng.normal(size=(rows, 3)), rng.normal(size=(draws, 3, classes))
    given = head.Linear(x, np.eye(classes)[y], likelihood, {}, np.eye(classes), np.zeros(1))
    of_all, of_two = (linear.Coordinates.around(given, each, 0.0) for each in (w, w[-2:]))
    monkeypatch.setattr(linear, "MOST_NUDGED", 2 * rows * classes**2)
    found = linear.Coordinates.around(given, w, 0.0).curvature
    assert found == pytest.approx(of_two.curvature)
    assert found != pytest.approx(of_all.curvature)
