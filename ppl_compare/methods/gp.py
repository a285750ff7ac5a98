"""The Gaussian process that the model becomes as its hidden layers grow without end."""

import time
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count, unknown
from ppl_compare.methods.devices import Device
from ppl_compare.methods.process.laplace import Laplace
from ppl_compare.methods.process.regression import Regression
from ppl_compare.methods.process.scales import ENOUGH_ESS, sample_scales
from ppl_compare.model.likelihoods.categorical import Categorical
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.networks.layers import Layers
from ppl_compare.parallel import one_blas_thread, thread_map
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.process import KERNELS, ProcessPosterior, kernel_of
from ppl_compare.posterior.record import Record
from ppl_compare.seeds import generator

REVISION = 2
MOST_VALUES = 10**9  # draws × rows × outputs
MOST_ROWS, MOST_ROWS_WITH_SCALES = 5_000, 1_500  # for classes, a row counts once for each contrast
SOLVERS: dict[type, type[Regression | Laplace]] = {Gaussian: Regression, Categorical: Laplace}


@dataclass(frozen=True)
class Options:
    kernel: str = "network"
    draws: int = 0  # 0: 4,000, or fewer where they would pass 200 MB
    device: str = "cpu"  # it runs on the CPU whatever this is

    def checked(self, problem: Problem) -> "Options":
        network = problem.network
        if type(network) is not Layers or network.conv:
            raise InputError(
                f"gp is the limit of plain dense layers, not of {network.describe()}; leave it out."
            )
        if type(problem.likelihood) not in SOLVERS:
            raise InputError(f"gp takes no {problem.likelihood.kind} likelihood; leave it out.")
        if np.isnan(problem.y).any():
            raise InputError("gp takes no blank target; fit each target alone, or leave gp out.")
        if self.kernel not in tuple(KERNELS):
            raise unknown("kernel", self.kernel, KERNELS)
        if self.kernel != "network" and len(network.hidden) != 1:
            raise InputError(
                f"The {self.kernel} kernel stands in for one hidden layer; give such a model."
            )
        _refuse_too_many_rows(problem)
        Device.parse(self.device)
        affordable = int(np.clip(2.5e7 // problem.y.size, 200, 4_000))
        return replace(
            self,
            device="cpu",
            draws=require_count("draws", self.draws, 0, MOST_VALUES // problem.y.size)
            or affordable,
        )


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    began, network = time.monotonic(), problem.network
    x = problem.encoding.encode_x(problem.data.x)

    def given(scales: np.ndarray) -> Laplace | Regression:
        covariance = kernel_of(options.kernel, problem.bound, scales.tolist()).covariance(x, x)
        return SOLVERS[type(problem.likelihood)](problem, covariance)

    scales, settings = np.empty((1, 0)), dict[str, float]()
    if names := network.scales:
        scales, settings["scales_ess"], settings["log_evidence"] = sample_scales(
            lambda each: given(each).log_evidence, len(names), generator(seed, "gp", "scales")
        )
    scales = scales[np.arange(options.draws) * len(scales) // options.draws]
    distinct, counts = np.unique(scales, axis=0, return_counts=True)

    def part(index: int) -> tuple[dict[str, np.ndarray], bool, float]:
        found, count = given(distinct[index]), counts[index]
        if not found.precise:
            raise InputError(
                "The prior of f is too wide beside the noise for gp's arithmetic; "
                "set standardize = true, or use a smaller weight_sd."
            )
        own = {name: np.full(count, sd) for name, sd in zip(names, distinct[index], strict=True)}
        drawn = found.draws(count, generator(seed, "gp", "draws", index))
        return own | drawn, found.converged, found.log_evidence

    parts, settled, evidences = zip(*thread_map(part, range(len(distinct))), strict=True)
    # Shuffled, so that runs of one scale do not look like autocorrelation.
    order = generator(seed, "gp", "order").permutation(options.draws)
    draws = {name: np.concatenate([p[name] for p in parts])[order][None] for name in parts[0]}
    converged, status = _status(problem, all(settled), settings.get("scales_ess"))
    stated = {"kernel": options.kernel, "log_evidence": evidences[0], **settings}
    record = Record("gp", seed, converged, status, stated, None, time.monotonic() - began)
    rows = xr.Dataset({"x": (("row", "input"), x)})
    return ProcessPosterior(problem.bound, problem.encoding, draws, record, {"process": rows})


def _status(problem: Problem, settled: bool, ess: float | None) -> tuple[bool, str]:
    if not settled:
        return False, "Newton's method did not find the logits' mode; set standardize = true."
    if ess is not None and ess < ENOUGH_ESS:
        return (
            False,
            f"The prior scales have an ESS of {ess:.0f}, below {ENOUGH_ESS}; fix weight_sd.",
        )
    how = SOLVERS[type(problem.likelihood)].description
    return True, f"{how}." if ess is None else f"{how}, given scales with an ESS of {ess:.0f}."


def _refuse_too_many_rows(problem: Problem) -> None:
    network = problem.network
    most = MOST_ROWS_WITH_SCALES if network.scales else MOST_ROWS
    if problem.rows > (most := most // SOLVERS[type(problem.likelihood)].coupled(problem)):
        fix = "give fewer rows, fix weight_sd," if network.scales else "give fewer rows,"
        raise InputError(
            f"gp takes at most {most:,} training rows here, not {problem.rows:,}, for its time "
            f"grows as their cube; {fix} or leave gp out."
        )
