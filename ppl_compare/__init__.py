"""Check MC dropout and mean-field VI against HMC, on one Bayesian neural network."""

from ppl_compare.api.audit import audit
from ppl_compare.api.benchmark import benchmark
from ppl_compare.api.compare_draws import DrawComparison, compare_draws
from ppl_compare.api.comparison import compare
from ppl_compare.api.fit import fit
from ppl_compare.api.grids.result import GridResult
from ppl_compare.api.grids.runner import grid
from ppl_compare.api.judge import Judge
from ppl_compare.api.loading import load
from ppl_compare.api.mixture import MixtureCheck, check_mixture
from ppl_compare.api.reference import Reference, references
from ppl_compare.api.result import Result, load_posterior
from ppl_compare.data.catalogue import load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.splits import published_split
from ppl_compare.errors import InputError
from ppl_compare.methods.joint import Joint
from ppl_compare.methods.registered import Draws
from ppl_compare.methods.registry import register_method
from ppl_compare.model.recipe import Recipe
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.version import __version__

__all__ = [
    "Dataset",
    "DrawComparison",
    "Draws",
    "GridResult",
    "InputError",
    "Joint",
    "Judge",
    "MixtureCheck",
    "Model",
    "Posterior",
    "Recipe",
    "Reference",
    "Result",
    "__version__",
    "audit",
    "benchmark",
    "check_mixture",
    "compare",
    "compare_draws",
    "fit",
    "grid",
    "load",
    "load_data",
    "load_posterior",
    "published_split",
    "references",
    "register_method",
]
