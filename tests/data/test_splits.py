"""Rows held out by time or by group, and the groups within which calibration is tested."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ppl_compare as pc
from ppl_compare.api.comparison import Comparison
from ppl_compare.data.groups import with_groups
from ppl_compare.data.splits import split, validation_folds, with_blocks
from ppl_compare.store.keys import key_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def visits(rng):
    """Two visits a day, in no order, by 30 patients who each have a level of their own."""
    patient = np.arange(240) % 30
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(240) // 2, "D")
    table = pd.DataFrame({"Day": days.strftime("%d %b %Y"), "dose": rng.normal(size=240)})
    table["patient"] = [f"p{each}@clinic" for each in patient]
    table[["a", "b", "c"]] = rng.normal(size=(30, 3))[patient]
    table["y"] = table["dose"] + 2 * rng.normal(size=30)[patient] + 0.1 * rng.normal(size=240)
    return table


def prepared(data, **options):
    options = {"test": None, "methods": ["dropout"], "seed": 0, "options": {}} | options
    return Comparison.prepare(pc.Model([5]), data, **options)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 12), min_size=12, max_size=90),
    st.sampled_from(["time", "group"]),
    st.floats(0.05, 0.5),
)
def test_no_block_is_on_both_sides_of_a_split_or_a_fold(values, kind, fraction):
    assume(np.bincount(values).max() < len(values) - 1 and values.count(min(values)) > 1)
    data = pc.Dataset(np.column_stack([values, range(len(values))]), np.arange(len(values)) / 7)
    data = with_blocks(data, f"{kind}:x0")
    train, test = split(data, fraction, 0)
    assert sorted([*train.x[:, 1], *test.x[:, 1]]) == [*range(len(values))]
    folds = zip(*validation_folds(data, 150, np.random.default_rng(0)), strict=True)
    for held, rest in [(test.x, train.x), *((data.x[a], data.x[b]) for a, b in folds)]:
        assert len(held) > 0 < len(rest)
        assert not {*held[:, 0]} & {*rest[:, 0]}
        assert kind == "group" or held[:, 0].min() > rest[:, 0].max()


@pytest.mark.parametrize("ignore", [(), ("day", "patient")])
def test_a_column_serves_whether_or_not_it_is_an_input(visits, ignore):
    data = pc.load_data(visits, "y", ignore=ignore)
    later = prepared(data, split="time:day", groups="PATIENT")
    rows = visits.iloc[later.test.places - 1]
    assert (later.split, len(rows)) == ("time:Day", 24)
    assert pd.to_datetime(rows["Day"]).min() == pd.Timestamp("2024-04-18")
    assert later.test.groups["patient"].tolist() == rows["patient"].tolist()
    apart = prepared(data, split="group:patient")
    assert visits["patient"][apart.test.places - 1].value_counts().tolist() == [8, 8, 8]
    assert any("also an input" in note for note in apart.notes) == (not ignore)
    assert (b"@clinic" in pickle.dumps(later.problem.data)) == (not ignore)


def written(start, layout, step="17D", count=60):
    return pd.date_range(start, periods=count, freq=step).strftime(layout).tolist()


def in_time(cells, **options):
    table = pd.DataFrame({"t": cells, "dose": np.cos(rows := np.arange(len(cells)))})
    return with_blocks(pc.load_data(table.assign(y=np.sin(rows)), "y", **options), "time:t")


@pytest.mark.parametrize("kind", [str, np.float32])
@pytest.mark.parametrize(
    "cells",
    [
        *(
            written(start, layout)
            for start in ("2021-03-01", "1998-11-01")
            for layout in ("%m.%Y", "%m%Y", "%d%m%Y", "%m%d%Y", "%m.%y", "%m%y", "%d%m%y", "%m%d%y")
        ),
        written("2019-01-01", "%d%m%y", "MS"),
        written("2021-01-04", "%V.%G", "7D", 99),
        written("2021-01-01", "%d.%m", "D"),
        [*written("2021-03-01", "%d%m%Y"), "0"],
        [f"{year}.{month}" for year in (2021, 2022) for month in range(1, 13)],
        [f"{year}{month}" for year in (2021, 2022) for month in range(1, 13)],
        [f"2022.{month}" for month in range(6, 11)],
        [f"{year}.{month}" for year in (2021, 2022) for month in (1, 4, 7, 10)],
        *(written("1998-11-01", layout) for layout in ("%y%m%d", "%y%m", "%y.%m")),
    ],
    ids=lambda cells: f"{cells[0]} to {cells[-1]}",
)
def test_dates_that_are_written_as_numbers_are_not_sorted_as_numbers(cells, kind):
    with pytest.raises(pc.InputError, match=r"'t' look like dates .* 2022-06 .* --number 't'"):
        in_time(np.array([*map(kind, cells)]))


@pytest.mark.parametrize("ignore", [(), "t"])
def test_unless_they_are_said_to_be_numbers(ignore):
    cells = ["06.2022", "01.2023", "12.2021"]
    with pytest.raises(pc.InputError, match=r"MM\.YYYY"):
        in_time(cells, ignore=ignore)
    assert in_time(cells, ignore=ignore, number="T").blocks.codes.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "cells",
    [
        *(written("2021-03-01", each) for each in ("%Y%m%d", "%y%m%d", "%Y%m%d%H%M", "%Y%j")),
        *(
            written("2021-03-01", each, "MS")
            for each in ("%Y%m", "%Y.%m", "%y%m", "%y.%m", "%Y-%m")
        ),
        written("2021-03-01 09:00", "%H%M", "15min", 16),
        [f"{year}.{quarter}" for year in (2021, 2022) for quarter in range(1, 5)],
        *(
            (2019 + np.arange(40) / parts).round(places)
            for parts, places in [(4, 2), (10, 1), (12, 2)]
        ),
        *(1 + np.arange(40) / parts for parts in (4, 10, 100)),
        1_650_000_000 + 3_600 * np.arange(500),
        *(first + np.arange(900) for first in (1, 101, 1_900, 10_100, 44_000, 61_950, 110_150)),
    ],
    ids=lambda cells: f"{cells[0]} to {cells[-1]}",
)
def test_numbers_that_rise_with_time_keep_their_order(cells):
    assert in_time(cells).blocks.codes.tolist() == [*range(len(cells))]


@pytest.mark.parametrize("load", [False, True])
def test_groups_in_another_order_than_the_rows_are_refused(visits, load):
    rows = visits.sample(frac=1, random_state=0)
    data = pc.load_data(rows, "y") if load else pc.Dataset(rows[["dose"]], rows["y"])
    for groups in ({"patient": visits["patient"]}, visits[["patient"]]):
        with pytest.raises(pc.InputError, match=r"group 'patient'.*y\.loc\[x\.index\]"):
            prepared(data, groups=groups)
    test, labels = data.take(np.arange(50, 90)), rows["patient"][50:90]
    with pytest.raises(pc.InputError, match="different orders"):
        prepared(data, test=test, groups={"patient": labels.sort_values()})
    for own in (labels, labels.reset_index(drop=True), labels.to_numpy()):
        found = prepared(data, test=test, groups={"patient": own}).test.groups["patient"]
        assert found.tolist() == labels.tolist()


def test_tuning_on_whole_groups_does_not_reward_learning_them_by_heart(visits):
    data, scores = pc.load_data(visits, "y", ignore=["day", "patient"]), {}
    for rule in ("random", "group:patient"):
        model, rows = pc.Model([20]), with_blocks(data, rule)
        fit = pc.fit(model, rows, "dropout", max_steps=600, restarts=1, draws=50)
        tuning = fit.groups["tuning"]
        scores[rule] = float(tuning["log_likelihood"].max())
    # Nothing foretells a new patient's level, whose sd of 2 allows a score of −2.1 at best.
    assert scores["group:patient"] < -1.9 < scores["random"]


def test_a_split_is_part_of_a_fits_key_and_a_group_is_not(visits):
    data = pc.load_data(visits, "y")
    options = [{}, {"groups": "patient"}, {"split": "time:day"}, {"split": "group:patient"}]
    keys = [key_of(prepared(data, test=data, **each).plans["dropout"]) for each in options]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


def test_numbers_are_grouped_by_quartile_and_codes_by_value():
    table = pd.DataFrame({"age": np.arange(200) / 4, "ward": np.arange(200) % 20 + 100.0})
    table["day"] = pd.date_range("2024-01-01", periods=200)
    table.loc[199, "age"] = np.nan
    data = pc.Dataset(table, np.arange(200) / 3)
    labels = with_groups(data, ["age", "ward", "day"]).groups
    assert [*dict.fromkeys(labels["age"])] == [
        "0 to 12", "12.25 to 24.5", "24.75 to 36.75", "37 to 49.5", "missing",
    ]  # fmt: skip
    assert labels["ward"][:21].tolist() == [*map(str, range(100, 120)), "100"]
    assert labels["day"][0] == "2024-01-01 to 2024-02-18"
    assert with_groups(data, {"half": [0, 1] * 100}).groups["half"][1] == "1"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"split": "day"}, "use time:COLUMN, group:COLUMN or random"),
        ({"split": "time:week"}, "Unknown column 'week'; use one of: Day"),
        ({"split": "time:patient"}, "no order in time"),
        ({"split": "time:dose"}, "needs a value in column 'dose', row 4"),
        ({"split": "group:ward"}, "Nearly every row has the same ward"),
        ({"groups": ["y"]}, "y is a target"),
        ({"groups": {"site": [1, 2]}}, "2 labels for 240 rows"),
    ],
)
def test_what_cannot_be_split_or_grouped_is_named(visits, options, said):
    visits.loc[3, "dose"] = np.nan
    with pytest.raises(pc.InputError, match=said):
        prepared(pc.load_data(visits.assign(ward=1), "y"), **options)
