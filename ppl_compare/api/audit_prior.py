"""The prior that an audited network is held to, and whether its verdict depends on it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare import progress
from ppl_compare.adapters.modules import Trained
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.rivals import vectors
from ppl_compare.checks.finding import Finding
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, noting, require_positive
from ppl_compare.methods.plan import Plan
from ppl_compare.model.fields import from_table
from ppl_compare.model.likelihoods.registry import read_spec
from ppl_compare.model.priors import Prior
from ppl_compare.model.recipe import Recipe, losses
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.reference.chains import BEGAN_IN, EARLIER, HMCPosterior, OtherPriors
from ppl_compare.store.cache import Cache

IMPLIED_FACTOR, CHOSEN_FACTOR = 3, 2  # times narrower and wider, of the other priors
LEAST_SHARE = 0.05  # of the budget, for each of those, however much the reference took
# Under a prior of our choice, five pools must each run about eight times the shortest to settle.
POOLS_TO_DECIDE = 40
FEWEST_DRAWS = 150  # a chain
USUAL = 4  # times larger or smaller than 1: sizes for which the default priors are made


def stated_likelihood(weight_decay: float | None, prior: Any, likelihood: Any) -> Any:
    """With what a recipe says of it."""
    if weight_decay not in (None, 0):
        require_positive("weight_decay", weight_decay, ", or None")
        if prior is not None:
            raise InputError("weight_decay implies a prior; give it or prior, not both.")
    if isinstance(prior, Recipe):
        return prior.likelihood(read_spec(likelihood))
    from_table(Prior, prior, "prior")
    return read_spec(likelihood)


def reference_model(
    trained: Trained, network: Posterior, weight_decay: float | None, prior: Any
) -> tuple[Model, Finding]:
    """The model, and where its prior came from."""
    model, problem = trained.problem.bound.spec, trained.problem
    assert trained.imported is not None
    likelihood = replace(model.likelihood, noise_prior_sd=_noise_prior_sd(problem))
    if weight_decay:
        prior = _recipe(trained, network, weight_decay)
    if isinstance(prior, Recipe):
        implied = trained.imported.implied_by(prior)
        details = {"weight_decay": prior.weight_decay, "sd": implied["prior"].bias_sd}
        return replace(model, **implied, likelihood=likelihood), Finding(
            cause="implied", details=details
        )
    if prior is not None:
        return replace(model, prior=prior, likelihood=likelihood), Finding(cause="stated")
    model, cause = replace(model, prior=Prior("learned")), "learned"
    if model.network is None and model.bias and not model.conv and not _is_standard(problem):
        return replace(model, standardize=True), Finding(cause="learned_standardised")
    if model.network and (graph := _in_trained_units(model.network, trained)) != model.network:
        model, cause = replace(model, network=graph), "learned_in_trained_units"
    return replace(model, likelihood=likelihood), Finding(cause=cause)


def beside_other_priors(
    comparison: Comparison, cache: Cache, origin: Finding, reference: HMCPosterior
) -> Posterior:
    """The reference, with the posteriors under narrower and wider priors unless it has them.

    If we chose its prior, only their distance from it counts, so they need no certificate.
    """
    chosen, plan = origin.cause != "implied", comparison.plans[REFERENCE]
    if origin.cause == "stated" or not (
        reference.converged or (chosen and reference.grade != "none")
    ):
        return reference
    record, budget = reference.record, plan.options.budget
    if reference.other_priors and budget <= reference.other_priors.enough_for:
        return reference
    options, priors = vars(plan.options).copy(), _other_priors(reference, chosen)
    found: dict[str, Any] = {}
    if chosen and reference.converged:
        options["draws"] = max(record.settings["draws"] // 3, FEWEST_DRAWS)
    left, enough_for = budget - record.seconds, math.inf
    for name, prior in priors.items():
        problem = Problem.pose(replace(reference.model, prior=prior), comparison.problem.data)
        share = left / (len(priors) - len(found))
        options["budget"] = max(
            min(share, record.seconds) if chosen else share, LEAST_SHARE * budget
        )
        if BEGAN_IN in reference.checkpoint:  # chains from the prior would miss that mode again
            options["rivals"] = vectors(reference.take(draws=-1), problem)
        with noting(quietly=True):  # that its share of the budget is small is no news
            fit = cache.fit(Plan.of(problem, REFERENCE, plan.seed, options))
        other = found[name] = _bare(fit, chosen)
        del fit
        said = "sampled, to measure the choice of prior." if chosen else other.record.status
        progress.notice(
            f"hmc, {name.replace('_', ', ')} prior ({other.record.seconds:.0f} s): {said}"
        )
        left -= other.record.seconds
        enough_for = budget if other.record.seconds >= options["budget"] else enough_for
        cache.forget([other])
    return replace(reference, other_priors=OtherPriors(found, chosen, enough_for))


def _bare(fit: Any, chosen: bool) -> HMCPosterior:
    """It is never sampled further. Under a chosen prior, a pool's drift is not measured either."""
    groups = {name: each for name, each in fit.groups.items() if name != EARLIER or not chosen}
    draws = {name: values.copy() for name, values in fit.draws.items()}  # or they would hold more
    return replace(fit, draws=draws, groups=groups, checkpoint={})


def _other_priors(reference: Posterior, chosen: bool) -> dict[str, Prior]:
    """Around the stated scales; or around the learned ones, and around one scale for all layers."""
    prior, factor = reference.model.prior, CHOSEN_FACTOR if chosen else IMPLIED_FACTOR
    learned = np.array(
        [np.median(reference.draws[name]) for name in reference.network.scales], float
    )
    centres = {"": learned if chosen else np.array(prior.weight_sd)}
    if len(learned) > 1:
        centres["_uniform"] = np.exp(np.log(learned).mean())
    return {
        name + kind: Prior((times * scales).tolist(), prior.bias_sd * (1 if chosen else times))
        for kind, scales in centres.items()
        for name, times in (("narrower", 1 / factor), ("wider", factor))
    }


def sensitivity(
    comparison: Comparison, network: Posterior, others: OtherPriors, verdict: str
) -> Finding:
    """Whether the network's `verdict` on functions stands against the other priors' posteriors."""
    figures = {}
    for name, other in others.posteriors.items():
        functions, predictions = comparison.judging(other).findings(network, True).values()
        figures[name] = {"certified": other.grade == "certified", "grade": other.grade}
        figures[name] |= {"verdict": functions.verdict, "predictive_verdict": predictions.verdict}
    words = {verdict, *(each["verdict"] for each in figures.values())}
    word = None if "inconclusive" in words else "survives"
    word = "changes" if words >= {"faithful", "unfaithful"} else word
    return Finding(word, figures=figures, details={"factor": IMPLIED_FACTOR})


def _recipe(trained: Trained, network: Posterior, weight_decay: float) -> Recipe:
    """With torch's usual loss for the likelihood. A squared error takes the fitted noise."""
    kind, rates = network.likelihood.kind, trained.imported.rates if trained.imported else []
    name, loss = next((name, loss) for name, loss in losses().items() if loss.kind == kind)
    return Recipe(
        weight_decay=weight_decay,
        drop_rate=max(rates, default=0.0),
        rows=trained.problem.rows,
        precision=1 / float(np.square(network.noise()).mean()) if loss.has_precision else None,
        loss=name,
        outputs=network.likelihood.outputs,
    )


def _noise_prior_sd(problem: Problem) -> float:
    """The default is for a standardised target."""
    if (stated := problem.bound.spec.likelihood.noise_prior_sd) != 1:
        return stated
    return float(f"{np.max(problem.likelihood.spread(problem.y)):.2g}")


def _is_standard(problem: Problem) -> bool:
    sizes = np.sqrt(np.square(problem.x, dtype=float).mean(axis=0))
    targets = np.append(
        problem.likelihood.output_scale(problem.y), problem.likelihood.spread(problem.y)
    )
    return bool(max(*sizes, *targets) < USUAL and min(sizes.max(), *targets) > 1 / USUAL)


def _in_trained_units(graph: Any, trained: Trained) -> dict[str, Any]:
    """A graph's data cannot be standardised, so parameters of an unusual size keep that size."""
    assert trained.imported is not None
    table = {}
    for name, row in graph["parameters"].items():
        size = math.sqrt(
            np.square(trained.imported.weights[name], dtype=float).mean() * row.get("fan_in", 1)
        )
        unusual = size > USUAL or (row["role"] == "weight" and 0 < size < 1 / USUAL**2)
        table[name] = row | ({"unit": float(f"{size:.1g}")} if unusual else {})
    return {**graph, "parameters": table}
