"""What is read from a torch module, whichever kind of network it turns out to be."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_compare.errors import InputError, listed
from ppl_compare.model.recipe import Recipe


@dataclass(frozen=True)
class Imported:
    settings: Mapping[str, Any]  # the keys of its model, but for the prior and the likelihood
    weights: Mapping[str, np.ndarray]  # as its `Network` takes them
    rates: list[float]  # at each site
    layers: list[tuple[int, float]]  # each weight matrix's fan-in, and the drop rate of its inputs
    outputs: int

    def __post_init__(self) -> None:
        if bad := [name for name, values in self.weights.items() if not np.isfinite(values).all()]:
            raise InputError(f"The network's {bad[0]} is not finite; train it again.")

    def implied_by(self, recipe: Recipe) -> dict[str, Any]:
        """The keys of its model that a recipe settles."""
        if any(self.rates) and not np.isclose(self.rates, recipe.drop_rate or 0).any():
            raise InputError(
                f"The recipe's drop rate is {recipe.drop_rate:g}, but the network's are "
                f"{listed(self.rates)}; give one of those."
            )
        if recipe.masks != "inverted":
            raise InputError("torch's Dropout has inverted masks; leave masks out of the recipe.")
        recipe.require_outputs(self.outputs)
        implied = recipe.implied([n for n, _ in self.layers], [rate for _, rate in self.layers])
        if graph := self.settings.get("network"):  # a weight decay draws a gain to 0, not to 1
            table = {
                name: row | {"role": "bias"} if row["role"] == "gain" else row
                for name, row in graph["parameters"].items()
            }
            implied["network"] = graph | {"parameters": table}
        return implied
