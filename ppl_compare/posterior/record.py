"""How a fit went."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

REFERENCE = "hmc"  # the method against which the others are judged
DROPOUT = "dropout"
NETWORK = "network"  # an audited module, as it stands
PLAIN, SCALED, HEAD = "plain", "scaled", "head"  # the same with its dropout off, and its remedies
AUDITED = (NETWORK, PLAIN, SCALED, HEAD)
OWN_MASKS = "masks_by_row"  # among a fit's settings: its rows did not share their masks
OUT_OF_TIME = "out_of_time"  # among its settings: a deadline cut it short
NOISE_ROWS = "noise_rows"  # among its settings: the held-out rows to which we fitted its noise


@dataclass(frozen=True)
class Record:
    method: str
    seed: int
    converged: bool
    status: str  # one sentence
    settings: Mapping[str, Any]  # as used, tuned values included
    seconds: float = 0.0
    key: str = ""  # a hash of all that determines the draws, where the fit is stored
    cpu_seconds: float = 0.0  # of all threads, where it is stored
    rows: str = ""  # a hash of the training rows; format 1 has none
    finite: bool = False  # the draws are the whole distribution, as an ensemble's members are
