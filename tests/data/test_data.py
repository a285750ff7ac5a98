"""Arrays, encodings and splits."""

import numpy as np
import pandas as pd
import pytest
from support import posterior_of

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import split

X = np.arange(12.0).reshape(6, 2) ** 2
Y = np.arange(6.0)


@pytest.mark.parametrize(
    ("y", "categorical"),
    [
        (Y, False),
        ([0, 1, 0, 1, 1, 0], True),
        ([0.0, 1, 0, 1, 1, 0], True),
        (np.array([[-1.0], [1], [1], [-1], [1], [1]], np.float32), True),
        ([-1, 1, 1, -1, 1, 1], True),
        ([0.0, 1, 2, 1, 2, 0], False),
        ([0.5, 1, 0.5, 1, 1, 0.5], False),
        (["10", "2", "30"] * 2, True),
        (pd.Series(["10", "2", "30"] * 2), True),
        (pd.Series(["1.5", "2", "3.25"] * 2), False),
        (pd.to_timedelta([1, 2] * 3, "D").to_series(), False),
        ([5, 6, 5, 7, 6, 5], False),
        ([0, 1, 2, 3, 4, 5], False),
        (list("abcabc"), True),
        (Y > 2, True),
        (pd.Categorical([5, 6, 5, 7, 6, 5]), True),
        (pd.Series([5, 6, 5, 7, 6, 5], dtype="category"), True),
        (pd.Series([0, 1, 0, 1, 1, 0], dtype="Int64"), True),
    ],
)
def test_the_task_follows_from_the_target(y, categorical):
    assert Problem.pose(pc.Model(), pc.Dataset(X, y)).likelihood.takes_labels == categorical


def test_the_model_overrides_the_guess():
    for likelihood, y, categorical in (
        ({"kind": "categorical"}, [3.0, 5, 3, 5, 5, 3], True),
        ({"kind": "gaussian"}, [0, 1, 0, 1, 1, 0], False),
        ({"noise_sd": 0.5}, [0, 1, 0, 1, 1, 0], False),
    ):
        assert (
            Problem.pose(pc.Model(likelihood=likelihood), pc.Dataset(X, y)).likelihood.takes_labels
            == categorical
        )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y[:5], "6 rows of inputs but 5"),
        (X[:0], Y[:0], "at least one row"),
        (X, Y.reshape(6, 1, 1), r"shape \(6, 1, 1\)"),
        ([[1, 2], [3]], [1, 2], "do not form an array"),
        (np.where(X == 9, np.inf, X), Y, "infinite value in column 'x1', row 2"),
        (X, np.where(Y == 2, np.nan, Y), "missing in column 'y', row 3"),
        (X + 1j, Y, "complex"),
        (pd.DataFrame({"town": list("abcdef")}), Y, "constant or an identifier"),
        (pd.DataFrame({"tags": [[1], [2]] * 3}), Y, "'tags' holds lists"),
        (X, pd.date_range("2020", periods=6).to_series(), "holds dates"),
        (pd.DataFrame(X, columns=["a", "a"]), Y, "two columns named 'a'"),
        (X, ["a", None, "b", "a", "b", "a"], "missing in column 'y', row 2"),
        (X, ["a", np.nan, "b", "a", "b", "a"], "missing in column 'y', row 2"),
        (X, np.ones(6), "is constant"),
        (np.ones((6, 2)), Y, "Every input is constant"),
        (X, ["a"] * 6, "single class"),
        (np.arange(30.0), [f"id{i}" for i in range(30)], "identifiers"),
        (
            np.arange(30.0),
            pd.Series([*map(str, range(29)), "lost"]),
            "'lost' in column 'y', row 30",
        ),
    ],
)
def test_bad_arrays_are_refused(x, y, message):
    with pytest.raises(pc.InputError, match=message):
        Problem.pose(pc.Model(), pc.Dataset(x, y))


def test_a_dataset_keeps_its_own_copy():
    x, y = X.copy(), Y.copy()
    data = pc.Dataset(x, y)
    x[:], y[:] = 0, 0
    assert (data.x == X).all()
    assert (data.y[:, 0] == Y).all()


def test_a_constant_input_is_left_out_but_still_accepted():
    x = np.column_stack([np.full(6, 0.998), X[:, 0]])
    draws = {"w0": np.ones((1, 2, 1, 1)), "b0": np.zeros((1, 2, 1)), "noise_sd": np.ones((1, 2, 1))}
    with pytest.warns(
        UserWarning, match="Left out as constant or empty over the training rows: x0"
    ):
        posterior = posterior_of(pc.Model([]), pc.Dataset(x, 3 * X[:, 0]), draws)
    np.testing.assert_allclose(posterior.predict(x)["mean"], 3 * X[:, 0], atol=1e-9)


def test_columns_are_matched_by_name(line):
    encoding, table = (
        Problem.pose(pc.Model(), line).encoding,
        pd.DataFrame(line.x, columns=line.features),
    )
    np.testing.assert_array_equal(
        encoding.columns(table[["age", "dose"]].assign(note="text")), line.x
    )
    np.testing.assert_array_equal(
        encoding.align(pc.Dataset(table[["age", "dose"]], line.y)).x, line.x
    )
    with pytest.raises(pc.InputError, match="lack the column 'age'"):
        encoding.columns(table[["dose"]])


def test_test_rows_do_not_touch_the_fit(line):
    def fitted(shift):
        test = pc.Dataset(line.x[:5] + shift, line.y[:5] + shift)
        result = pc.compare(
            pc.Model([3]),
            line,
            test=test,
            methods=["dropout"],
            options={"dropout": {"max_steps": 20}},
        )
        return result.posteriors["dropout"].functions(line.x)

    assert fitted(0).identical(fitted(1_000))


def test_a_split_is_seeded_and_keeps_every_class():
    data = pc.Dataset(np.arange(100.0), ["rare"] + ["few"] * 19 + ["many"] * 80)
    for seed in range(10):
        train, test = split(data, 0.3, seed, by_class=True)
        assert sorted([*train.x[:, 0], *test.x[:, 0]]) == list(range(100))
        assert (len(test), (test.y == "rare").sum()) == (30, 0)
        assert (test.y == "few").sum() in (5, 6)
    assert (split(data, 0.3, 0)[1].x == split(data, 0.3, 0)[1].x).all()
    assert (split(data, 0.3, 0)[1].x != split(data, 0.3, 1)[1].x).any()


def test_asking_for_more_rows_than_there_are_costs_nothing(line):
    assert (line.spaced(10**15).x == line.x).all()
