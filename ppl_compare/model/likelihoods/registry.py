"""The likelihoods, by the `kind` that a model names."""

from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.likelihoods.categorical import Categorical
from ppl_compare.model.likelihoods.gaussian import Gaussian

LIKELIHOODS: dict[str, type[Likelihood]] = {"gaussian": Gaussian, "categorical": Categorical}
DEFAULTS = {"regression": "gaussian", "classification": "categorical"}  # by task
