"""Exit statuses, and messages on standard error."""

import sys
from collections.abc import Sequence

from ppl_compare.errors import InputError, unknown
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.tables import Summary
from ppl_compare.report.terminal import printable

FAILED, BAD_INPUT, INCONCLUSIVE, INTERNAL_FAULT, INTERRUPTED = 1, 2, 3, 4, 130
VERDICTS = {
    "": "verdict",
    ":predictive": "predictive_verdict",
    ":calibration": "calibration_verdict",
}


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def requirement(text: str, methods: Sequence[str]) -> tuple[str, str]:
    """The method, and the key of the verdict that it must pass."""
    valid = {name + suffix: (name, key) for name in methods for suffix, key in VERDICTS.items()}
    if text not in valid:
        raise unknown("--require", text, valid)
    if REFERENCE not in methods and not text.endswith(":calibration"):
        raise InputError(
            f"--require {text} needs a reference; add hmc to the --methods, or require "
            f"{valid[text][0]}:calibration."
        )
    return valid[text]


def exit_status(summary: Summary, required: Sequence[tuple[str, str]]) -> int:
    """A method that "all" left out has no verdict."""
    words = {summary["methods"].get(name, {}).get(key, "inconclusive") for name, key in required}
    if words & {"unfaithful", "miscalibrated"}:
        return FAILED
    return INCONCLUSIVE if "inconclusive" in words else 0
