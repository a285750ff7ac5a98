"""Whether a chain's first draws lie where no chain goes later.

R-hat and ESS work on ranks, which hide how far out a few draws are.
"""

from typing import NamedTuple

import numpy as np

SPANS = (1, 9)  # draws; the median of several shows a smaller offset than one draw can
FARTHER = 2  # times as far from the centre as any span of the chains' later halves
MODE_TRANSITIONS = 50  # a shorter stay is part of the way in
LEVEL = 0.1  # a stay at a mode closes less than this share of its distance from the centre


class Start(NamedTuple):
    draws: int = 0  # how many of a chain's first draws are far out
    is_mode: bool = False  # whether it stayed there, rather than drifting in


def start_of(values: np.ndarray, thinning: int = 1) -> Start:
    """Of (chain, draw, quantity), each draw standing for `thinning` transitions."""
    half = values.shape[1] // 2
    low, centre, high = np.quantile(values[:, half:], [0.25, 0.5, 0.75], axis=(0, 1))
    # One series for all the quantities, so that false alarms do not grow with their number.
    far = (np.abs(values - centre) / np.where(high > low, high - low, np.inf)).max(axis=2)
    shows = np.zeros(len(far), bool)
    for span in (each for each in SPANS if each <= half):
        spans = np.lib.stride_tricks.sliding_window_view(far[:, half:], span, axis=1)
        shows |= np.median(far[:, :span], axis=1) > FARTHER * np.median(spans, axis=2).max()
    usual = np.quantile(far[:, half:], 0.95)
    stays = [chain[: max(1, int((chain <= usual).argmax()))] for chain in far[shows]]
    return Start(
        max(map(len, stays), default=0),
        any(len(stay) * thinning >= MODE_TRANSITIONS and _is_level(stay) for stay in stays),
    )


def _is_level(far: np.ndarray) -> bool:
    first, second = np.median(far[: len(far) // 2 + 1]), np.median(far[len(far) // 2 :])
    return bool(second > (1 - LEVEL) * first)
