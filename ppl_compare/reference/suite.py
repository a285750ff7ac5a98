"""The rows and the probe points of the published references, whose files hold neither."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_compare.data.catalogue import load_data
from ppl_compare.data.dataset import Dataset, fingerprint, spaced
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import ENOUGH_POINTS, Probes, make_probes
from ppl_compare.data.splits import published_split

FOLDER = Path(__file__).parent / "published"
TEST_ROWS = 400  # of a synthetic set; enough to be called calibrated
Rows = tuple[Dataset, Dataset]  # for training, and for testing
Random = np.random.RandomState  # whose streams NumPy has frozen
Drawn = tuple[np.ndarray, np.ndarray]


def path_of(name: str) -> Path:
    return FOLDER / f"{name.replace('/', '.')}.nc"


def published() -> list[str]:
    """Each name is DATA/MODEL."""
    return sorted(path.stem.replace(".", "/") for path in FOLDER.glob("*.nc"))


def rows_of(name: str) -> Rows:
    return ROWS[name.partition("/")[0]]()


def probes_of(encoding: Encoding, train: Dataset, test: Dataset) -> Probes:
    """The usual regions, with the fewest points that can acquit."""
    usual = make_probes(encoding, train.x, test.x, 0)
    return {name: x[spaced(len(x), ENOUGH_POINTS)] for name, x in usual.items()}


def checksum(encoding: Encoding, train: Dataset, test: Dataset, points: np.ndarray) -> str:
    """To four digits, since the last bits depend on the processor."""
    values = [encoding.encode_x(x) for x in (train.x, test.x, points)]
    values += [encoding.encode_y(rows.y) for rows in (train, test)]
    # The offset keeps round numbers away from the edges of the steps.
    return fingerprint(*(np.floor(1e4 * each.astype(float) + 1 / np.pi) for each in values))


def _synthetic(draw: Callable[[Random, int], Drawn], rows: int, task: str) -> Rows:
    """`draw` gives the test rows last."""
    x, y = draw(np.random.RandomState(0), rows + TEST_ROWS)
    inputs = x if x.ndim > 2 else pd.DataFrame(x.reshape(len(x), -1)).add_prefix("x")
    name = draw.__name__.strip("_").replace("_", "-")
    data = Dataset(inputs, pd.Series(y, name="y"), name=name, task=task)
    return data.take(np.arange(rows)), data.take(np.arange(rows, len(data)))


def _trend(rng: Random, rows: int) -> Drawn:
    x = np.r_[rng.uniform(-2, 1, rows - TEST_ROWS), rng.uniform(1, 2.5, TEST_ROWS)]
    return x, 0.5 * x + 0.5 * np.sin(3 * x) + 0.2 * rng.normal(size=rows)


def _low_noise(rng: Random, rows: int) -> Drawn:
    x = rng.uniform(-2, 2, rows)
    return x, np.sin(1.5 * x) + 0.025 * rng.normal(size=rows)


def _uneven_noise(rng: Random, rows: int) -> Drawn:
    x = rng.uniform(-2, 2, rows)
    return x, np.sin(1.5 * x) + 0.3 * np.exp(0.5 * x) * rng.normal(size=rows)


def _saddle(rng: Random, rows: int) -> Drawn:
    x = rng.uniform(-1.5, 1.5, (rows, 3))
    return x, x[:, 0] * x[:, 1] + 0.4 * rng.normal(size=rows)


def _counts(rng: Random, rows: int) -> Drawn:
    x = rng.normal(size=(rows, 2))
    return x, rng.poisson(np.exp(1 + np.sin(1.5 * x[:, 0]) + 0.3 * x[:, 1]))


def _sequences(rng: Random, rows: int) -> Drawn:
    """Five steps of one input, whose later values count for more."""
    x = rng.normal(size=(rows, 5, 1))
    return x, np.tanh(x[..., 0] @ 0.6 ** np.arange(5)[::-1]) + 0.3 * rng.normal(size=rows)


def _ring(rng: Random, rows: int) -> Drawn:
    y = np.arange(rows) % 6
    centres = 2 * np.column_stack([np.cos(y * np.pi / 3), np.sin(y * np.pi / 3)])
    return centres + 0.6 * rng.normal(size=(rows, 2)), y


def _rare(rng: Random, rows: int) -> Drawn:
    y = np.arange(rows) % 33 == 0
    return rng.normal(size=(rows, 2)) + 1.5 * y[:, None], np.where(y, "rare", "usual")


def _gap() -> Rows:
    test = load_data("gap-test")
    return load_data("gap"), test.spaced(TEST_ROWS)


def _first_split(name: str) -> Rows:
    return published_split(load_data(name), 0)


def _three_digits() -> Rows:
    """Images of 3, 5 and 8, of 8 × 8 pixels between 0 and 1."""
    every = load_data("digits")
    kept = np.flatnonzero(np.isin(every.y[:, 0], (3, 5, 8)))
    kept = np.random.RandomState(1).permutation(kept)
    x, y = every.x[kept].reshape(-1, 1, 8, 8) / 16, pd.Series(every.y[kept, 0], name="digit")
    data = Dataset(x, y, name="digits-358", task="classification")
    return data.take(np.arange(60)), data.take(np.arange(60, 60 + TEST_ROWS))


ROWS: dict[str, Callable[[], Rows]] = {
    **{n: partial(_first_split, n) for n in ("breast-cancer", "diabetes", "iris", "moons")},
    "gap": _gap,
    "digits-358": _three_digits,
    "trend": partial(_synthetic, _trend, 80, "regression"),
    "low-noise": partial(_synthetic, _low_noise, 40, "regression"),
    "uneven-noise": partial(_synthetic, _uneven_noise, 120, "regression"),
    "saddle": partial(_synthetic, _saddle, 80, "regression"),
    "counts": partial(_synthetic, _counts, 100, "regression"),
    "sequences": partial(_synthetic, _sequences, 50, "regression"),
    "ring": partial(_synthetic, _ring, 120, "classification"),
    "rare": partial(_synthetic, _rare, 300, "classification"),
}
