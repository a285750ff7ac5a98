"""What a column is read as: the right number or label, or a refusal that names the cell."""

import datetime as dt
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl_compare as pc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
HOUR = 1 / 24
JANUARY_5 = 19_727  # of 2024, in days since 1970


def table(cells):
    count = np.arange(len(cells))
    return pd.DataFrame({"x": cells, "z": count**2 + 0.5, "y": np.sin(count)})


def read(cells, **options):
    return pc.load_data(table(cells), "y", **options)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (path := tmp_path / "mine").write_bytes(content)
        return pc.load_data(path, "y", **options)

    return load


@pytest.fixture
def from_csv(load):
    return lambda cells, **options: load(table(cells).to_csv(index=False).encode(), **options)


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("14:30", 14.5),
        ("2:30 PM", 14.5),
        ("12:15 a.m.", 0.25),
        ("12:15pm", 12.25),
        ("14:30:18", 14.505),
        ("1:02:06", 1.035),
        ("36:00:00", 36),
        ("-01:30:00", -1.5),
        ("1:30.0", 0.025),
        ("0 days 01:00:00", 1),
        ("-1 days +23:00:00", -1),
        ("1 day, 2:00:00", 26),
        ("3 days", 72),
        ("PT1H", 1),
        ("PT1.5H", 1.5),
        ("P1DT2H30M", 26.5),
    ],
)
def test_a_time_is_one_number(text, hours, from_csv):
    np.testing.assert_allclose(from_csv([text, "06:00:00"]).x[:, 0], [hours * HOUR, 0.25])


@pytest.mark.parametrize("durations", [False, True])
def test_times_are_the_same_from_any_kind_of_file(durations, load, from_csv):
    quarters = np.arange(1, 200 if durations else 96)
    cells = [dt.timedelta(minutes=15 * int(count)) for count in quarters]
    cells = cells if durations else [(dt.datetime.min + each).time() for each in cells]
    frame = table(cells)
    rows = [[*frame], *zip(cells, frame["z"], frame["y"], strict=True)]
    for data in (
        read(cells),
        read(pd.Series(cells, dtype=object)),
        from_csv(cells),
        load(frame.to_parquet()),
        load(saved(workbook(rows))),
    ):
        np.testing.assert_array_equal(data.x[:, 0], quarters / 96)


@SEEDED
@given(st.lists(st.timedeltas(dt.timedelta(-400), dt.timedelta(400)), min_size=2, max_size=5))
def test_any_duration_comes_back(durations):
    typed = read(durations).x[:, 0]
    for write in (str, lambda each: str(pd.Timedelta(each))):
        np.testing.assert_array_equal(read([*map(write, durations)]).x[:, 0], typed)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-05 12:00 UTC+02:00",
        "2024-01-05 12:00 GMT+2",
        "2024-01-05 12:00:00+02:00",
        "2024-01-05 06:30 UTC-03:30",
        "2024-01-05 05:00 EST",
        "2024-01-05 11:00 CET",
        "2024-01-05T10:00Z",
        "2024-01-05 10:00 UTC",
        "Fri Jan 05 2024 12:00:00 GMT+0200",
        "Fri Jan 5 02:00:00 PST 2024",
        "05-Jan-24 10:00",
    ],
)
def test_a_time_zone_is_taken_to_utc(text, from_csv):
    assert from_csv([text, "2024-02-01"]).x[0, 0] == pytest.approx(JANUARY_5 + 10 * HOUR, abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["24-01-05", "24-02-07"], "year-first"),
        (["24/01/05", "24/02/27"], "year-first"),
        (["05.01.24", "27.02.24"], "day-first"),
        (["01-05-24", "02-07-24"], "month-first"),
    ],
)
def test_two_digit_years_are_a_question(cells, dates, from_csv):
    with pytest.raises(pc.InputError, match=f"line [23] .*--dates '{dates}'"):
        from_csv(cells)
    assert from_csv(cells, dates=dates).x[0, 0] == JANUARY_5


@pytest.mark.parametrize(
    "cells",
    [
        ["24-01-05", "99-03-04"],
        ["05/01/24", "25/03/99"],
        ["01/05/24", "03/25/24"],
        ["05/01/24", "01/02/24", "30/03/24"],
    ],
)
def test_a_column_may_settle_its_two_digit_years(cells, from_csv):
    assert from_csv(cells).x[0, 0] == JANUARY_5


@SEEDED
@given(
    st.lists(st.dates(dt.date(1990, 1, 1), dt.date(2027, 1, 1)), min_size=2, max_size=8),
    st.sampled_from([("day", "dmy"), ("month", "mdy"), ("year", "ymd")]),
    st.sampled_from("-./"),
)
def test_any_order_of_dates_comes_back_or_asks(days, order, mark):
    cells = [day.strftime(mark.join(f"%{part}" for part in order[1])) for day in days]
    try:
        data = read(cells)
    except pc.InputError as error:
        if f"--dates '{order[0]}-first'" not in str(error):
            raise
        data = read(cells, dates=f"{order[0]}-first")
    assert data.x[:, 0].tolist() == [(day - dt.date(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.8", "<0.25"] * 9, "'<0.25' in column 'x', line 3 is no number"),
        (["1.8", "<0.25", "<0.5", "> 100"], "'<0.25' in column 'x', line 3"),
        (["≤5", "7", "≥9"], "'≤5' in column 'x', line 2"),
        (["2", "ND"] * 3, "'ND' in column 'x', line 3"),
        (["2", "<LOD"] * 3, "'<LOD' in column 'x', line 3"),
        (["1.5", "2.5", "lost"] * 3, "'lost' in column 'x', line 4"),
        (["1.5", "(2.5)", "(3.0)"], "'(2.5)' in column 'x', line 3"),
        (["5", "6", "7 kg"] * 3, "'7 kg' in column 'x', line 4"),
        (["$100", "€100", "$5"], "'€100' in column 'x', line 3 is not in $"),
        (["100 €", "5", "100 £"], "'100 £' in column 'x', line 4 is not in €"),
        (["$5", "5%"], "'5%' in column 'x', line 3 is not in $"),
        ([f"{i} {('kg', 'lb')[i % 2]}" for i in range(30)], "'0 kg' in column 'x', line 2"),
        ([f"{i}.5{'CF'[i % 2]}" for i in range(30)], "'0.5C' in column 'x', line 2"),
        ([f"{('USD', 'EUR')[i % 2]} {i}.50" for i in range(30)], "'USD 0.50' in column 'x'"),
        ([*map(str, range(100, 200)), "1O5"], "'1O5' in column 'x', line 102"),
        (["2024-01-05 05:00 IST", "2024-01-06 05:00 IST"], "line 2 has an unclear time zone"),
        (["2024-01-05 05:00 Europe/Berlin"] * 2, "line 2 has an unclear time zone"),
        (["25/03/55", "14/07/70"], "'25/03/55' in column 'x', line 2 may be of either century"),
        (["1:02:03", "59:30"], "'59:30' in column 'x', line 3 may be hours or minutes"),
    ],
)
def test_what_is_no_single_number_is_refused_by_line(cells, message, from_csv):
    with pytest.raises(pc.InputError) as refusal:
        from_csv(cells)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb", "unknown"],
        ["A", "a", "B", "b"],
        ["MW", "mW", "kW"],
        ["west", "WEST"],
        ["<18", "18-25", ">25"],
        ["0", "1-5", ">5"],
        ["0", "1", "2", "3+"],
        ["250", "401", "428", "V45"],
        ["1:10", "1:20", "1:40", "1:80"],
        ["5 mg", "10 mg", "1 g"],
        ["NC", "ND", "SD"],
        [f"{row}{seat}" for row in range(1, 6) for seat in "ABC"],
        [f"{year} Q{quarter}" for year in range(2019, 2023) for quarter in range(1, 5)],
    ],
    ids=lambda labels: labels[0],
)
def test_labels_stay_apart(labels, from_csv):
    assert from_csv(labels * 4).inputs["x"].tolist() == labels * 4


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["west", "west", " WEST", "east"], ("east", "west")),
        (["Yes", "Yes", "yes", "No", "No", "NO"] * 3, ("No", "Yes")),
        (["M", "M", "m", "F", "F", "f"] * 3, ("F", "M")),
        (["NY"] * 9 + ["ny", "NJ"], ("NJ", "NY")),
    ],
)
def test_stray_spellings_are_one_label(cells, levels, from_csv):
    assert from_csv(cells).schema.levels[0] == levels


@pytest.mark.parametrize("code", ["PC {}", "A/5. {}", "ab-{}", "{}X7"])
def test_codes_of_which_most_are_digits_are_identifiers(code, from_csv):
    tickets = [code.format(i) if i % 4 == 0 else str(17_000 + i) for i in range(100)]
    assert from_csv(tickets).features == ("z",)


def test_a_period_is_its_first_day():
    assert read(pd.period_range("1970-01", periods=3, freq="M")).x[:, 0].tolist() == [0, 31, 59]


def test_labels_in_arrays_are_exact():
    labels = ["NA", "None", "west", "WEST", "?"] * 3
    data = pc.Dataset(np.array(labels), np.array(labels))
    assert data.inputs[0].tolist() == data.y[:, 0].tolist() == labels
    digits = np.array(["10", "2", "30", "02"] * 3)
    assert pc.Dataset(np.arange(12), digits).y[:, 0].tolist() == digits.tolist()
    assert pc.Dataset(np.arange(12), digits, task="regression").y[:4, 0].tolist() == [10, 2, 30, 2]


def test_only_a_file_of_one_program_lends_its_decimal_comma(load):
    assert load(b"x\tz\ty\n1.234\t0,5\t1\n2.500\t7\t3,5\n").x[0, 0] == 1234
    with pytest.raises(pc.InputError, match=r"'1\.234' in column 'x', line 2 .* --decimal"):
        load(b'x,z,y\n1.234,"1,2",1\n2.500,"2,3",3\n')


def test_a_merged_value_stands_in_each_of_its_rows(load):
    rows = [[], [None, "Trial 7"], [None, "dose", "site", "z", "y"], []]
    rows += [[None, 10 + i, f"s{i}", i, i / 2] for i in range(10)]
    merged = ["B2:E2", *(f"{c}3:{c}4" for c in "BCDE"), "B5:B9", "B10:B14", "C5:C12", "C13:C14"]
    inputs = load(saved(workbook(rows, merged))).inputs
    assert inputs["dose"].tolist() == [10] * 5 + [15] * 5
    assert inputs["site"].tolist() == ["s0"] * 8 + ["s8"] * 2


def test_a_value_merged_across_a_row_stands_in_each_column(load):
    rows = [["a", "b", "y"], [1, 2, 0.5], [3, None, 1.5], [5, 6, 4]]
    assert load(saved(workbook(rows, ["A3:B3"]))).x.tolist() == [[1, 2], [3, 3], [5, 6]]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state, load):
    book = workbook([["old", "y"], [1, 0.5], [2, 3]])
    book.active.title, book.active.sheet_state = "draft", state
    for row in (["new", "y"], [5, 0.5], [6, 3]):
        (book["final"] if "final" in book else book.create_sheet("final")).append(row)
    book.active = 1
    assert load(saved(book)).features == ("new",)
    assert load(saved(book), sheet="draft").features == ("old",)


def test_utf_8_is_never_taken_for_windows_1252(load):
    rows = [f"{i},north east,irrigated,−0.{i}5" for i in range(1, 4)]
    rows += [f"{i},west,dry,{i}.5" for i in range(20)]
    data = load("\n".join(["count,region,soil,y", *rows, "7,Île,dry,1"]).encode())
    assert (data.y[0, 0], data.schema.levels[1][-1]) == (-0.15, "Île")


@pytest.mark.parametrize(
    ("cities", "encoding"),
    [(["Казань", "Москва"], "cp1251"), (["大阪", "東京"], "shift_jis"), (["a", "b"], "utf-16-le")],
)
def test_another_encoding_must_be_named(cities, encoding, load):
    content = table(cities * 20).to_csv(index=False, float_format="%.2f").encode(encoding)
    with pytest.raises(pc.InputError, match="--encoding"):
        load(content)
    assert load(content, encoding=encoding).schema.levels[0] == tuple(cities)
    with pytest.raises(pc.InputError, match="no text in klingon"):
        load(content, encoding="klingon")
