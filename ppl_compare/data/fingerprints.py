"""A hash that tells whether two sets of rows are the same, in any order."""

import hashlib
import zlib

import numpy as np


def row_fingerprint(x: np.ndarray, y: np.ndarray) -> str:
    """Of inputs and targets as the network sees them, in single precision."""
    x, y = (np.ascontiguousarray(values, "<f4") for values in (x, y))
    # Adding zero gives it one sign.
    each = (zlib.crc32((b + 0).data, zlib.crc32((a + 0).data)) for a, b in zip(x, y, strict=True))
    return hashlib.sha256(np.sort(np.fromiter(each, "<u4")).data).hexdigest()[:32]
