"""Whether values differ by more than their rounding."""

import numpy as np

SINGLE = 2.0**-22  # two steps of float32, as a share of the value
COUNTS = (2.0**22, 2.0**63)  # timestamps and serial numbers differ by less than float32 can hold


def is_constant(values: np.ndarray) -> bool:
    """Also where some are one value, and the rest are that value after a trip through float32."""
    low, high = float(values.min()), float(values.max())
    size = max(abs(low), abs(high))
    if high - low <= 1e-14 * size:
        return True
    if high - low > SINGLE * size or COUNTS[0] <= size < COUNTS[1] or size > 3e38:
        return False
    distinct = np.unique(values).tolist()
    doubles = [value for value in distinct[:20] if not _is_single(value)]
    return len(distinct) < 20 and (not doubles or doubles[-1] - doubles[0] <= 1e-14 * size)


def _is_single(value: float) -> bool:
    """Whether it is a float32, written to 8 digits or more."""
    return any(float(f"{float(np.float32(value)):.{digits}g}") == value for digits in range(8, 18))
