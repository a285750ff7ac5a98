"""Exit statuses, and messages on standard error."""

import sys

from ppl_compare.report.terminal import printable

UNFAITHFUL, BAD_INPUT, INCONCLUSIVE, INTERNAL_FAULT, INTERRUPTED = 1, 2, 3, 4, 130


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)
