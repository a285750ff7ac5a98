"""Files as people save them: each gives what the clean one gives, or a line that says why not."""

import codecs
import csv
import datetime as dt
import io
import json
import os
import re
import threading
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ppl_compare as pc
from ppl_compare.data.tables import files, layout
from ppl_compare.data.tables.reading import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDED = settings(derandomize=True, phases=[Phase.generate], deadline=None, database=None)

FRAME = pd.DataFrame(
    {
        "dose": [1.5, 1234.25, -0.125, np.nan, 7.0, 2.5],
        "région": ["Île", "Côte d'Or", "Île", "Côte d'Or", None, "Île"],
        "seen": pd.to_datetime([f"2024-0{month}-{month * 4}" for month in range(1, 7)]),
        "y": [0.5, 1.25, 2.0, 3.5, 4.0, 5.75],
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
TABBED = FRAME.to_csv(
    index=False, header=False, sep="\t", na_rep="NA", quoting=csv.QUOTE_NONNUMERIC
)


@pytest.fixture
def load(tmp_path):
    def load(content, target="y", **options):
        (path := tmp_path / "mine.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return pc.load_data(path, target, **options)

    return load


def assert_is_the_frame(data):
    np.testing.assert_array_equal(data.x[:, 0], FRAME["dose"])
    np.testing.assert_array_equal(data.x[:, 1], [1, 0, 1, 0, np.nan, 1])
    np.testing.assert_array_equal(data.x[:, 2], [19_726, 19_761, 19_794, 19_829, 19_863, 19_898])
    np.testing.assert_array_equal(data.y[:, 0], FRAME["y"])
    assert (data.x.shape, data.schema.levels[1]) == ((6, 3), ("Côte d'Or", "Île"))


def saved(write, **options):
    getattr(FRAME, write)(file := io.BytesIO(), **options)
    return file.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "German thousands": FRAME.to_csv(index=False, sep=";", decimal=",").replace("1234,", "1.234,"),
    "currency and a true minus": CLEAN.replace("1234.25", "$1234.25").replace("-0.", "−0."),
    "per cent": FRAME.assign(y=FRAME["y"].map("{:.1%}".format)).to_csv(index=False),
    "whitespace": FRAME.to_csv(index=False, sep=" ", na_rep="NA").replace("5 ", "5   "),
    "tabs under a header with spaces": HEADER.replace(",", " ") + "\n" + TABBED,
    "NumPy's header over tabs": "# " + HEADER.replace(",", " ") + "\n" + TABBED,
    "a title of four words over tabs": "Trial of second arm\n"
    + HEADER.replace(",", "\t")
    + "\n"
    + TABBED,
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "a title": f"Trial 7, second arm\n\n{CLEAN}",
    "a padded title": f"Trial 7,,,\n,,,\n{CLEAN}",
    "details above": f"Exported,2024-05-01\nRows,6\n\n{CLEAN}",
    "groups above": f"given,,measured,measured\n{CLEAN}",
    "units below": f"{HEADER}\nmg,,,kg\n{BODY}",
    "a spreadsheet's errors": FRAME.to_csv(index=False, na_rep="#DIV/0!"),
    "Excel's hint": f"sep=,\n{CLEAN}",
    "NumPy's header": f"# {CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n\n", 3) + ",,,\n  \n",
    "a note below": f"{CLEAN}\nSource: the lab\n",
    "a total below": f"{CLEAN}Total,,,17\n",
    "summaries below": f"{CLEAN}Mean,,,2.8\nSD:,,,2\nTotal (n=6),,,17\n",
    "sums below": f"{CLEAN}1245.125,,,17\n",
    "Excel's dates": FRAME.to_csv(index=False, date_format="%d-%b-%y"),
    "a comment within": CLEAN.replace("\n7.0", "\n# second day\n7.0"),
    "two files joined": CLEAN.replace("\n7.0", f"\n{HEADER}\n7.0"),
    "stray separators": CLEAN.replace("\n", ",\n"),
    "a stray separator in some rows": CLEAN.replace("5\n", "5,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "other letter cases": f"{HEADER.upper()}\n{BODY.replace('Île', 'îLE', 1)}",
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "pandas' index": FRAME.to_csv(),
    "R's row names": FRAME.set_axis(range(1, 7)).to_csv(index_label=False),
    "day first": FRAME.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": FRAME.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": FRAME.to_csv(index=False, date_format="%d %b %Y"),
    "xlsx": saved("to_excel", index=False),
    "xlsx, away from the corner": saved("to_excel", index=False, startrow=3, startcol=2),
    "a time zone": FRAME.to_csv(index=False, date_format="%Y-%m-%d 02:00 UTC+2"),
    "Parquet": saved("to_parquet"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_the_same_table(name, load):
    data = load(SPELLINGS[name])
    assert_is_the_frame(data)
    assert [feature.lower() for feature in data.features] == ["dose", "région", "seen"]


def test_a_data_frame_is_read_like_a_file():
    assert_is_the_frame(pc.load_data(FRAME, "Y"))
    assert_is_the_frame(pc.load_data(pd.read_csv(io.StringIO(CLEAN), dtype=str), "y"))
    assert_is_the_frame(pc.Dataset(FRAME.drop(columns="y"), FRAME["y"]))


@pytest.mark.parametrize("target", [None, "4", "column4"])
def test_without_a_header_no_row_is_lost(target, load):
    assert_is_the_frame(load(BODY, target))


@pytest.mark.parametrize(
    ("content", "message", "option", "value"),
    [
        ("x;y\n1.234;1\n2.500;7\n", "--decimal", {"decimal": ","}, 1234),
        ("x;y\n1.234;1\n2.500;7\n", "--decimal", {"decimal": "."}, 1.234),
        ('x,y\n"1,234",1\n"2,500",7\n', "'1,234' in column 'x', line 2", {"decimal": "."}, 1234),
        ("x,y\n01/02/1970,1\n03/04/1970,7\n", "--dates", {"dates": "day-first"}, 31),
        ("x,y\n01/02/1970,1\n03/04/1970,7\n", "--dates", {"dates": "month-first"}, 1),
        ("x,y\nmg,kg\n5,1\n6,7\n", "--header-row", {"header_row": 1}, 5),
        (
            "x,y\n" + "".join(f"{i},{i}\n" for i in range(9, 30)) + "lost,3\n",
            "'lost' in column 'x', line 23",
            {"missing": "lost"},
            9,
        ),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(content, message, option, value, load):
    with pytest.raises(pc.InputError, match=message):
        load(content)
    assert load(content, **option).x[0, 0] == value


def test_other_columns_settle_a_doubtful_one(load):
    assert load("x;y\n1.234;0,5\n2.500;7\n").x[0, 0] == 1234
    assert load("x;y\n1.234;0.5\n2.500;7\n").x[0, 0] == 1.234


def test_a_mark_of_missing_values_is_matched_by_value_and_remembered(load):
    data = load("x;y\n1,5;1\n-99,90;7\n3;2\n", missing=-99.9)
    np.testing.assert_array_equal(data.x[:, 0], [1.5, np.nan, 3])
    table = pc.fit(pc.Model([]), data, "gp").predict(pd.DataFrame({"x": [-99.9, 2.25]}))
    assert table["mean"][0] == pytest.approx(table["mean"][1])


@pytest.mark.parametrize("options", [{}, {"header_row": 1}])
@pytest.mark.parametrize("header", ["hour minute wind y", "hour minute\twind y"])
def test_spaces_and_tabs_may_be_mixed(header, options, load):
    rows = "".join(f"{i // 6} {i % 6}0\t{i}.25\t{i * i}.5\n" for i in range(60))
    data = load(f"{header}\n{rows}", **options)
    assert (data.features, len(data)) == (("hour", "minute", "wind"), 60)
    assert (data.x[7].tolist(), data.y[7, 0]) == ([1, 10, 7.25], 49.5)


@pytest.mark.parametrize("header_row", [None, 1, 0])
@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("word", ["<0.5", "trace"])
@pytest.mark.parametrize("first", ["well", "{}.5", "S{}"])
def test_words_in_the_first_rows_are_refused_as_they_are_further_down(
    first, word, count, header_row, load
):
    rows = [f"{first.format(i)},{word if i < count else i / 4}" for i in range(60)]
    content = "\n".join(["x,column2"] * (header_row != 0) + rows)
    options = {"target": "column2", "header_row": header_row}
    with pytest.raises(
        pc.InputError, match=f"'{word}' in column 'column2', line {1 + (header_row != 0)} "
    ):
        load(content, **options)
    options["category"] = "column1" if header_row == 0 else "x"
    assert load(content, missing=word, **options).y[:, 0].tolist() == [
        i / 4 for i in range(count, 60)
    ]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("name,y\nAda,ND\nBo,1.5\nCy,2\nDi,4\n", 2),
        ("y\n<0.5\n1.5\n2\n4\n", 2),
        ("x,y\n1,1.5\n2,2\n3,4\n,<0.5\n", 5),
    ],
)
def test_a_lone_censored_value_is_no_unit_and_no_note(content, line, load):
    with pytest.raises(pc.InputError, match=f"in column 'y', line {line} is no number"):
        load(content)


def test_a_header_may_be_one_of_its_labels_and_have_rows_of_units(load):
    rows = "".join(f"{('smoker', 'never')[i % 2]},{i}.5\n" for i in range(9))
    assert len(load(f"Trial 7, second arm\n\nsmoker,y\n{rows}")) == 9
    assert len(load(f"smoker,y\ntext,kg\n,average\n{rows}", header_row=1)) == 9


def test_a_label_is_no_total(load):
    labels = ["excellent"] * 150 + ["good"] * 100 + ["average"] * 50
    assert len(load("rating,y\n" + "".join(f"{a},{i}\n" for i, a in enumerate(labels)))) == 300


def test_nothing_hidden_is_read_as_a_number(load):
    assert load("x,y\n10²,1\n10³,7\n").schema.levels == (("10²", "10³"),)
    FRAME.set_index("dose").to_parquet(file := io.BytesIO())
    assert_is_the_frame(load(file.getvalue()))
    assert np.isnan(pc.Dataset(np.ma.masked_equal([1, -999], -999), [1.0, 2.0]).x[1, 0])


def test_a_header_of_numbers_is_not_silently_data(load):
    content = "kind,2019,2020\n" + "".join(f"{'ab'[i % 2]},{i}.5,{i * i}\n" for i in range(30))
    with pytest.raises(pc.InputError, match="--header-row 1 or --header-row 0"):
        load(content, "2020")
    assert load(content, "2020", header_row=1).features == ("kind", "2019")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n", "no rows"),
        (b"x,y\n1,2\n", "too few"),
        (b"y\n1\n2\n", "no column but the target"),
        (b"x,y\n1,2,3\n4,5,6\n", "Line 2 has 3 values"),
        (b"x,y\n1,2\n4,5,6\n7,8\n", "Line 3 has 3 values"),
        (b"x,y\n1,2\n3,5\n4\n", "Line 4 has 1 values"),
        (b'x,y\n1,2\n"4,5\n6,7\n', "Line 3 has a stray or unclosed quotation mark"),
        (b"x,x,y\n1,2,3\n", "two columns named 'x'"),
        (b"x,z\n1,2\n", "Unknown column 'y'; use one of: x, z"),
        (b"x,y\n1,2\n-inf,3\n", "infinite value in column 'x', line 3"),
        (b"x,y\n1,2\n1e999,3\n", "infinite value"),
        ("x,y\n" + "".join(f"{i} mm,{i}\n" for i in range(20)), "'0 mm' in column 'x', line 2"),
        (b"x,y\n10,2\n12%,3\n", "'10' in column 'x', line 2 is not in %"),
        (b"land,2019,2020\na,1,2\nb,3,1\nc,2,2\n", "Line 1 may be a header"),
        (b"x,y\n1,2\n3,2\n", "a constant value"),
        (b"x,y\n1,a\n3,a\n", "a single class"),
        (b"x,y\n1,NA\n3,\n", "No row has a value of y"),
        (b"x;y\n1,5;2\n2.5;3\n", "written in different ways"),
        (b"x,y\n13/01/2024,2\n01/13/2024,3\n", "written in different ways"),
        (b"\x1f\x8b\x08\0\0\0\0\0\2\3" * 9, "unpack it"),
        (SPELLINGS["xlsx"][:-99], "no sound spreadsheet"),
        (SPELLINGS["Parquet"][:-99], "no sound Parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_by_name(content, message, load):
    with pytest.raises(pc.InputError, match=r"mine\.csv") as refusal:
        load(content)
    assert message in str(refusal.value)


def test_what_is_left_out_is_said(load):
    rows = [f"{100 + i},note {i} of many,1,{i},{i % 3 or 'NA'}.5" for i in range(30)]
    content = "\n".join(["patient_id,note,site,day,y", *rows]).replace("NA.5", "NA")
    with pytest.warns(UserWarning, match="Left out") as said:
        posterior = pc.fit(pc.Model([], standardize=False), load(content), "gp")
    assert posterior.encoding.used_features == ["day"]
    words = " ".join(str(each.message) for each in said)
    for part in (
        "10 of 30 rows",
        "patient_id, note",
        "constant or empty over the training rows: site",
    ):
        assert part in words


@pytest.mark.parametrize(
    ("values", "task", "categorical"),
    [
        ("0 1 2 1 0 2", None, True),
        ("0.0 1.0 1.0 1.0 0.0 0.0", None, True),
        ("-1 1 1 -1 1 1", None, True),
        ("TRUE false True False true true", None, True),
        ("5 6 5 7 6 5", None, False),
        ("5 6 5 7 6 5", "classification", True),
        ("0 1 2 1 0 2", "regression", False),
    ],
)
def test_the_task_is_inferred_and_can_be_overridden(values, task, categorical, load):
    rows = "".join(f"{i}.5,{value}\n" for i, value in enumerate(values.split()))
    assert load(f"x,y\n{rows}", task=task).categorical == categorical


def test_a_stated_category_keeps_its_spellings(load):
    content = "gene,zip,y\n" + "AA,10,1.5\nAa,20,2\naa,10,3\nNA,30,4\n" * 2
    assert load(content).schema.levels == (("AA", "Aa", "aa"), ())
    levels = load(content, category=["gene", "zip"]).schema.levels
    assert levels == (("AA", "Aa", "aa", "NA"), ("10", "20", "30"))


def test_a_workbook_says_which_sheet_was_read(load):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        FRAME[:3].to_excel(book, sheet_name="pilot", index=False)
        FRAME.to_excel(book, sheet_name="trial", index=False)
    with pytest.warns(UserWarning, match="pilot, trial; --sheet"):
        assert len(load(file.getvalue())) == 3
    assert_is_the_frame(load(file.getvalue(), sheet="trial"))
    with pytest.raises(pc.InputError, match="use one of: pilot, trial"):
        load(file.getvalue(), sheet="main")


def test_a_file_may_be_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(CLEAN + BODY * 5_000,), daemon=True).start()
    assert len(pc.load_data(pipe, target="y")) == 30_006


@pytest.mark.parametrize("last", ["", "3,NA\n", "word,2\n", "3\n", "3,4,5\n", "\nThe end\n"])
def test_the_path_for_large_files_gives_the_same(last, load, monkeypatch):
    def outcome():
        try:
            data = load("Title\n\nx,y\n" + "0.5,1.25\n?,2\n\n1e3,7\n" * 50 + last)
        except pc.InputError as error:
            return str(error)
        return str((data.x.tolist(), data.y.tolist(), data.schema))

    general = outcome()
    monkeypatch.setattr(files, "LARGE", 0)
    monkeypatch.setattr(files, "SURVEYED", 200)
    assert outcome() == general


@pytest.mark.parametrize(
    ("module", "limit", "spelling", "message"),
    [
        (files, "MOST_BYTES", "clean", "larger than"),
        (files, "MOST_UNPACKED", "xlsx", "unpacks to more"),
        (files, "MOST_CELLS", "Parquet", "more than 3 cells"),
        (files, "MOST_MIXED", "clean", "save it as Parquet"),
        (layout, "MOST_COLUMNS", "clean", "4 columns, above the limit"),
    ],
)
def test_limits(module, limit, spelling, message, load, monkeypatch):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(pc.InputError, match=message):
        load(SPELLINGS[spelling])


def test_inspect_shows_how_a_file_is_read(tmp_path, call):
    (path := tmp_path / "mine.csv").write_text(SPELLINGS["decimal commas"], encoding="utf-8")
    found = json.loads(call("inspect", path, "--target", "y", "--json")[1])
    assert (found["rows"], found["task"]) == (6, "regression")
    assert found["target_mean"] == pytest.approx(17 / 6)
    assert found["features"] == ["dose", "région", "seen"]
    status, shown, _ = call("inspect", path)
    assert status == 0
    for part in ("separator ';'", "-0.125 to 1234.25", "2024-01-04 to 2024-06-24", "--target"):
        assert part in shown


@pytest.mark.parametrize(
    ("name", "target", "rows", "inputs", "task"),
    [
        ("winequality-white", "quality", 4_898, 11, "regression"),
        ("mpg", "mpg", 398, 7, "regression"),
        ("penguins", "species", 344, 7, "classification"),
    ],
)
def test_ordinary_files_run_to_a_report(
    name, target, rows, inputs, task, public_data, call, tmp_path
):
    path = public_data / "user-files" / f"{name}.csv"
    options = ("--model", "linear", "--methods", "hmc", "--out", tmp_path)
    assert call("run", path, "--target", target, *options)[0] == 0
    data = pc.load(tmp_path).summary["data"]
    found = (data["train_rows"] + data["test_rows"], len(data["features"]), data["task"])
    assert found == (rows, inputs, task)
    assert call("predict", tmp_path, path)[1].count("\n") == rows + 1


WORDS = st.text('abcxyzéüß€ ,;|"\t\n', max_size=8).map(lambda tail: f"k{tail}k")
NUMBERS = st.floats(-1e15, 1e15) | st.integers(-9_999, 9_999).map(lambda n: n / 1_000)
DAYS = st.dates(dt.date(1800, 1, 1), dt.date(2200, 1, 1))


@SEEDED
@given(
    rows=st.lists(st.tuples(NUMBERS, WORDS, DAYS, NUMBERS | st.none()), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "A title\n", "Résumé, 2024\n\n"]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_comes_back_or_asks(
    tmp_path_factory, rows, separator, decimal, encoding, title, ending
):
    frame = pd.DataFrame(rows, columns=["a", "b", "c", "d"]).astype({"d": float})
    body = frame.to_csv(index=False, sep=separator, decimal=decimal, lineterminator=ending)
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(
        (title + body).encode(encoding)
    )

    def read(**options):
        table = files.read_table(path, Reading.of(**options))
        return [table.column(name, "category" if name == "b" else None) for name in "abcd"]

    options = {"category": "b"}
    for _ in range(3):
        try:
            a, b, c, d = read(**options)
        except pc.InputError as error:
            asked = re.search("--(decimal|encoding)", str(error))
            if not asked or (asked[1] == "encoding" and encoding != "cp1252"):
                raise
            options[asked[1]] = decimal if asked[1] == "decimal" else encoding
    np.testing.assert_array_equal([a.values, d.values], frame[["a", "d"]].T)
    assert [b.levels[int(i)] for i in b.values] == [" ".join(word.split()) for word in frame["b"]]
    assert c.values.tolist() == [(day - dt.date(1970, 1, 1)).days for day in frame["c"]]


@settings(SEEDED, max_examples=400)
@given(st.binary(max_size=60) | st.text('xy1.,; \t\n"#-/', max_size=40).map(str.encode))
def test_any_bytes_give_a_data_set_or_one_clear_line(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "bytes.csv").write_bytes(content)
    for target in ("y", None):
        try:
            outcome = pc.load_data(path, target)
        except pc.InputError as error:
            outcome = str(error)
        assert "\n" not in outcome if isinstance(outcome, str) else len(outcome) > 1
