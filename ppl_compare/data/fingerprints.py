"""Whether some rows are those that a fit was trained on, in any order, or copies of them."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.seeds import generator

FEWEST_LEVELS = 30  # of a continuous column; doses such as 0.1, 1, 10 and 100 are uneven too


def row_fingerprint(x: np.ndarray, y: np.ndarray) -> str:
    """Of inputs and targets as the network sees them, in single precision."""
    x, y = (np.ascontiguousarray(values, "<f4") for values in (x, np.where(y == y, y, np.inf)))
    # Adding zero gives it one sign.
    each = (zlib.crc32((b + 0).data, zlib.crc32((a + 0).data)) for a, b in zip(x, y, strict=True))
    return hashlib.sha256(np.sort(np.fromiter(each, "<u4")).data).hexdigest()[:32]


def hashes(rows: Dataset, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's inputs that are used, and of those with its targets."""
    x = row_hashes(rows.x[:, sorted({*encoding.used})])
    return x, x + 3 * row_hashes(encoding.observed(rows.y).reshape(len(rows), -1))


def row_hashes(matrix: np.ndarray) -> np.ndarray:
    # Adding zero gives it one sign.
    return pd.util.hash_pandas_object(pd.DataFrame(matrix + 0.0), index=False).to_numpy()


def original_rows(train: Dataset | None, test: Dataset, encoding: Encoding) -> np.ndarray:
    """The test rows that are not copies of a training row or of an earlier test row.

    Equal rows can be independent, as when the inputs are categories and the target is a class.
    They count as copies only where chance does not explain them.
    """
    parts, used = [test] if train is None else [train, test], sorted(set(encoding.used))
    x = np.concatenate([row_hashes(part.x[:, used]) for part in parts])
    observed = np.concatenate([encoding.observed(part.y) for part in parts])
    y = row_hashes(targets := observed.reshape(len(x), -1))
    first, whole = len(x) - len(test), x + 3 * y
    if np.array_equal(np.sort(whole[:first]), np.sort(whole[first:])):
        return np.arange(0)  # the training rows themselves
    rows, order = pd.DataFrame({"x": x, "y": y}), np.argsort(x, kind="stable")
    twins = x[order[1:]] == x[order[:-1]]
    differing = (y[order[1:]] != y[order[:-1]])[twins].sum()
    by_chance = twins.sum() * (1 - (rows["y"].value_counts(normalize=True) ** 2).sum())
    inputs = (np.concatenate([part.x[:, index] for part in parts]) for index in used)
    copy = np.zeros(len(rows), bool)
    if twins.any() and differing <= by_chance / 10 and twins.sum() > 2 * _chance_twins(inputs):
        copy = rows.duplicated("x").to_numpy()  # chosen by the inputs alone, so no rate is biased
    elif any(map(_is_continuous, targets.T)):
        # A value that other inputs have too, such as an amount of 0, recurs by chance.
        copy = (rows.duplicated() & (rows.groupby("y")["x"].transform("nunique") == 1)).to_numpy()
    return np.flatnonzero(~copy[first:])


def are_training_rows(
    data: Dataset, known: str | Dataset | None, encoding: Encoding, standardize: bool
) -> bool:
    """`known` is the training rows or their fingerprint, if the fit has either."""

    def hashed(rows: Dataset) -> str:
        return row_fingerprint(encoding.encode_x(rows.x), encoding.encode_y(rows.y))

    if known is None:
        return _summarised_by(encoding, data, standardize)
    return hashed(data) == (known if isinstance(known, str) else hashed(known))


def _summarised_by(encoding: Encoding, data: Dataset, standardize: bool) -> bool:
    """Format 1 knows its rows only by the medians and means that its encoding learned."""
    x, numbers = encoding.encode_x(data.x), np.array(encoding.indicates) < 0
    medians = np.nanmedian(data.x[:, encoding.used], axis=0)
    pairs: list = [] if encoding.image else [(medians[numbers], np.array(encoding.fill)[numbers])]
    if standardize:
        y = encoding.encode_y(data.y).mean(axis=0) * (encoding.classes is None)
        pairs += [(x.mean() if encoding.image else x.mean(axis=0), 0.0), (y, 0.0)]
    return all(np.allclose(found, stored, rtol=1e-9, atol=1e-6) for found, stored in pairs)


def _chance_twins(columns: Iterable[np.ndarray]) -> int:
    """How many rows still repeat another's inputs once each column is shuffled on its own."""
    rng, shuffled = generator(0, "twins"), np.zeros(1, np.uint64)
    for column in columns:
        if _is_continuous(column):
            return 0
        shuffled = pd.util.hash_array(shuffled + row_hashes(rng.permutation(column)))
    return len(shuffled) - len(np.unique(shuffled))


def _is_continuous(values: np.ndarray) -> bool:
    """Rounded values that tie by chance fill a lattice, so their least gap is the usual one."""
    gaps = np.diff(np.unique(values[~np.isnan(values)]))
    return bool(
        len(gaps) >= min(FEWEST_LEVELS, max(len(values) // 4, 1))
        and np.median(gaps) > 10 * gaps.min()
    )
