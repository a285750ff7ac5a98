"""Everything that a comparison found, as the plain values of summary.json."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

from ppl_compare import progress
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes
from ppl_compare.data.problem import Problem
from ppl_compare.evidence.judge import Judge, undecided
from ppl_compare.evidence.mixture.check import check, without_a_certificate
from ppl_compare.evidence.scores import score
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs.files import FORMAT
from ppl_compare.version import __version__

LIBRARIES = ("torch", "pyro-ppl", "jax", "numpyro", "arviz", "numpy", "scipy")
NO_REFERENCE = "No reference was fitted; add hmc to the methods for a verdict."


def summarise(
    posteriors: Mapping[str, Posterior],
    judge: Judge | None,
    problem: Problem,
    test: Dataset | None,
    probes: Probes,
    tolerance: float,
) -> dict[str, Any]:
    methods = {}
    with progress.bar("judging") as bar:
        for done, (name, posterior) in enumerate(posteriors.items()):
            bar.update(done, len(posteriors) + 1, name)
            methods[name] = entry_of(posterior, judge, test)
        bar.update(len(posteriors), len(posteriors) + 1, "the mixture test")
        mixture_test = _mixture_test(problem, judge.reference) if judge else {"verdict": None}
    some, train = next(iter(posteriors.values())), problem.data
    summary = {
        "format": FORMAT,
        "data": {
            "name": train.name,
            "task": "classification" if some.network.categorical else "regression",
            "train_rows": len(train),
            "test_rows": 0 if test is None else len(test),
            "features": some.encoding.used_features,
            "targets": some.encoding.targets,
            "classes": some.encoding.classes,
            "probe_points": {name: len(points) for name, points in probes.items()},
        },
        "model": some.network.model.to_dict(),
        "seed": some.record.seed,
        "tolerance": tolerance,
        "reference": _reference(judge),
        "methods": methods,
        "mixture_test": mixture_test,
        "versions": {
            "ppl-compare": __version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in LIBRARIES},
        },
    }
    return plain(summary)


def entry_of(posterior: Posterior, judge: Judge | None, test: Dataset | None) -> dict[str, Any]:
    if judge is None:
        judged = undecided(NO_REFERENCE).summary()
    elif posterior is judge.reference:
        judged = judge.judge_reference()
    else:
        judged = judge.judge(posterior).summary()
    return {
        **judged,
        "floor": judge.floor if judge else {},
        "joint_floor": judge.joint_floor if judge else {},
        **score(posterior, test),
        "seconds": posterior.record.seconds,
        "converged": posterior.converged,
        "status": posterior.record.status,
        "settings": posterior.record.settings,
        "key": posterior.record.key,
    }


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """As they will be read back: lists for tuples, and null for a score that is not finite."""
    return json.loads(json.dumps(values), parse_constant=lambda _: None)


def _mixture_test(problem: Problem, reference: Posterior) -> dict[str, Any]:
    found = check(problem, reference.draws, reference.record.seed)
    return (found if reference.converged else without_a_certificate(found)).summary


def _reference(judge: Judge | None) -> dict[str, Any]:
    if judge is None or (record := judge.reference.record).certificate is None:
        return {"certified": False, "status": NO_REFERENCE}
    return {**asdict(record.certificate), "status": record.status, "landmarks": judge.landmarks()}


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
