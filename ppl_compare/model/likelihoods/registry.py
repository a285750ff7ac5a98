"""The likelihoods, by the `kind` that a model names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_compare.errors import InputError, unknown
from ppl_compare.model.fields import LEARNED
from ppl_compare.model.likelihoods import categorical, counts, gaussian, heteroscedastic, student_t
from ppl_compare.model.likelihoods.base import Likelihood, Symptom
from ppl_compare.model.likelihoods.spec import COMMON_KEYS, LikelihoodSpec

KINDS: tuple[type[Likelihood], ...] = (
    gaussian.Gaussian,
    heteroscedastic.Heteroscedastic,
    student_t.StudentT,
    gaussian.LogNormal,
    counts.Poisson,
    counts.NegativeBinomial,
    categorical.Categorical,
    categorical.Bernoulli,
)
LIKELIHOODS = {each.kind: each for each in KINDS}
DEFAULTS = {"regression": "gaussian", "classification": "categorical"}  # by task


def read_spec(given: Any) -> LikelihoodSpec:
    """From a kind, or a table with the keys that its kind takes."""
    if isinstance(given, LikelihoodSpec):
        given = given.to_dict()
    table: Any = {"kind": given} if given is None or isinstance(given, str) else given
    if not isinstance(table, Mapping):
        raise InputError(
            f"likelihood must be a kind, or a table with keys among: {', '.join(COMMON_KEYS)}."
        )
    if (name := table.get("kind")) not in (None, *LIKELIHOODS):
        raise unknown("likelihood kind", name, LIKELIHOODS)
    kind = LIKELIHOODS[name or DEFAULTS["regression"]]
    for key in table.keys() - {*COMMON_KEYS, *kind.keys}:
        if owners := [each.kind for each in LIKELIHOODS.values() if key in each.keys]:
            raise InputError(f'The likelihood key {key!r} needs kind = "{owners[0]}".')
        raise unknown("likelihood key", key, [*COMMON_KEYS, *kind.keys])
    spec = LikelihoodSpec(
        **{key: table[key] for key in COMMON_KEYS if key in table},
        settings={key: check(table[key]) for key, check in kind.keys.items() if key in table},
    )
    if spec.noise_sd != LEARNED and not kind.has_noise:
        raise InputError(f"A {name} likelihood has no noise to fix: leave noise_sd out.")
    return spec


def remedies(symptom: Symptom, y: np.ndarray, current: str) -> list[str]:
    """The other kinds that can take these targets and may mend the symptom, likeliest first."""
    if LIKELIHOODS[current].takes_labels:
        return []
    mending = [each for each in LIKELIHOODS.values() if symptom in each.mends]
    found = [each for each in mending if each.suits(y[y == y]).all()]
    found.sort(key=lambda each: each.mends.index(symptom))
    return [each.kind for each in found if each.kind != current]
