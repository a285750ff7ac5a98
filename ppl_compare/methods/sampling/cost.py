"""Whether a reference of either grade could fit in a budget, known before any sampling."""

import math

from ppl_compare.parallel import cores
from ppl_compare.reference.certificate import MIN_CHAINS
from ppl_compare.reference.provisional import KEPT

MOST_PARAMETERS = 200_000  # the fewest draws that a certificate needs then take 1.6 GB
FEWEST_TRANSITIONS = 360  # in each chain: the shortest warm-up, and the first check
OPTIMISER_STEPS = 500  # to a start; more would overfit, and a learned noise is slow to recover
FIRST_STEPS = 4  # between a pooled chain's first draws
STRETCH_COST = 5  # gradients, to set the step and to take the log-likelihood
STARTS, FEW_STARTS, COSTLY = 16, 8, 5e7  # the last is rows × products, from which there are few
PRODUCTS_A_SECOND = 5e10  # on one core, at the very best
OUT_OF_REACH = 86_400  # seconds, at the very best
WITHOUT = "So it is judged on the test rows alone."


def too_large(parameters: int) -> str | None:
    if parameters <= MOST_PARAMETERS:
        return None
    return (
        f"The network has {parameters:,} parameters, so HMC is out of reach whatever the budget: "
        f"it samples at most {MOST_PARAMETERS:,}. {WITHOUT}"
    )


def least_seconds(row_cost: int, rows: int) -> float:
    """That even a fast machine would take. `row_cost` is as a `Network`'s."""
    # A trajectory takes about √rows gradients, each of three passes over the rows.
    exact = math.ceil(MIN_CHAINS / cores()) * FEWEST_TRANSITIONS * math.sqrt(rows)
    return min(exact, pool_gradients(row_cost, rows)) * 3 * rows * row_cost / PRODUCTS_A_SECOND


def starts_for(row_cost: int, rows: int) -> int:
    return STARTS if rows * row_cost < COSTLY else FEW_STARTS


def pool_gradients(row_cost: int, rows: int) -> float:
    """On each core, for the shortest pool that has a grade."""
    starts = starts_for(row_cost, rows)
    each = 3 * FIRST_STEPS * KEPT / math.log(2) + 2 * KEPT * STRETCH_COST
    return math.ceil(starts / cores()) * OPTIMISER_STEPS + math.ceil(2 * starts / cores()) * each


def duration(seconds: float) -> str:
    for unit, length, most in (("s", 1, 120), ("minutes", 60, 120), ("hours", 3_600, 72)):
        if seconds < most * length:
            return f"{seconds / length:.{int(unit == 'hours')}f} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def too_slow(
    parameters: int, rows: int, seconds: float, budget: float, prior_unstated: bool = False
) -> str:
    size = f"{parameters:,} parameters and {rows:,} rows"
    if seconds > OUT_OF_REACH:
        return f"HMC is out of reach for {size}. {WITHOUT}"
    wanted = "a reference that could decide," if prior_unstated else "even a provisional reference"
    return (
        f"HMC would need at least {duration(seconds)} for {wanted} of {size}, more than its budget "
        f"of {budget:g} s. {WITHOUT}"
    ) + " With the weight decay or a prior stated, a provisional one may do." * prior_unstated
