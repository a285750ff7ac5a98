"""All that the studies and figures import from below the public interface, and why.

None of it is promised to stay the same, so a script of your own should not copy these imports.
`best_case` builds members of dropout's family, so it also reads a posterior's network and encoding.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

import ppl_compare as pc

# `uses_controls` judges thousands of pairs of classifiers, and nothing else of them.
from ppl_compare.adapters.rows import dataset

# `pc.Judge` would certify a reference again, and compare predictions at only 200 test rows.
from ppl_compare.api.judging import Judging

# `calibration_controls` finds a fit's true rates on many rows, and then judges it on few.
from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.check import calibration
from ppl_compare.checks.calibration.events import events_of
from ppl_compare.checks.calibration.hypotheses import hypotheses
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.checks.decisions import held_out
from ppl_compare.checks.decisions.uses import uses

# `verdicts` sizes its faults by the limits.
from ppl_compare.checks.fidelity.verdict import (
    DIVERGENCE_LIMIT,
    EXTREME,
    NARROWER,
    RARITY_LIMIT,
    VARIATION_LIMITS,
)
from ppl_compare.checks.finding import Split

# `weights` pictures the mixture test's own alignment, and `real_data` is drawn with its margins.
from ppl_compare.checks.mixture.folds import Aligner, Fold
from ppl_compare.checks.mixture.matching import match
from ppl_compare.checks.mixture.measures import MEASURES
from ppl_compare.checks.mixture.sample import Layout
from ppl_compare.data.dataset import Blocks
from ppl_compare.data.others import Other

# `verdicts` judges thousands of sets of draws at a run's usual points, and scores none of them.
from ppl_compare.data.probes import make_probes

# Its linear references are exact draws, which no fit gave.
from ppl_compare.data.problem import Problem

# `provisional` stops one pool at many lengths, and `calibration_paths` forces the rarer paths.
from ppl_compare.methods.sampling import chains, forecast, stored
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.pool import Pool

# `best_case` and `reinforcement` train in torch, under the settings that make a fit repeatable.
from ppl_compare.methods.torch_scope import isolated

# `kl` tests the very term that the mixture is trained on.
from ppl_compare.model.divergence import SAVINGS

# `series` scores draws of f under the noise of their residuals, which is not the model's.
from ppl_compare.model.likelihoods.gaussian import GaussianMixture

# `derivation`, `best_case` and `reinforcement` run the package's network on weights of their own.
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, array, tensor

# Fits outside a grid take a worker's threads, so that no result depends on the number of cores.
from ppl_compare.parallel import cores, sharing_the_machine
from ppl_compare.posterior.draws import Points

# `chain` measures between two approximations, in the sds of a third posterior.
from ppl_compare.posterior.floor import TOLERANCE, by_quantity, standardise, wasserstein
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.referral import Referral
from ppl_compare.posterior.tabulated import TabulatedPosterior

# With `Problem`, for `verdicts`.
from ppl_compare.reference.certificate import Certificate
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.reference.provisional import MARGIN, graded

# The figures lay out axes, and the tables write text and numbers, as the report does.
from ppl_compare.report import grid_figures, grid_tables, leaderboard
from ppl_compare.report.latex import booktabs, signed
from ppl_compare.report.style import (
    COLUMN,
    GREY,
    INK,
    PAGE,
    doubtful,
    grid,
    legend,
    log_axis,
    paper,
)
from ppl_compare.report.tables import number

# The committed results came from these random streams.
from ppl_compare.seeds import derive, generator, stratified_uniform

__all__ = [
    "COLUMN",
    "DIVERGENCE_LIMIT",
    "EXTREME",
    "GREY",
    "INK",
    "MARGIN",
    "MEASURES",
    "NARROWER",
    "NUMPY",
    "PAGE",
    "RARITY_LIMIT",
    "SAVINGS",
    "TOLERANCE",
    "TORCH",
    "VARIATION_LIMITS",
    "Aligner",
    "Array",
    "Fold",
    "GaussianMixture",
    "Layers",
    "Layout",
    "Namespace",
    "Referral",
    "after_warm_up",
    "array",
    "booktabs",
    "by_quantity",
    "calibration_of",
    "cores",
    "derive",
    "doubtful",
    "generator",
    "grid",
    "grid_figures",
    "grid_tables",
    "halves",
    "isolated",
    "judging",
    "layers_of",
    "leaderboard",
    "legend",
    "log_axis",
    "log_likelihoods",
    "make_probes",
    "match",
    "number",
    "of_weights",
    "paper",
    "parts",
    "pools",
    "redrawn",
    "sharing_the_machine",
    "signed",
    "standardise",
    "stratified_uniform",
    "tabulated",
    "tensor",
    "true_calibration",
    "wasserstein",
    "with_masks",
]  # fmt: skip


def layers_of(model: pc.Model, inputs: int, outputs: int) -> Layers:
    """A model's dense network, before there are any data."""
    return Layers.build(model.architecture[1], inputs, outputs, model.prior)


def halves(reference: pc.Posterior) -> list[pc.Posterior]:
    """Of its chains. Unlike `take`, each keeps the certificate of the whole."""
    parts = (reference.take(chains=each) for each in (slice(2), slice(2, None)))
    return [replace(reference, draws=part.draws, groups=part.groups) for part in parts]


def parts(fit: pc.Posterior, draws: int) -> list[pc.Posterior]:
    """Two interleaved sets of about so many draws a chain. Each keeps the record of the whole."""
    step = max(1, fit.shape[1] // (2 * draws))
    each = (fit.take(draws=slice(first, None, 2 * step)) for first in (0, step))
    return [replace(part, record=fit.record) for part in each]


def true_calibration(fit: pc.Posterior, many: pc.Dataset) -> str:
    """Whether its rates hold, fail or lie between, going by so many rows that chance is slight."""
    assert fit.train is not None
    many = fit.encoding.align(many)
    rows = Rows.of(fit, events_of(fit, many), fit.train, many)
    tests = hypotheses(rows, generator(0, "truth"))
    overall = tests[tests["source"] == "overall"]
    error = (rates.angle(overall["observed"]) - rates.angle(overall["stated"])).abs().max()
    if error >= rates.MARGIN:
        return "fails"
    return "between" if tests["material"].any() else "holds"


def calibration_of(
    fit: pc.Posterior, test: pc.Dataset, groups: np.ndarray | None, seed: int
) -> str:
    """The verdict. `groups` gives each row's group."""
    assert fit.train is not None
    test = fit.encoding.align(test)
    test.blocks = None if groups is None else Blocks("group", "group", groups)
    return str(calibration(fit, Split(fit.train, test, seed)).verdict)


def uses_of(
    ours: np.ndarray, theirs: np.ndarray, y: np.ndarray, clusters: np.ndarray | None, seed: int
) -> dict[str, str]:
    """The verdicts on one classifier against another, from log odds at test and novel rows."""
    x = np.arange(len(ours), dtype=float)[:, None]
    test = dataset(x[: len(y)], y)
    test.blocks = None if clusters is None else Blocks("group", "group", clusters)
    problem = Problem.pose(pc.Model([], standardize=False, likelihood="bernoulli"), test)
    split, entries = Split(test, test, seed, {"novel": Other(x[len(y) :])}), []
    for logits in (ours, theirs):
        fit = TabulatedPosterior.of(logits[None, :, None], x, problem, Record("", 0, True, "", {}))
        found = [check(fit, split).figures for check in (held_out.referral, held_out.novelty)]
        entries.append({"accuracy": None, **found[0], **found[1]})
    return {use[0]: str(each.verdict) for use, each in uses(*entries).items()}


def redrawn(dropout: Any, mask_seed: int) -> pc.Posterior:
    """The same dropout fit, with as many new masks."""
    return replace(dropout, mask_seed=mask_seed)


def with_masks(
    like: pc.Posterior, means: Mapping[str, np.ndarray], masks: Sequence[np.ndarray]
) -> pc.Posterior:
    """Draws of `like`'s model under given masks, which are (draw, unit) for each layer."""
    draws = {name: np.broadcast_to(m, (1, len(masks[0]), *m.shape)) for name, m in means.items()}
    for site, mask in zip(like.network.sites, masks, strict=True):
        name = str(site.weights)
        draws[name] = draws[name] * mask[..., None]
    return replace(like.take(draws=[0]), draws=draws, groups={})


def of_weights(model: pc.Model, train: pc.Dataset, draws: dict[str, np.ndarray]) -> pc.Posterior:
    """Draws (chain, draw, ...) that are known to be the posterior's."""
    problem, shape = Problem.pose(model, train), next(iter(draws.values())).shape[:2]
    record, proof = (
        Record("exact", 0, True, "Exact.", {}),
        Certificate(True, {}, shape[0], shape[1], 0, 0),
    )
    return HMCPosterior(
        problem.bound, problem.encoding, draws, record, {}, train, certificate=proof
    )


def tabulated(
    f: np.ndarray, x: np.ndarray, like: pc.Posterior, parameters: Mapping[str, np.ndarray]
) -> pc.Posterior:
    """Draws (draw, point, output) at `x`, with the likelihood's parameters (draw, output)."""
    found = TabulatedPosterior.of(f, x, like, Record("control", 0, True, "A control.", {}))
    return found.with_parameters(parameters)


def judging(
    reference: pc.Posterior, test: pc.Dataset | None, probes: dict[str, np.ndarray], seed: int
) -> Judging:
    """Under the grade that the reference has. Its `entry` gives a posterior's verdicts."""
    assert reference.train is not None
    found = Judging(reference, Split(reference.train, test, seed), probes, TOLERANCE)
    found.points = Points.of(probes, test.x if test else None)
    return found


def pools(
    like: pc.Posterior, probes: dict[str, np.ndarray], seed: int, stops: Sequence[int]
) -> Iterator[pc.Posterior]:
    """Provisional references for the same model and rows, after so many draws of one pool."""
    import jax

    assert like.train is not None
    problem = Problem.pose(like.model, like.train)
    pool = Pool.of(Density.of(problem, jax.devices("cpu")[0]), seed)
    state = pool.start()
    for stop in stops:
        while state.drawn < stop:
            state = pool.advance(state)
        record = Record("hmc", seed, False, "", state.settings())
        found = stored.of_pool(problem, record, state, {})
        certificate = graded(found, forecast.not_tried(0), probes, TOLERANCE)
        yield replace(found, certificate=certificate, train=like.train)


def after_warm_up(change: Callable[[Any], Any]) -> AbstractContextManager:
    """Within it, the exact chains' state is changed as their first warm-up ends."""
    review = chains._review_warm_up

    def changed(*arguments: Any) -> Any:
        state = review(*arguments)
        return change(state) if state.adaptation.warm and not state.adaptation.restarts else state

    return mock.patch.object(chains, "_review_warm_up", changed)


def log_likelihoods(like: pc.Posterior, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of the training rows, for weights with any leading axes."""
    assert like.train is not None
    problem = Problem.pose(like.model, like.train)
    return problem.bound.log_likelihood(NUMPY, weights, problem.x, problem.y).sum(axis=-1)
