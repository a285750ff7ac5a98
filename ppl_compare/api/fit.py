"""One model, one data set, one method."""

from typing import Any

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.methods.plan import Plan
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior


@default_errstate
def fit(model: Model, data: Dataset, method: str, *, seed: int = 0, **options: Any) -> Posterior:
    """Fit `model` to every row of `data`.

    Args:
        model: the network, its prior and its likelihood.
        data: the training rows.
        method: "dropout", "meanfield", "hmc", "mixture", "gp", "map", "ensemble", "laplace",
            "lowrank", "langevin", or one from `register_method`.
        seed: it fixes every random choice.
        options: the method's own; any other is refused. All take `device`.
            "dropout" and "mixture" take `drop_rate` and `drop_inputs`; they and "meanfield" take
            `restarts` and `max_steps`; "hmc" takes `chains` and a `budget` in seconds.
            docs/reference/python.md lists the rest.
    """
    return Plan.of(Problem.pose(model, data), method, seed, options).run()
