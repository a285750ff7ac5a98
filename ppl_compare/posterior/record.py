"""How a fit went."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppl_compare.posterior.certificate import Certificate

REFERENCE = "hmc"  # the method against which the others are judged
NETWORK = "network"  # an audited module, as it stands


@dataclass(frozen=True)
class Record:
    method: str
    seed: int
    converged: bool
    status: str  # one sentence
    settings: Mapping[str, Any]  # as used, tuned values included
    certificate: Certificate | None = None
    seconds: float = 0.0
    key: str = ""  # a hash of all that determines the draws, where the fit is stored
    cpu_seconds: float = 0.0  # of all threads, where it is stored
    rows: str = ""  # a hash of the training rows; format 1 has none
    finite: bool = False  # the draws are the whole distribution, as an ensemble's members are
    unadjusted: bool = False  # the draws have a step size's error, so they are no reference
    fewest_draws: int = 0  # that are still faithful, if a run found the method faithful
