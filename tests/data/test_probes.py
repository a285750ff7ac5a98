"""Probe points, and the lines that the report draws, are possible inputs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl_compare as pc
from ppl_compare.data.domain import Domain
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
ROWS = 150


def whole(x):
    return x == x.round()


def one_hot(x):
    return np.isin(x, (0, 1)).all(axis=1) & (x.sum(axis=1) == 1)


# How to draw each kind of column, and which of its values are possible.
KINDS = {
    "real": (lambda rng: rng.normal(size=ROWS), np.isfinite),
    "positive": (lambda rng: rng.lognormal(3, size=ROWS), lambda x: x > 0),
    "negative": (lambda rng: -rng.lognormal(size=ROWS), lambda x: x < 0),
    "rainfall": (lambda rng: rng.normal(2, 3, ROWS).clip(0), lambda x: x >= 0),
    "capped": (lambda rng: rng.normal(0, 3, ROWS).clip(max=2.5), lambda x: x <= 2.5),
    "count": (lambda rng: rng.geometric(0.05, ROWS) - 1.0, lambda x: whole(x) & (x >= 0)),
    "year": (lambda rng: rng.integers(1950, 2020, ROWS) * 1.0, whole),
    "code": (lambda rng: rng.choice([1.0, 2, 7], ROWS), lambda x: np.isin(x, (1, 2, 7))),
    "dose": (lambda rng: rng.choice([0.1, 0.2, 0.3], ROWS), lambda x: np.isin(x, (0.1, 0.2, 0.3))),
    "share": (lambda rng: rng.beta(2, 2, ROWS), lambda x: (x >= 0) & (x <= 1)),
    "one-hot": (lambda rng: np.eye(3)[rng.integers(3, size=ROWS)], one_hot),
}
SEEDS = st.integers(0, 10_000)


def kinds(*left_out):
    return st.lists(
        st.sampled_from([k for k in KINDS if k not in left_out]), min_size=1, max_size=4
    )


def table(names, seed):
    """The rows, and a test of whether points are possible."""
    rng = np.random.default_rng(seed)
    blocks = [KINDS[name][0](rng).reshape(ROWS, -1) for name in names]

    def possible(points):
        parts = np.split(points, np.cumsum([block.shape[1] for block in blocks])[:-1], axis=1)
        return all(KINDS[name][1](part).all() for name, part in zip(names, parts, strict=True))

    return np.hstack(blocks), possible


def encoding_of(x):
    model = pc.Model(standardize=bool(np.nanmax(x) > np.nanmin(x)))
    return Problem.pose(model, pc.Dataset(x, np.arange(len(x)) / 2)).encoding


def probes_of(x, test=None):
    return make_probes(encoding_of(x), x, test, 0)


@SEEDED
@given(kinds(), SEEDS)
def test_probe_points_are_possible_and_distinct(names, seed):
    x, possible = table(names, seed)
    for region, points in probes_of(x).items():
        assert possible(points)
        assert len({*map(tuple, points)}) == len(points) <= 200
        assert region == "train" or {*map(tuple, points)}.isdisjoint(map(tuple, x))


@SEEDED
@given(kinds(), SEEDS)
def test_lines_are_possible(names, seed):
    x, possible = table(names, seed)
    domain = Domain.learn(encoding_of(x), x)
    for feature, seen in enumerate(x.T):
        line = domain.line(x, x[0], feature, 120, 0.25)
        along = line[:, feature]
        assert possible(line)
        assert (np.diff(along) > 0).all()
        assert along[0] <= seen.min() < seen.max() <= along[-1]
        assert (np.ptp(line[:, domain.moves], axis=0) > 0).sum() == domain.moves[feature]


@SEEDED
@given(kinds(), SEEDS)
def test_beyond_leaves_the_data_wherever_a_column_is_unbounded(names, seed):
    x, _ = table(["real", *names], seed)
    beyond = probes_of(x)["beyond"]
    assert len(beyond) >= 20
    assert beyond[:, 0].min() < x[:, 0].min() < x[:, 0].max() < beyond[:, 0].max()


@SEEDED
@given(kinds("count", "year", "share"), SEEDS, st.floats(1.1, 1e6))
def test_the_choice_does_not_depend_on_the_units(names, seed, factor):
    x, _ = table(names, seed)
    units = np.pi * factor ** np.linspace(1, 0, x.shape[1])
    ours, theirs = probes_of(x), probes_of(x * units)
    assert list(ours) == list(theirs)
    for region, points in ours.items():
        np.testing.assert_allclose(theirs[region] / units, points, rtol=1e-7, atol=1e-9)


def test_one_input_is_probed_across_each_gap_and_past_both_ends(rng):
    x = np.concatenate([rng.uniform(low, low + 1, 100) for low in (-4, -1, 1)])[:, None]
    probes = probes_of(x)
    for region, stretches in (
        ("between", [(-3, -2.5), (-2.5, -2), (-2, -1.5), (-1.5, -1), (0, 0.5), (0.5, 1)]),
        ("beyond", [(-6, -5), (-5, -4), (2, 3), (3, 4.5)]),
    ):
        counts = [((a < probes[region]) & (probes[region] < b)).sum() for a, b in stretches]
        assert min(counts) >= 8
        assert sum(counts) == len(probes[region])


@pytest.mark.filterwarnings("ignore:Left out", "ignore:Missing inputs")
def test_cars_are_probed_at_real_origins_and_positive_weights(public_data):
    data = pc.load_data(public_data / "user-files/mpg.csv", "mpg")
    probes = make_probes(Problem.pose(pc.Model(), data).encoding, data.x, None, 0)
    cars, seen = data.schema.frame(np.vstack([*probes.values()])), data.schema.frame(data.x)
    assert {*cars["origin"]} == {1, 2, 3}
    assert 0 < cars["weight"].min() < seen["weight"].min()


def test_dates_and_times_of_day_stay_possible(rng):
    frame = pd.DataFrame(
        {
            "day": np.datetime64("1970-01-02") + rng.integers(400, size=ROWS),
            "at": pd.to_timedelta(rng.integers(86_400, size=ROWS), unit="s"),
        }
    )
    data = pc.Dataset(frame, rng.normal(size=ROWS))
    probes = make_probes(Problem.pose(pc.Model(), data).encoding, data.x, None, 0)
    day, at = np.concatenate(list(probes.values())).T
    assert whole(day).all()
    assert day.min() < 0  # 1970 is no bound
    assert 0 <= at.min() < at.max() < 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pixels_stay_in_range():
    from sklearn.datasets import load_digits

    probes = probes_of(load_digits().data[:400])
    assert min(map(len, probes.values())) >= 100
    assert all(np.isin(points, range(17)).all() for points in probes.values())


def test_probe_regions_lie_where_they_say(rng):
    x = np.column_stack(
        [
            rng.choice([-1, 1], 900) * rng.uniform(2, 3, 900),
            50 + 0.1 * rng.choice([-1, 1], 900) * rng.uniform(2, 3, 900),
        ]
    )
    probes = probes_of(x, x[:7])
    assert list(probes) == ["train", "test", "between", "beyond"]
    assert all(len(points) <= 200 for points in probes.values())

    def radius(points):
        return np.linalg.norm((points - x.mean(axis=0)) / x.std(axis=0), axis=1)

    assert radius(probes["between"]).max() < 0.3
    np.testing.assert_allclose(radius(probes["beyond"]), 1.5 * radius(x).max())


def test_indicator_columns_stay_valid(rng):
    x = np.column_stack([rng.normal(size=50), np.eye(3)[rng.integers(3, size=50)]])
    for points in probes_of(x).values():
        assert np.isin(points[:, 1:], (0, 1)).all()
        assert (points[:, 1:].sum(axis=1) == 1).all()


def test_a_column_of_two_values_is_a_category():
    for points in probes_of(pc.load_data("diabetes").x).values():
        assert set(points[:, 1]) == {1, 2}


def test_an_empty_region_is_left_out():
    assert list(probes_of(np.full((9, 1), 2.0))) == ["train"]
