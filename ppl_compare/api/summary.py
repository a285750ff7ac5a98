"""Everything that a comparison found, as the plain values of summary.json."""

import json
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from ppl_compare import progress
from ppl_compare.checks.baselines import baselines
from ppl_compare.checks.recommendation import recommend
from ppl_compare.checks.registry import Checks
from ppl_compare.checks.scores import repeats
from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.store.files import FORMAT
from ppl_compare.version import __version__

LIBRARIES = ("torch", "pyro-ppl", "jax", "numpyro", "arviz", "numpy", "scipy")
FACTS = ("seconds", "converged", "status", "settings", "key")  # of each fit's record


def summarise(
    posteriors: Mapping[str, Posterior],
    train: Dataset,
    checks: Checks,
    known: Mapping[str, dict[str, Any]] = {},
    skipped: Mapping[str, str] = {},
) -> dict[str, Any]:
    """`known` has any methods' entries that are already made, and `skipped` why some have none."""
    methods, some, setting = {}, [*posteriors.values()][-1], checks.setting
    with progress.bar("judging") as bar:
        for done, (name, posterior) in enumerate(posteriors.items()):
            bar.update(done, len(posteriors) + 1, name)
            methods[name] = known.get(name) or entry_of(posterior, checks)
        bar.update(len(posteriors), len(posteriors) + 1, "the reference's weights")
        of_run = dict(checks.of_run)
    summary = {
        "format": FORMAT,
        "data": {
            "name": train.name,
            "task": some.encoding.task,
            "likelihood": some.likelihood.kind,
            "train_rows": len(train),
            "test_rows": 0 if setting.test is None else len(setting.test),
            "repeated_rows": repeats(train, setting.test, some.encoding)[0] if setting.test else 0,
            "groups": [*setting.groups],
            "features": some.encoding.used_features,
            "targets": some.encoding.targets,
            "classes": some.encoding.classes,
            "probe_points": {name: len(points) for name, points in setting.probes.items()},
        },
        "model": _stated(some),
        "seed": some.record.seed,
        "tolerance": setting.tolerance,
        "reference": (reference := of_run.pop("reference")),
        "methods": methods,
        "recommendation": recommend(methods, reference["grade"], skipped),
        **of_run,
        "baselines": baselines(some, train, setting.test, setting.seed) if setting.test else {},
        "versions": {
            "ppl-compare": __version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in LIBRARIES},
        },
    }
    return plain(summary)


def entry_of(posterior: Posterior, checks: Checks) -> dict[str, Any]:
    record = posterior.record
    facts = {name: getattr(record, name) for name in FACTS}
    cost = {"prediction_cost": posterior.prediction_cost}
    return plain(checks.of_method(posterior) | facts | cost)


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """As they will be read back: lists for tuples, and null for a score that is not finite."""
    return json.loads(json.dumps(values), parse_constant=lambda _: None)


def _stated(posterior: Posterior) -> dict[str, Any]:
    """Its model, but for a graph's nodes, which its own file holds."""
    model = posterior.model.to_dict()
    if "network" in model:
        model["network"] = {key: v for key, v in model["network"].items() if key != "nodes"}
    return model


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
