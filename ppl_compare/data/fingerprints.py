"""Whether some rows are those that a fit was trained on, in any order."""

import hashlib
import zlib

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding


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
