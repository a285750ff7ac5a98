"""Categories, dates and missing values, from the training rows to predictions and the store."""

import io
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import STORED_RUNS

import ppl_compare as pc
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.store.posteriors import write_posterior
from ppl_compare.store.run import read_rows, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)
STORED = STORED_RUNS / "format-1"
ODD = ["=1+1", "<i>$a_b$ 50% & {c}", "@sum"]


def mixed(rows=60):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose": np.where(rng.uniform(size=rows) < 0.1, np.nan, rng.normal(size=rows)),
            "site": rng.choice(["north", "south", "west"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
        }
    )
    y = table["dose"].fillna(0) + 2 * (table["site"] == "west") + 0.1 * rng.normal(size=rows)
    return table.assign(y=y)


def test_the_encoding_is_the_training_rows_alone():
    table = pd.DataFrame({"x": [1, 2, 9, np.nan, 1e6], "c": list("aaabz"), "y": np.arange(5.0)})
    data = pc.load_data(table, "y")
    encoding = Problem.pose(pc.Model(standardize=False), data.take(np.arange(4))).encoding
    expected = [[1, 1, 0], [2, 1, 0], [9, 1, 0], [2, 0, 1], [1e6, 0.75, 0.25]]
    np.testing.assert_array_equal(encoding.encode_x(data.x), expected)
    with pytest.warns(UserWarning, match="lack \\('z'\\)"):
        np.testing.assert_array_equal(encoding.encode_x(encoding.columns(table)), expected)


def test_probe_points_keep_categories_valid():
    data = pc.load_data(mixed(), "y")
    probes = make_probes(Problem.pose(pc.Model(), data).encoding, data.x, None, 0)
    assert list(probes) == ["train", "between", "beyond"]
    assert all(np.isin(points[:, 1], (0, 1, 2)).all() for points in probes.values())
    assert np.isfinite(probes["beyond"]).all()


def test_an_array_holds_labels_or_positions_and_is_refused_if_either():
    grades = pd.DataFrame({"grade": pd.Categorical([1, 2, 3] * 4)})
    posterior = pc.fit(pc.Model([]), data := pc.Dataset(grades, [10.0, 20, 30] * 4), "gp")
    for x in (grades[:3], data.x[:3], [1, 2, 3]):
        np.testing.assert_allclose(posterior.predict(x)["mean"], [10, 20, 30], atol=0.1)
    with pytest.raises(pc.InputError, match="labels of 'grade' or their positions"):
        posterior.predict([1, 2])


def test_a_position_that_no_label_has_is_refused():
    posterior = pc.fit(pc.Model([]), pc.load_data(mixed(), "y"), "gp")
    with pytest.raises(pc.InputError, match="labels of 'site' or their positions"):
        posterior.predict([[0.5, 3, 19_800]])


def test_too_many_categories_are_refused():
    data = pc.Dataset(pd.Series([f"c{i % 1_001}" for i in range(5_005)]), np.arange(5_005.0))
    with pytest.raises(pc.InputError, match="1,001 categories"):
        Problem.pose(pc.Model(), data)


def test_predict_applies_the_stored_encoding_to_each_row(tmp_path, call):
    mixed().to_csv(train := tmp_path / "train.csv", index=False)
    mixed(9).query("site != 'north'").to_csv(test := tmp_path / "test.csv", index=False, sep=";")
    options = ("--model", "linear", "--methods", "gp", "--test", test, "--out", tmp_path / "run")
    assert call("run", train, "--target", "y", *options)[0] == 0
    assert pc.load(tmp_path / "run").summary["methods"]["gp"]["rmse"] < 0.2
    (new := tmp_path / "new.csv").write_text(
        "Day;extra;SITE;dose\n31.01.2024;x; WEST;1,5\n31.01.2024;y;south;1,5\n"
        "31.01.2024;z;east;1,5\n;;;\n?;;NA;\n;;;\n"
    )
    warnings.simplefilter("always", UserWarning)
    status, out, said = call("predict", tmp_path / "run", new, "--method", "gp")
    means = pd.read_csv(io.StringIO(out))["mean"]
    share = (mixed()["site"] == "west").mean()
    np.testing.assert_allclose(means[:3], [3.5, 1.5, 1.5 + 2 * share], atol=0.15)
    assert (status, len(means), "'east'" in said, "dose, Day" in said) == (0, 5, True, True)


def test_names_and_labels_stay_text(tmp_path, call):
    table = pd.DataFrame({f"{ODD[1]}?": ODD * 10, f"{ODD[1]}!": np.roll(ODD * 10, 1)})
    table.to_csv(path := tmp_path / "odd.csv", index=False)
    options = ("--model", "linear", "--methods", "gp", "--out", tmp_path)
    assert call("run", path, "--target", f"{ODD[1]}!", *options)[0] == 0
    for page in ((tmp_path / "report.html").read_text("utf-8"), pc.load(tmp_path)._repr_html_()):
        assert "&lt;i&gt;$a_b$" in page
        assert "<i>$" not in page
    latex = (tmp_path / "table.tex").read_text("utf-8")
    assert r"\textless{}i\textgreater{}\$a\_b\$ 50\% \& \{c\}!" in latex
    out = call("predict", tmp_path, path, "--method", "gp")[1]
    assert set(pd.read_csv(io.StringIO(out))["label"]) == {"'=1+1", ODD[1], "'@sum"}
    assert not re.search("(^|,)[=@]", out, re.MULTILINE)


@st.composite
def tables(draw):
    rows = draw(st.integers(4, 12))

    def column(cells):
        return draw(st.lists(cells | st.none(), min_size=rows, max_size=rows))

    labels = draw(
        st.lists(st.text(st.characters(categories=["L", "S"]), min_size=1), min_size=1, max_size=3)
    )
    frame = pd.DataFrame(
        {
            "count": np.arange(rows),
            draw(st.text("αβ$<é_", min_size=1)): pd.Series(
                column(st.floats(-1e100, 1e100)), dtype=float
            ),
            "label": pd.Categorical(column(st.sampled_from(labels))),
            "day": pd.to_datetime(column(st.integers(-30_000, 30_000)), unit="D"),
        }
    )
    y = np.resize(draw(st.sampled_from([[0.5, 2, 3.25], ["b", "é"], [True, False], [1, 0]])), rows)
    # Some of those floats would otherwise be refused as codes for a missing value.
    return frame, pc.Dataset(frame, y, number=[frame.columns[1]])


@SEEDED
@given(tables(), st.randoms())
def test_any_table_is_encoded_finitely_and_row_by_row(pair, random):
    frame, data = pair
    problem = Problem.pose(pc.Model(), data)
    assert np.isfinite(problem.x).all()
    np.testing.assert_allclose(problem.x.mean(axis=0), 0, atol=0.02)
    rows = random.sample(range(len(frame)), 2)
    for table in (frame, data.inputs):
        some = table.iloc[rows, random.sample(range(4), 4)]
        encoded = problem.encoding.encode_x(problem.encoding.columns(some))
        np.testing.assert_allclose(encoded, problem.x[rows], rtol=1e-6, atol=1e-30)


@settings(SEEDED, max_examples=15)
@given(tables())
def test_any_fit_and_its_rows_survive_the_store(tmp_path_factory, pair):
    frame, data = pair
    posterior, path = (
        pc.fit(pc.Model(), data, "gp", draws=8),
        tmp_path_factory.getbasetemp() / "a.nc",
    )
    write_posterior(path, posterior)
    stored = pc.load_posterior(path)
    assert (stored.encoding, stored.record) == (posterior.encoding, posterior.record)
    pd.testing.assert_frame_equal(stored.predict(frame), posterior.predict(frame))
    write_rows(path, "run", posterior.encoding, data, None, {})
    rows = read_rows(path, "run", posterior.encoding)[0]
    np.testing.assert_array_equal(rows.x, posterior.encoding.blanked(data.x))
    assert (rows.y.tolist(), rows.categorical) == (data.y.tolist(), data.categorical)


@SEEDED
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(tmp_path_factory, place, change):
    content = bytearray((STORED / "dropout.nc").read_bytes())
    content[int(place * len(content))] ^= change
    (path := tmp_path_factory.getbasetemp() / "harmed.nc").write_bytes(content)
    try:
        harmed = pc.load_posterior(path)
    except pc.InputError:
        return
    sound = pc.load_posterior(STORED / "dropout.nc")
    assert (harmed.encoding, harmed.record) == (sound.encoding, sound.record)
    assert harmed.weights().equals(sound.weights())


def test_a_run_of_format_1_opens_whole(tmp_path):
    """The folder is never made again: it stands for what users have stored."""
    result = pc.load(STORED)
    assert result.summary["format"] == 1
    expected = json.loads((STORED / "predictions.json").read_text())
    assert list(result.posteriors) == list(expected)
    for method, posterior in result.posteriors.items():
        found = posterior.predict(result.test.inputs)[["mean", "predictive_sd"]]
        np.testing.assert_allclose(found, expected[method], rtol=1e-5)
    assert result.save(tmp_path).stat().st_size
