"""The migration of what format 1 stored."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.methods.plan import Plan
from ppl_compare.model.spec import Model
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import derive
from ppl_compare.store.keys import key_of_draws


def key_of(plan: Plan) -> str:
    """It left out how new rows are read, and gave a large network fewer draws of dropout."""
    network = plan.problem.network
    if plan.name == "dropout" and plan.options.draws == usual_draws(network):
        plan = replace(plan, options=replace(plan.options, draws=network.affordable_draws))
    return key_of_draws(plan)


def adopted(stored: Posterior, plan: Plan) -> Posterior:
    """The fit, as this plan would have made it."""
    if isinstance(stored, MaskPosterior):
        stored = stored.with_draws(plan.options.draws)
    return replace(stored, encoding=plan.problem.encoding)


def migrated(posterior: Posterior) -> Posterior:
    """Dropout, or a judged network, was stored as a masked copy of the weights for each draw.

    Each weight is its mean or zero, and the masks follow from the seed. Where that does not give
    back the stored draws and every mean, they are kept as they are.
    """
    record, network, draws = posterior.record, posterior.network, posterior.draws
    if (
        posterior.kind != "weights"
        or "drop_rate" not in record.settings
        or record.method == "mixture"
    ):
        return posterior
    fitted = {
        name: np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), 1)[0, 0]
        for name, values in draws.items()
    }
    found = MaskPosterior.of(
        posterior.bound,
        posterior.encoding,
        fitted,
        record,
        posterior.groups,
        rates=tuple(record.settings["drop_rate"][network.undropped_layers :]),
        mask_seed=derive(
            record.seed, "dropout" if "objective" in record.settings else "torch", "masks"
        ),
        count=posterior.shape[1],
    )
    again = found.take().draws
    same = all(np.array_equal(again[name], values) for name, values in draws.items())
    all_seen = all(mask is None or mask.any(axis=0).all() for mask in found.masks)
    return found if same and all_seen else posterior


def row_is_outdated(method: str, model: Model, data: Dataset) -> bool:
    """A grid's row is worked out again, from its stored fit, where that gives other figures."""
    if method != "dropout":
        return method == "gp"  # whose log-likelihood came from draws
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        network = Problem.pose(model, data).network
        return network.affordable_draws < usual_draws(network)
    return False
