"""Which rows and columns reach a fit, and that new rows are read as the training rows were."""

import io
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl_compare as pc
from ppl_compare.data import roles
from ppl_compare.data.problem import Problem
from ppl_compare.data.tables import files
from ppl_compare.data.tables.reading import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=100), "b": RNG.normal(size=100)})
Y = 3 * FRAME["a"].rename("y")
AGES = RNG.integers(18, 90, 100).astype(float)


def encoding_of(data, standardize=True):
    return Problem.pose(pc.Model(standardize=standardize), data).encoding


def coded(values, code, every=20):
    return np.where(np.arange(len(values)) % every == 3, code, values)


@pytest.fixture
def written(tmp_path):
    def written(content, name="mine.csv"):
        (path := tmp_path / name).write_text(content, encoding="utf-8")
        return path

    return written


@pytest.fixture
def new_rows(written):
    return lambda content, **options: files.read_table(
        written(content, "new.csv"), Reading.of(**options)
    )


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (FRAME.sort_values("a"), Y),
        (FRAME["a"], Y.to_frame()[::-1]),
        (FRAME.rename(index=str).sort_index(), Y.rename(index=str)),
        (FRAME.drop(3), Y.drop(7)),
        (FRAME.set_axis([0, 1] * 50), Y.set_axis([0] * 50 + [1] * 50)),
    ],
)
def test_indexes_that_pair_other_rows_are_refused(x, y):
    with pytest.raises(pc.InputError, match=r"y\.loc\[x\.index\]"):
        pc.Dataset(x, y)


def test_rows_are_paired_by_position_where_no_index_objects():
    some = FRAME.sample(60, random_state=0)
    for x, y in (
        (some, Y.loc[some.index]),
        (some, pd.Series(3 * some["a"].to_numpy())),
        (some.reset_index(drop=True), Y.loc[some.index]),
        (FRAME.set_axis(pd.date_range("2024", periods=100)), Y),
        (FRAME[5:-2], Y.shift(2)[7:]),
    ):
        data = pc.Dataset(x, y)
        np.testing.assert_array_equal(data.y[:, 0], 3 * data.x[:, 0])


@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [3, 1], [0.5, 1.5], [("a", 1), ("a", 2)]])
def test_frames_are_matched_by_labels_of_any_type(labels):
    frame = FRAME.set_axis(labels, axis=1)
    encoding = encoding_of(pc.Dataset(frame, Y))
    turned = frame.iloc[:, ::-1]
    for x in (frame, turned, frame.to_numpy()):
        np.testing.assert_array_equal(encoding.columns(x), FRAME)
    np.testing.assert_array_equal(encoding.align(pc.Dataset(turned, Y)).x, FRAME)


def test_numbered_columns_keep_their_labels_without_the_target():
    frame = pd.DataFrame(np.column_stack([Y, FRAME]))
    encoding = encoding_of(data := pc.load_data(frame, 0))
    for x in (frame, frame[[2, 1]], data.inputs):
        np.testing.assert_array_equal(encoding.columns(x), FRAME)
    with pytest.raises(pc.InputError, match="do not match"):
        encoding.columns(frame[[0, 1]])
    targets = encoding_of(pc.Dataset(FRAME, frame[[0, 1]]))
    np.testing.assert_array_equal(targets.align(pc.Dataset(FRAME, frame[[1, 0]])).y, frame[[0, 1]])


@pytest.mark.parametrize(
    ("values", "code"),
    [
        *((coded(AGES, code), code) for code in (-999, -9999, 9999, 999, -99, 99999, -1, 1e30)),
        (coded(FRAME["a"], -999, every=100), -999),
        (coded(FRAME["a"], -99.9).astype(np.float32), -99.9),
        (coded(FRAME["a"], 1e30).astype(np.float32), 1e30),
        (coded(1_000 * AGES, -999), -999),
        (coded(AGES % 5 + 1, 99), 99),
        (coded(AGES % 2, -999), -999),
    ],
)
def test_a_code_for_missing_values_is_refused_until_it_is_settled(values, code):
    frame = FRAME.assign(b=values, y=Y)
    with pytest.raises(pc.InputError, match=r"column 'b', row 4.*--missing=.*--number 'b'") as said:
        pc.load_data(frame, "y")
    mark = str(said.value).partition("--missing=")[2].partition(";")[0]
    assert float(mark) == code
    gaps = np.isnan(pc.Dataset(frame[["a", "b"]], Y, missing=mark).x[:, 1])
    assert (gaps == np.isclose(values, code)).all()
    np.testing.assert_array_equal(pc.load_data(frame, "y", number="b").x[:, 1], values)
    with pytest.raises(pc.InputError, match="number='x0'"):
        pc.Dataset(values, Y)
    with pytest.raises(pc.InputError, match="number='y'"):
        pc.Dataset(FRAME, values)
    np.testing.assert_array_equal(pc.Dataset(FRAME, values, number="y").y[:, 0], values)


def test_a_date_may_be_such_a_code():
    days = [f"2024-01-{day:02}" for day in range(1, 21)]
    frame = pd.DataFrame({"end": [*days, "9999-12-31"], "y": Y[:21]})
    with pytest.raises(pc.InputError, match="--missing=9999-12-31"):
        pc.load_data(frame, "y")
    assert np.isnan(pc.load_data(frame, "y", missing="9999-12-31").x[-1, 0])


@pytest.mark.parametrize(
    "values",
    [
        coded(1_000 + AGES, 0, every=4),
        np.minimum(AGES + 15, 99),
        np.minimum(np.exp(4 + 2 * FRAME["a"]), 999),
        np.arange(900, 1_000),
        AGES % 5 - 1,
        np.resize([-1, 1], 100),
        np.resize([19, 29, 99], 100),
        np.resize([80, 85, 99], 100),
        np.array([0] * 97 + [2, 5, 99]),
        coded(AGES, 5_000),
    ],
)
def test_zeros_caps_and_outliers_are_no_codes(values):
    data = pc.Dataset(values, Y)
    for standardize in (True, False):
        encoding = encoding_of(data, standardize)
        assert encoding.columns(data.x[[np.argmax(values)]])[0, 0] == max(values)
    np.testing.assert_array_equal(data.x[:, 0], values)


def test_a_code_in_new_rows_is_refused_too(new_rows):
    train = pc.load_data(FRAME.assign(y=Y), "y")
    for x in (pd.DataFrame({"a": [-999], "b": [0]}), [[-999, 0]], new_rows("a,b\n-999,0\n")):
        with pytest.raises(pc.InputError, match="-999 in column"):
            encoding_of(train).columns(x)
    for content, name in (("a,b,y\n1,999,3\n", "b"), ("a,b,y\n1,1,-9999\n", "y")):
        with pytest.raises(pc.InputError, match=f"in column '{name}', line 2"):
            roles.dataset(new_rows(content), ["y"], "test", None, like=train)
    assert np.isnan(encoding_of(train).columns(new_rows("a,b\n-999,0\n", missing=-999))[0, 0])
    assert np.isnan(encoding_of(pc.Dataset(FRAME, Y, missing=-999)).columns([[-999, 0]])[0, 0])
    assert encoding_of(pc.Dataset(FRAME, Y, number="a")).columns([[-999, 0]])[0, 0] == -999


def test_rows_that_were_checked_are_taken_as_they_are():
    data = pc.Dataset(coded(AGES, -999), Y, number="x0")
    again = pc.Dataset.of_checked(
        data.x, data.y, schema=data.schema, targets=data.targets, task="regression", name="data"
    )
    assert Problem.pose(pc.Model(), again).fingerprint == Problem.pose(pc.Model(), data).fingerprint


GERMAN = "x;n;day;y\n1,5;10;25/01/2024;1,5\n2.000,5;7000;26/02/2024;4.000\n3;30;01/03/2024;3\n"


@pytest.mark.parametrize("options", [{}, {"decimal": ",", "dates": "day-first"}])
def test_new_rows_are_read_as_the_training_rows_were(options, written, new_rows):
    train = pc.load_data(written(GERMAN), "y", **options)
    encoding, content = encoding_of(train), "x,n,day,y\n5.250,1.000,01/02/1970,2.500\n"
    frame = pd.read_csv(io.StringIO(content), dtype=str)
    test = roles.dataset(new_rows(content), ["y"], "test", None, like=train)
    for x in (encoding.columns(new_rows(content)), encoding.columns(frame), encoding.align(test).x):
        assert x.tolist() == [[5250, 1000, 31]]
    assert test.y.tolist() == [[2500]]
    stated = new_rows(content, decimal=".", dates="month-first")
    assert encoding.columns(stated).tolist() == [[5.25, 1, 1]]
    assert encoding.columns(new_rows("x,n,day\n5.25,1,01/13/1970\n")).tolist() == [[5.25, 1, 12]]
    with pytest.raises(pc.InputError, match="load them with decimal"):
        encoding.align(pc.load_data(frame.iloc[[0, 0]].assign(y=[1.5, 2]), "y", dates="day-first"))


@pytest.mark.parametrize(
    ("train", "new", "message"),
    [
        (GERMAN, "x,n,day\n5.250,1,\n1.5,1,\n", "'5.250' in column 'x', line 2 .*--decimal"),
        (GERMAN, "x,n,day\n5.250,1.5,\n", "'5.250' in column 'x', line 2 .*--decimal"),
        (GERMAN, "x,n,day,y\n5.250,1,,1.5\n", "'5.250' in column 'x', line 2 .*--decimal"),
        (GERMAN, "x,n,day\n1,1,01/02/2024\n1,1,01/13/2024\n", "'01/02/2024' .*--dates"),
        ("x,z,y\n1.5,1,1\n2,3,5\n", "x;z\n5.250;1,5\n", "'5.250' .*--decimal"),
        ("x,y\n$1,1\n$2,5\n", "x\n€3\n", r"'€3' .* not in \$, as the training rows"),
        ("x,y\n10%,1\n20%,5\n", "x\n15\n", "'15' .* not in %"),
        ("x,y\n10:00,1\n14:30,5\n", "x\n12.5\n", "'12.5' .* is no time"),
        ("x,y\n10,1\n14.5,5\n", "x\n12:30\n", "'12:30' .* is no number"),
        ("x,z,y\n1,2,1\n2,7,5\n", "3,4\n5,1\n", "--header-row 0 if the columns are.*: x, z"),
    ],
)
def test_new_rows_that_contradict_them_are_refused(train, new, message, written, new_rows):
    encoding = encoding_of(pc.load_data(written(train), "y"))
    with pytest.raises(pc.InputError, match=message):
        encoding.columns(new_rows(new))


@pytest.mark.parametrize("unused", ["other", "site"])
@pytest.mark.parametrize("cell", ["12/25/2024", "1.5", "03/04/2024"])
def test_a_column_that_is_not_used_has_no_say(unused, cell, written, new_rows):
    content = "x;day;site;y\n1,5;25/01/2024;25/01/2020;1\n2,5;26/02/2024;25/01/2020;3,5\n"
    encoding = encoding_of(pc.load_data(written(content), "y"))
    new = new_rows(f"x,day,{unused}\n5.250,01/02/1970,{cell}\n")
    assert encoding.columns(new)[:, :2].tolist() == [[5250, 31]]


def test_test_rows_may_mix_conventions_as_the_training_rows_did(written, new_rows):
    train = pc.load_data(written("x;y\n1.5;1,5\n2.25;4,5\n"), "y")
    test = roles.dataset(new_rows("x;y\n0.5;2,500\n"), ["y"], "test", None, like=train)
    assert test.y.tolist() == [[2.5]]


def test_a_large_file_does_not_escape_its_decimal_mark(written, new_rows, monkeypatch):
    encoding = encoding_of(pc.load_data(written(GERMAN), "y", ignore="day"))
    monkeypatch.setattr(files, "LARGE", 0)
    with pytest.raises(pc.InputError, match="--decimal"):
        encoding.columns(new_rows("x,n\n5.250,1\n"))
    assert encoding.columns(new_rows("x,n\n5.250,1\n", decimal=",")).tolist() == [[5250, 1]]


def test_rows_without_a_header_go_by_position_if_that_is_said_or_was_so(written, new_rows):
    named = encoding_of(pc.load_data(written("y,x,z\n1,2,1\n2,7,5\n"), "y"))
    assert named.columns(new_rows("3,4\n", header_row=0)).tolist() == [[3, 4]]
    counted = encoding_of(pc.load_data(written("1,2,1\n2,7,5\n"), "1"))
    assert counted.columns(new_rows("3,4\n")).tolist() == [[3, 4]]


def test_a_plain_file_leaves_nothing_to_remember(written):
    content = "x,n,day,c,y\n1.234,1,2024-01-05,a,0.5\n2.500,99,2024-02-01,b,1.125\n"
    encoding = encoding_of(pc.load_data(written(content), "y"))
    assert (encoding.styles, encoding.times, encoding.numbers) == ((), (), ())


def test_the_command_line_remembers_a_reading_and_keeps_names_apart(written, call, tmp_path):
    rows = "".join(f"{x},5;{3 * x + 1},5\n" for x in range(0, 9_000, 300))
    options = ("--model", "linear", "--methods", "gp", "--out", tmp_path / "run")
    assert call("run", written(f"x;y\n{rows}"), "--target", "y", "--decimal", ",", *options)[0] == 0
    out = call("predict", tmp_path / "run", written("x\n5.250\n", "new.csv"), "--method", "gp")[1]
    assert pd.read_csv(io.StringIO(out))["mean"][0] == pytest.approx(15_750, rel=0.01)
    new = written("x;mean;input_mean\n1;7;8\n", "new.csv")
    keep = ("--keep", "mean", "--keep", "input_mean")
    header, row = call("predict", tmp_path / "run", new, "--method", "gp", *keep)[1].split()
    assert (header.split(",")[:3], row[:4]) == (["input_input_mean", "input_mean", "mean"], "7,8,")


def test_labels_whose_case_matters_are_matched_exactly(written, new_rows):
    train = pc.load_data(written("g,y\n" + "AA,A\nAa,a\nBB,B\n" * 4), "y")
    new = encoding_of(train).columns(pd.DataFrame({"g": ["Aa", "AA", "aa", "bb"]}))
    np.testing.assert_array_equal(new[:, 0], [1, 0, np.nan, np.nan])
    test = roles.dataset(new_rows("g,y\nAa,a\nAA,NA\nAA,A\nBB,a\n"), ["y"], "test", None, train)
    assert (test.x[:, 0].tolist(), test.y[:, 0].tolist()) == ([1, 0, 2], ["a", "A", "a"])


PEOPLE = FRAME.assign(
    ticket=[f"PC {17_000 + i}" if i % 4 == 0 else str(310_000 + i % 97) for i in range(100)],
    email=[f"person{i}@example.org" for i in range(100)],
    patient_id=771_000 + np.arange(100),
    order_id=[*map(str, range(550_000, 550_099)), "C550099"],
    clinic="St Elsewhere",
)


def test_identifiers_are_left_out_alike_and_nothing_of_them_is_stored():
    encodings = []
    for data in (pc.Dataset(PEOPLE, Y), pc.load_data(PEOPLE.assign(y=Y), "y")):
        encodings.append(encoding := encoding_of(data))
        assert encoding.used_features == ["a", "b"]
        stored = json.dumps(asdict(encoding))
        assert not any(part in stored for part in ("example.org", "Elsewhere", "PC 1", '"771'))
        assert data.x.max() < 100
        np.testing.assert_array_equal(encoding.columns(PEOPLE)[:, :2], FRAME)
    assert encodings[0].x_sd == encodings[1].x_sd
    kept = encoding_of(pc.Dataset(PEOPLE, Y, number="patient_id", ignore="b"))
    assert kept.used_features == ["a", "patient_id"]


def test_a_few_test_rows_keep_columns_that_look_like_identifiers():
    frame = pd.DataFrame({"town": [*"abcde"] * 20, "shop_id": [*range(5, 15)] * 10})
    encoding = encoding_of(train := pc.Dataset(frame, Y))
    np.testing.assert_array_equal(encoding.align(pc.Dataset(frame[:5], Y[:5])).x, train.x[:5])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.floats(1e-20, 1e6) | st.floats(-1e6, -1e-20), st.sampled_from(["{!r}", "{:.9g}"]))
def test_a_setting_that_went_through_float32_is_constant(value, spelling):
    setting = np.resize([value, float(spelling.format(float(np.float32(value))))], 100)
    assert encoding_of(pc.Dataset(FRAME.assign(b=setting), Y)).used_features == ["a"]
    with pytest.raises(pc.InputError, match="constant"):
        encoding_of(pc.Dataset(FRAME, setting))


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(100) % 2,
        1.7e9 + np.arange(100) / 100,
        10**12 + np.arange(100),
        51.5 + np.arange(100) * 1e-8,
        np.resize([0.1000000011, 0.1000000022], 100),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(100) % 2, "s"),
    ],
)
def test_small_differences_of_large_values_are_kept(values):
    assert encoding_of(pc.Dataset(FRAME.assign(b=values), Y)).used_features == ["a", "b"]


def test_float_labels_are_fitted_as_integer_ones():
    import torch

    labels = (FRAME["a"] > 0).to_numpy()
    integers = Problem.pose(pc.Model(), pc.Dataset(FRAME, labels.astype(int)))
    floats = pc.Dataset(FRAME, torch.tensor(labels, dtype=torch.float32)[:, None])
    assert Problem.pose(pc.Model(), floats).fingerprint == integers.fingerprint
    assert not Problem.pose(
        pc.Model(likelihood={"kind": "gaussian"}), floats
    ).likelihood.takes_labels
    assert not pc.Dataset(FRAME, labels * 1.0, task="regression").categorical
