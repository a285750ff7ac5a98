"""A posterior as one file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.data.problem import bind
from ppl_compare.model.spec import Model
from ppl_compare.posterior.gp import GPPosterior
from ppl_compare.posterior.linearised import LinearisedPosterior
from ppl_compare.posterior.masks import MaskPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.remedy import Remedy
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.seeds import derive
from ppl_compare.store import netcdf
from ppl_compare.store.files import DAMAGE, reading

KINDS: dict[str, type[Posterior]] = {
    each.kind: each
    for each in (
        WeightPosterior,
        MaskPosterior,
        LinearisedPosterior,
        GPPosterior,
        TabulatedPosterior,
        Remedy,
    )
}


def write_posterior(path: Path, posterior: Posterior, twin: Path | None = None) -> None:
    """If `twin` holds this fit with the same record, `path` becomes a second name for that file."""
    description = {
        "kind": posterior.kind,
        "model": posterior.model.to_dict(),
        "encoding": asdict(posterior.encoding),
        "record": asdict(posterior.record),
        "faithful_draws": posterior.faithful_draws,
        "reference": posterior.facts if isinstance(posterior, HMCPosterior) else None,
        "module": posterior.module,
    }
    groups = posterior.to_arrays()
    with suppress(*DAMAGE):  # no such file, or a disk that has no links
        if twin and netcdf.holds(twin, description, groups):
            path.hardlink_to(twin)
            return
    netcdf.write(path, description, groups, random=["posterior"])


def read_posterior(path: Path) -> Posterior:
    with reading(path):
        description, groups = netcdf.read(path)
        encoding = encoding_of(description["encoding"])
        if "certificate" in description["record"]:
            description |= _out_of_the_record(description["record"], "sampler" in groups)
        bound, facts = bind(Model(**description["model"]), encoding), description["reference"]
        parts = bound, encoding, Record(**description["record"]), groups
        kind = HMCPosterior if facts else KINDS[description["kind"]]
        posterior = kind.from_arrays(*parts).of_module(description.get("module"))
        if isinstance(posterior, HMCPosterior):
            return posterior.with_facts(facts)
        posterior = replace(posterior, faithful_draws=description["faithful_draws"])
        return _as_masks(posterior) if description["format"] == 1 else posterior


def _as_masks(posterior: Posterior) -> Posterior:
    """Format 1 stored dropout, or a judged network, as masked weights for each draw.

    Each weight is its mean or zero, and the masks follow from the seed. Where that does not give
    back the stored draws and every mean, they are kept as they are.
    """
    record, network, draws = posterior.record, posterior.network, posterior.draws
    if (
        posterior.kind != "weights"
        or "drop_rate" not in record.settings
        or record.method == "mixture"
    ):
        return posterior
    fitted = {
        name: np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), 1)[0, 0]
        for name, values in draws.items()
    }
    found = MaskPosterior.of(
        posterior.bound,
        posterior.encoding,
        fitted,
        record,
        posterior.groups,
        rates=tuple(record.settings["drop_rate"][network.undropped_layers :]),
        mask_seed=derive(
            record.seed, "dropout" if "objective" in record.settings else "torch", "masks"
        ),
        count=posterior.shape[1],
    )
    again = found.take().draws
    same = all(np.array_equal(again[name], values) for name, values in draws.items())
    all_seen = all(mask is None or mask.any(axis=0).all() for mask in found.masks)
    return found if same and all_seen else posterior


def _out_of_the_record(record: dict[str, Any], can_go_on: bool) -> dict[str, Any]:
    """Formats 1 and 2 kept these in a fit's record, with no codes for a certificate's failures."""
    record.pop("unadjusted", None)
    if certificate := record.pop("certificate"):
        said = enumerate(certificate["failures"])
        certificate["failures"] = {
            "floor" if s.startswith("the floor") else f"{i}": s for i, s in said
        }
    facts = {"certificate": certificate} if certificate or can_go_on else None
    return {"reference": facts, "faithful_draws": record.pop("fewest_draws", 0)}


def encoding_of(values: Mapping[str, Any]) -> Encoding:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Encoding(**{key: frozen(value) for key, value in values.items()})
