"""Whether HMC could finish within a budget, known before any sampling."""

import math

from ppl_compare.parallel import cores
from ppl_compare.posterior.certificate import MIN_CHAINS

MOST_PARAMETERS = 200_000  # the fewest draws that a certificate needs then take 1.6 GB
FEWEST_TRANSITIONS = 360  # in each chain: the shortest warm-up, and the first check
PRODUCTS_A_SECOND = 5e10  # on one core, at the very best
WITHOUT = "So it is judged without a reference, by its calibration on the test rows."


def obstacle(parameters: int, row_cost: int, rows: int, budget: float) -> str | None:
    """Why even a fast machine could not, if it could not. `row_cost` is as a `Network`'s."""
    # A trajectory takes about √rows gradients, each of three passes over the rows.
    products = FEWEST_TRANSITIONS * math.sqrt(rows) * 3 * rows * row_cost
    seconds = math.ceil(MIN_CHAINS / cores()) * products / PRODUCTS_A_SECOND
    if seconds > budget:
        return too_slow(parameters, rows, seconds, budget)
    if parameters > MOST_PARAMETERS:
        return (
            f"The network has {parameters:,} parameters, and HMC samples at most "
            f"{MOST_PARAMETERS:,}. {WITHOUT}"
        )
    return None


def duration(seconds: float) -> str:
    for unit, length, most in (("s", 1, 120), ("minutes", 60, 120), ("hours", 3_600, 72)):
        if seconds < most * length:
            return f"{seconds / length:.{int(unit == 'hours')}f} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def too_slow(parameters: int, rows: int, seconds: float, budget: float) -> str:
    return (
        f"HMC would need at least {duration(seconds)} for {parameters:,} parameters and {rows:,} "
        f"rows, more than its budget of {budget:g} s. {WITHOUT}"
    )
