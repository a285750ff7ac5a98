"""summary.json, from findings. docs/reference/format.md lists its keys."""

import json
import platform
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

from ppl_compare.checks.decisions.uses import Use, measures, uses
from ppl_compare.checks.finding import Finding, Findings
from ppl_compare.checks.judge import Setting
from ppl_compare.checks.recommendation import Standing, recommend
from ppl_compare.checks.scores import repeats
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import DROPOUT, NETWORK, PLAIN
from ppl_compare.report.reasons import audit, calibration, mixture, recommendation
from ppl_compare.report.reasons.fidelity import Reason
from ppl_compare.report.reasons.uses import reason as uses_reason
from ppl_compare.store.files import FORMAT
from ppl_compare.version import __version__

Entry = dict[str, Any]
LIBRARIES = ("torch", "pyro-ppl", "jax", "numpyro", "arviz", "numpy", "scipy")
FACTS = ("seconds", "converged", "status", "settings", "key")  # of each fit's record
# For each check that gives a verdict: what its keys begin with, and its reason, brief or in full.
VERDICTS: dict[str, tuple[str, Callable[[Finding, bool], str]]] = {
    "functions": ("", lambda finding, brief: Reason(brief=brief)(finding)),
    "predictions": ("predictive_", lambda finding, brief: Reason(True, brief=brief)(finding)),
    "calibration": ("calibration_", calibration.reason),
}
FAILING = ("unfaithful", "miscalibrated")


def summarise(
    lead: Posterior,
    setting: Setting,
    methods: Mapping[str, Entry],
    of_run: Findings,
    skipped: Mapping[str, str] = {},
    weight_average: Mapping[str, Finding] = {},
    **data: Any,
) -> Entry:
    """`skipped` says why some methods have no entry, and `data` has more facts about the rows.

    Dropout is measured against its `weight_average`, where no method is the plain network.
    """
    assert setting.split is not None
    assert setting.points is not None
    (train, test, *_), encoding, model = setting.split, lead.encoding, lead.model.to_dict()
    if "network" in model:  # a graph's nodes are in the posterior's own file
        model["network"] = {key: v for key, v in model["network"].items() if key != "nodes"}
    baseline = plain(figures_of(weight_average))
    is_audit = methods.keys() >= {NETWORK, PLAIN}  # which may also have fitted dropout anew
    pair = (methods[NETWORK], methods[PLAIN]) if is_audit else (methods.get(DROPOUT), baseline)
    summary = {
        "format": FORMAT,
        "data": {
            "name": train.name,
            "task": encoding.task,
            "likelihood": lead.likelihood.kind,
            "train_rows": len(train),
            "test_rows": len(test or ()),
            "repeated_rows": repeats(train, test, encoding)[0] if test else 0,
            "groups": [*test.groups] if test else [],
            "features": encoding.used_features,
            "targets": encoding.targets,
            "classes": encoding.classes,
            "probe_points": {n: at.stop - at.start for n, at in setting.points.regions.items()},
            **data,
        },
        "model": model,
        "seed": lead.record.seed,
        "tolerance": setting.tolerance,
        "reference": of_reference(of_run["reference"]),
        "methods": methods,
        "recommendation": of_recommendation(methods, str(of_run["reference"].verdict), skipped),
        "uses": of_uses(*pair),
        "mixture_test": of_mixture(of_run["mixture_test"]),
        "baselines": {**of_run["baselines"].figures, **({PLAIN: baseline} if baseline else {})},
        "versions": versions(),
    }
    return plain(summary)


def of_method(posterior: Posterior, findings: Findings) -> Entry:
    entry: Entry = {}
    for name, finding in findings.items():
        if name in VERDICTS:
            prefix, reason = VERDICTS[name]
            said = {
                "verdict": finding.verdict,
                "cause": finding.cause,
                "reason": reason(finding, False),
            }
            is_told = finding.verdict in FAILING or name == "calibration"
            said |= {"headline": reason(finding, True)} if is_told else {}
            entry |= {prefix + key: value for key, value in said.items()}
        elif finding.cause == "crosses_zero":
            entry["support_note"] = calibration.support_note(finding)
        entry |= finding.figures
    for name, found in findings.get("shift", Finding()).details.items():
        said = {
            "calibration_verdict": found.verdict,
            "calibration_reason": calibration.reason(found),
        }
        entry["shifted"] = {**entry["shifted"], name: entry["shifted"][name] | said}
    entry |= {name: getattr(posterior.record, name) for name in FACTS}
    return plain(entry | {"prediction_cost": posterior.prediction_cost, "passes": posterior.passes})


def figures_of(findings: Mapping[str, Finding]) -> Entry:
    return {key: value for each in findings.values() for key, value in each.figures.items()}


def of_uses(dropout: Entry | None, plain_network: Entry | None) -> Entry:
    """Empty unless both were scored."""

    def entry(use: Use, finding: Finding) -> Entry:
        found = plain({"verdict": finding.verdict, **finding.figures})
        return found | {"reason": uses_reason(use, found)}

    found = uses(dropout, plain_network) if dropout and plain_network else {}
    return _by_use({use: entry(use, each) for use, each in found.items()})


def _by_use(values: Mapping[Use, Any]) -> Entry:
    """Novelty has one for each set."""
    found = {use[0]: value for use, value in values.items() if not use[1:]}
    return found and found | {"novelty": {use[1]: v for use, v in values.items() if use[1:]}}


def of_draws(finding: Finding) -> Entry:
    """Of bare draws, which have only a verdict on functions."""
    said = {
        "verdict": finding.verdict,
        "cause": finding.cause,
        "reason": Reason(bare=True)(finding),
    }
    return said | {**finding.figures}


def of_reference(finding: Finding) -> Entry:
    if (reference := finding.criterion) is None:
        return {"certified": False, "grade": finding.verdict, "status": Reason()(finding)}
    failures = reference.certificate.failures
    entry = asdict(reference.certificate) | {"grade": finding.verdict, "status": reference.status}
    return entry | {
        "failures": [*failures.values()],
        "failure_codes": [*failures],
        **finding.figures,
    }


def of_recommendation(
    methods: Mapping[str, Entry], grade: str, skipped: Mapping[str, str]
) -> Entry:
    """From entries, since those of a stored run are all that is left of its findings."""
    standings = {
        name: Standing(
            entry["verdict"],
            entry["predictive_verdict"],
            entry.get("calibration_verdict"),
            entry.get("beats_constant"),
            entry["seconds"],
            entry.get("passes", entry.get("prediction_cost", 1)),  # as earlier formats tell it
            measures(entry),
        )
        for name, entry in methods.items()
    }
    found = recommend(standings, grade)
    return {
        "method": found.verdict,
        "evidence": found.figures.get("evidence"),
        "cause": found.cause,
        "reason": recommendation.reason(found, methods),
        "headline": recommendation.reason(found, methods, brief=True),
        "by_use": _by_use(found.details.get("by_use", {})),
        "skipped": {**skipped},
    }


def of_mixture(finding: Finding) -> Entry:
    if finding.verdict is None:
        return {"verdict": None}
    rows = [row._asdict() for row in finding.figures["measures"]]
    said = {"verdict": finding.verdict, "reason": mixture.reason(finding)}
    return plain({**said, **finding.figures, "measures": rows})


def of_audit(findings: Findings) -> Entry:
    entry: Entry = {
        "prior": audit.prior(findings["prior"]),
        "noise": audit.noise(findings["noise"]),
        "reading": {**findings["reading"].figures, "reason": audit.reading(findings["reading"])},
    }
    if found := findings.get("sensitivity"):
        survives = found.verdict and found.verdict == "survives"
        entry["sensitivity"] = {
            **found.figures,
            "survives": survives,
            "reason": audit.sensitivity(found),
        }
    return entry


def plain(values: Entry) -> Entry:
    """As they will be read back: lists for tuples, and null for a score that is not finite."""
    return json.loads(json.dumps(values), parse_constant=lambda _: None)


def versions() -> dict[str, str | None]:
    own = {"ppl-compare": __version__, "python": platform.python_version()}
    return own | {name: _version(name) for name in LIBRARIES}


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
