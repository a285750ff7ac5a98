"""A model's posterior under narrower and wider priors, kept among a reference's groups."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import xarray as xr

from ppl_compare.posterior.certificate import Certificate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.provisional import EARLIER

GROUP = "other_priors"  # its attributes describe them
PARTS = ("sample_stats", EARLIER)  # which a verdict needs, besides the draws


def with_other_priors(
    reference: Posterior, others: Mapping[str, Posterior], **facts: Any
) -> Posterior:
    groups, certificates = {**reference.groups}, {}
    for name, other in others.items():
        assert other.record.certificate is not None
        own = {"posterior": other.variables(), **other.groups}
        groups |= {f"{name}_{part}": own[part] for part in ("posterior", *PARTS) if part in own}
        certificates[name] = asdict(other.record.certificate)
    facts["certificates"] = json.dumps(certificates)
    return replace(reference, groups=groups | {GROUP: xr.Dataset(attrs=facts)})


def other_priors(reference: Posterior) -> dict[str, Posterior]:
    """By name. They predict and have a grade, but state the reference's own prior."""
    found, groups = {}, reference.groups
    stored = json.loads(groups[GROUP].attrs["certificates"]) if GROUP in groups else {}
    for name, certificate in zip(stored, map(Certificate.of, stored.values()), strict=True):
        draws = {str(key): values.to_numpy() for key, values in groups[f"{name}_posterior"].items()}
        own = {part: groups[key] for part in PARTS if (key := f"{name}_{part}") in groups}
        record = replace(reference.record, certificate=certificate, converged=certificate.certified)
        found[name] = replace(reference, draws=draws, groups=own, record=record)
    return found


def chose_its_prior(reference: Posterior) -> bool:
    """Whether an audit did, for want of one from the network's owner."""
    return GROUP in reference.groups and bool(reference.groups[GROUP].attrs["chosen"])
