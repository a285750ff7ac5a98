"""HMC's posterior: its draws, what they have earned, and the state from which sampling goes on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ppl_compare.data.probes import Probes
from ppl_compare.data.problem import bind
from ppl_compare.posterior import export
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.certificate import Certificate, certify
from ppl_compare.reference.monitor import Quantity, monitored

EARLIER = "earlier"  # the group with a pool's draws from half its length
# A better mode that is yet to be sampled, and the one in which the chains began.
MISSED, BEGAN_IN = "missed", "mode"
CHECKPOINT = ("sampler", "pool", "exact", MISSED, BEGAN_IN)  # the groups that sampling goes on from


class OtherPriors(NamedTuple):
    """The same model's posteriors under narrower and wider priors."""

    posteriors: Mapping[str, "HMCPosterior"]
    chosen: bool  # an audit chose the usual prior, so any of these could as well have been chosen
    enough_for: float  # the largest budget that would sample them no further


@dataclass(frozen=True, eq=False, repr=False)
class HMCPosterior(WeightPosterior):
    certificate: Certificate | None = field(default=None, kw_only=True)  # None if interrupted
    checkpoint: Mapping[str, xr.Dataset] = field(default_factory=dict, kw_only=True)
    other_priors: OtherPriors | None = field(default=None, kw_only=True)

    @property
    def grade(self) -> str:
        return self.certificate.grade if self.certificate else "none"

    @property
    def log_likelihood(self) -> np.ndarray:
        """Of all the training rows, (chain, draw)."""
        return self.groups["sample_stats"]["log_likelihood"].to_numpy()

    @property
    def earlier(self) -> Self | None:
        """If its chains are a pool, their draws from half the length."""
        if (stored := self.groups.get(EARLIER)) is None:
            return None
        draws = {name: stored[name].to_numpy() for name in self.draws}
        return replace(self, draws=draws, groups={"sample_stats": stored})

    def monitored(self, probes: Probes) -> tuple[np.ndarray, list[Quantity]]:
        return monitored(self.bound, self.encoding, self.draws, self.log_likelihood, probes)

    def certified_by(self, certificate: Certificate, status: str | None = None) -> Self:
        status = certificate.status if status is None else status
        record = replace(self.record, converged=certificate.certified, status=status)
        return replace(self, record=record, certificate=certificate)

    def recertified(self, probes: Probes, tolerance: float) -> Self:
        """By today's certificate, at these points and under this tolerance."""
        before, record = self.certificate, self.record
        assert before is not None
        if EARLIER in self.groups:  # a pool's errors are measured anew wherever it is used
            return replace(self, certificate=replace(before, tolerance=tolerance))
        found = certify(
            *self.monitored(probes),
            divergences=before.divergences,
            warm=record.settings["draws"] > 0,
            thinning=record.settings["thinning"],
            tolerance=tolerance,
        )
        found = replace(found, search_runs=before.search_runs, looked_wider=before.looked_wider)
        found = found.having_missed(before.missed_mode, before.better_mode)
        # The old status has the sampler's advice.
        same = not found.certified and found.failures.keys() == before.failures.keys()
        return self.certified_by(found, record.status if same else None)

    @property
    def facts(self) -> dict[str, Any]:
        """What is stored of it besides arrays, its model, its encoding and its record."""
        facts: dict[str, Any] = {"certificate": self.certificate and asdict(self.certificate)}
        if others := self.other_priors:
            own = {
                name: other.facts | {"prior": other.model.to_dict()["prior"]}
                for name, other in others.posteriors.items()
            }
            facts["other_priors"] = others._asdict() | {"posteriors": own}
        return facts

    def to_arrays(self) -> Groups:
        groups = {**super().to_arrays(), **self.checkpoint}
        for name, other in self.other_priors.posteriors.items() if self.other_priors else ():
            own = replace(other, checkpoint={}).to_arrays()
            groups |= {f"{name}.{part}": group for part, group in own.items()}
        return groups

    def with_facts(self, facts: Mapping[str, Any]) -> Self:
        """As it was stored, once `from_arrays` has given it all the groups."""
        groups, others = {**self.groups}, facts.get("other_priors", {})
        checkpoint = {name: groups.pop(name) for name in CHECKPOINT if name in groups}

        def other(name: str) -> HMCPosterior:
            keys = [key for key in groups if key.startswith(f"{name}.")]
            own = {key.removeprefix(f"{name}."): groups.pop(key) for key in keys}
            known = others["posteriors"][name]
            bound = bind(replace(self.model, prior=known["prior"]), self.encoding)
            converged = bool(known["certificate"] and known["certificate"]["certified"])
            record = replace(self.record, converged=converged)
            return self.from_arrays(bound, self.encoding, record, own).with_facts(known)

        if others:
            others = OtherPriors(
                **others | {"posteriors": {n: other(n) for n in others["posteriors"]}}
            )
        certificate = facts["certificate"] and Certificate.of(facts["certificate"])
        return replace(
            self,
            groups=groups,
            certificate=certificate,
            checkpoint=checkpoint,
            other_priors=others or None,
        )

    def _take(self, chains: np.ndarray, draws: np.ndarray) -> Posterior:
        if all(map(np.array_equal, (chains, draws), map(np.arange, self.shape))):
            return self
        status = "A part of HMC's draws, which is not certified."
        record, groups = replace(self.record, converged=False, status=status), {}
        if (stats := self.groups.get("sample_stats")) is not None:
            groups["sample_stats"] = export.numbered(stats.isel(chain=chains, draw=draws))
        some = super()._take(chains, draws).draws
        return WeightPosterior(self.bound, self.encoding, some, record, groups, self.train)
