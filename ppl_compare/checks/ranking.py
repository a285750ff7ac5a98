"""Which methods come nearest the reference, from their entries in the summary."""

from collections.abc import Mapping

from ppl_compare.checks.base import Entries
from ppl_compare.posterior.record import REFERENCE

ENOUGH_COVERED = 0.9  # beyond it, wider intervals are no better


def best_first(methods: Mapping[str, Entries]) -> dict[str, Entries]:
    """The approximations, by the mass covered in the worst region.

    Of those that cover enough, the nearer is better. Of those that cover nothing, the wider is:
    the distance would favour having no uncertainty at all.
    """

    def rank(item: tuple[str, Entries]) -> tuple[float, float, float]:
        covered = round(min(least_covered(entry := item[1]) or 0, ENOUGH_COVERED), 2)
        spread = 0 if covered else min(entry.get("sd_ratio", {}).values(), default=0)
        return -covered, -spread, worst_distance(entry) or 0

    return dict(sorted((item for item in methods.items() if item[0] != REFERENCE), key=rank))


def least_covered(entry: Entries) -> float | None:
    return min(entry.get("mass_covered", {}).values(), default=None)


def worst_distance(entry: Entries) -> float | None:
    return max(entry["distance"].values(), default=None)
