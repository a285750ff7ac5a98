"""The certificate and the verdict on bare draws of a function, from a model that is not ours."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ppl_compare.checks.fidelity.check import is_exhausted
from ppl_compare.checks.fidelity.functions import Functions
from ppl_compare.checks.fidelity.verdict import Verdict
from ppl_compare.posterior.certificate import certify, mixing_fault

REGION = "all"


def quantities(values: np.ndarray, functions: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """(chain, draw, quantity) and their names, less those that the model fixes."""
    names = [f"{name} at point {i}" for i in range(values.shape[2]) for name in functions]
    flat = values.reshape(*values.shape[:2], -1)
    kept = np.flatnonzero(np.ptp(flat, axis=(0, 1))).tolist() or [0]
    return flat[..., kept], [names[index] for index in kept]


def judged(
    reference: np.ndarray,
    approximations: Mapping[str, np.ndarray],
    names: Sequence[str],
    divergences: int,
    tolerance: float,
    seed: int,
) -> dict[str, Any]:
    """The summary's `reference` and `methods`. Draws are (chain, draw, point, function)."""
    found = certify(*quantities(reference, names), divergences=divergences, tolerance=tolerance)
    functions = Functions(reference, {REGION: reference.shape[2]}, names, seed)
    methods = {}
    for name, draws in approximations.items():
        verdict, figures = functions.judge(draws, is_exhausted(draws), tolerance)
        if not found.certified:
            verdict = Verdict("inconclusive", "The reference is not certified.")
        elif len(draws) > 1 and (fault := mixing_fault(draws.reshape(*draws.shape[:2], -1), "f")):
            verdict = Verdict("inconclusive", f"{fault} So the method may not be to blame.")
        reason = verdict.reason.replace(f" the region {REGION!r}", " the points given")
        reason = reason.replace("in the points", "at the points").replace(
            "In the points", "At the points"
        )
        methods[name] = {
            "verdict": verdict.word,
            "reason": reason.replace("HMC", "the reference"),
            "draws": len(draws) * draws.shape[1],
            "floor": functions.floor,
            "joint_floor": functions.joint_floor,
            **figures,
        }
    return {
        "reference": asdict(found) | {"grade": found.grade, "status": found.status},
        "methods": methods,
    }
