"""Draws of f that are kept, for a network so costly that no row should be worked out twice."""

import hashlib
from collections.abc import Callable

import numpy as np

MOST_VALUES = 100_000_000


class Memo:
    def __init__(self) -> None:
        self.known: dict[bytes, np.ndarray] = {}

    def __call__(self, work: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        """`work(x)`, which is (draw, row, output)."""
        keys = [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in x]
        new = {key: row for row, key in enumerate(keys) if key not in self.known}
        found = {}
        if new:
            f = work(x[[*new.values()]]).astype(np.float32)
            found = dict(zip(new, f.swapaxes(0, 1), strict=True))
            if len(self.known) * f[:, 0].size < MOST_VALUES:
                self.known |= found
        return np.stack([found[k] if k in found else self.known[k] for k in keys], 1, dtype=float)
