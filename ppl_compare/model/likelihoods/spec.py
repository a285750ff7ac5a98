"""The table [likelihood] of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ppl_compare.errors import InputError, require_positive
from ppl_compare.model.fields import LEARNED, assign, learned_or_positive

NOISE = "noise_sd"
COMMON_KEYS = ("kind", NOISE, "noise_prior_sd")


@dataclass(frozen=True)
class LikelihoodSpec:
    """
    Args:
        kind: a name in the registry. Left out, it follows from the target.
        noise_sd: "learned"; or in the target's own units, a number or one for each target.
        noise_prior_sd: the scale of a learned noise's half-normal prior, in standardised units
            where the model standardises.
        settings: the keys that only this kind has.
    """

    kind: str | None = None
    noise_sd: float | tuple[float, ...] | Literal["learned"] = "learned"
    noise_prior_sd: float = 1.0
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        assign(self, noise_sd=learned_or_positive(NOISE, self.noise_sd, per="target"))
        if self.noise_sd == ():
            raise InputError("noise_sd is an empty list; give a number, or one for each target.")
        assign(self, noise_prior_sd=require_positive("noise_prior_sd", self.noise_prior_sd))

    @property
    def stated(self) -> str | None:
        """The kind, where the model settles it, as a fixed noise does too."""
        return self.kind or ("gaussian" if self.noise_sd != LEARNED else None)

    @property
    def given(self) -> dict[str, Any]:
        """The keys that are not at their defaults."""
        usual = LikelihoodSpec().to_dict()
        return {key: value for key, value in self.to_dict().items() if value != usual.get(key)}

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in COMMON_KEYS} | dict(self.settings)
