"""The prior that an audited network is held to, and whether its verdict depends on it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare import progress
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.modules import Trained
from ppl_compare.checks.fidelity.check import FidelityCheck
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_positive
from ppl_compare.methods.plan import Plan
from ppl_compare.model.fields import from_table
from ppl_compare.model.likelihoods.registry import read_spec
from ppl_compare.model.priors import Prior
from ppl_compare.model.recipe import LOSSES, Recipe
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK, REFERENCE
from ppl_compare.store.cache import Cache

DOUBTS = {"certified": "", "provisional": " (provisionally)", "none": " (HMC is not certified)"}
FACTOR = 3
USUAL = 4  # times larger or smaller than 1: sizes for which the default priors are made
VERDICTS = ("verdict", "predictive_verdict")
SURVIVAL = {True: "survives", False: "does not survive", None: "may or may not survive"}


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
) -> tuple[Model, str, bool]:
    """The model, where its prior came from, and whether a weight decay implied it."""
    model, problem = trained.problem.bound.spec, trained.problem
    assert trained.imported is not None
    likelihood = replace(model.likelihood, noise_prior_sd=_noise_prior_sd(problem))
    if weight_decay:
        prior = _recipe(trained, network, weight_decay)
    if isinstance(prior, Recipe):
        implied = trained.imported.implied_by(prior)
        words = (
            f"A weight decay of {prior.weight_decay:.3g} implies the prior: an sd of "
            f"{implied['prior'].bias_sd:.3g} on each parameter, and more where inputs are dropped."
        )
        return replace(model, **implied, likelihood=likelihood), words, True
    if prior is not None:
        return replace(model, prior=prior, likelihood=likelihood), "The prior is as stated.", False
    words = "No weight decay implies a prior, so the reference learns a scale for each layer"
    model = replace(model, prior=Prior("learned"))
    if model.network is None and model.bias and not model.conv and not _is_standard(problem):
        return replace(model, standardize=True), f"{words}, in standardised units.", False
    if model.network and (graph := _in_trained_units(model.network, trained)) != model.network:
        model, words = replace(model, network=graph), f"{words}, around its trained size"
    return replace(model, likelihood=likelihood), f"{words}.", False


def sensitivity(
    comparison: Comparison, network: Posterior, reference: Posterior, cache: Cache, summary: Any
) -> dict[str, Any]:
    """The network's verdicts under a wider and a narrower prior, in what is left of the budget."""
    plan, model, found = comparison.plans[REFERENCE], comparison.problem.bound.spec, {}
    left, scales = plan.options.budget - reference.record.seconds, np.array(model.prior.weight_sd)
    for name, factor, share in (("narrower", 1 / FACTOR, 2), ("wider", FACTOR, 1)):
        prior = Prior((factor * scales).tolist(), factor * model.prior.bias_sd)
        problem = Problem.pose(replace(model, prior=prior), comparison.problem.data)
        options = vars(plan.options) | {"budget": max(left / share, 1)}
        other = cache.fit(Plan.of(problem, REFERENCE, plan.seed, options))
        progress.notice(f"hmc, {name} prior ({other.record.seconds:.0f} s): {other.record.status}")
        entry = FidelityCheck(comparison.setting(other)).of_method(network)
        found[name] = {"certified": other.converged, "grade": other.grade} | {
            key: entry[key] for key in VERDICTS
        }
        left -= other.record.seconds
        cache.forget([other])
    words = {each["verdict"] for each in (summary["methods"][NETWORK], *found.values())}
    survives: bool | None = not words >= {"faithful", "unfaithful"}
    if survives and "inconclusive" in words:
        survives = None
    details = "; under one ".join(
        f"{FACTOR} times {name}, its functions are {row['verdict']} and its predictions "
        f"{row['predictive_verdict']}{DOUBTS[str(row['grade'])]}"
        for name, row in found.items()
    )
    reason = (
        f"The verdict on functions {SURVIVAL[survives]} a change of prior. Under one {details}."
    )
    return {**found, "survives": survives, "reason": reason}


def _recipe(trained: Trained, network: Posterior, weight_decay: float) -> Recipe:
    """With torch's usual loss for the likelihood. A squared error takes the fitted noise."""
    kind, rates = network.likelihood.kind, trained.imported.rates if trained.imported else []
    name, loss = next((name, loss) for name, loss in LOSSES.items() if loss.kind == kind)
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
