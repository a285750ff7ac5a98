"""What each compiled path gains over the plain one, for one gradient step on one core.

    python benchmarks/kernels.py

Rows go to benchmarks/results/kernels.csv. Run nothing else meanwhile.
"""

from collections.abc import Callable, Iterator
from functools import partial

import pyro
import torch
from common import leapfrog, milliseconds, posed, record

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels import surrogate
from ppl_compare.methods.kernels.replay import Gradient, replayed
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.guides import GuideStack
from ppl_compare.methods.training.options import TrainingOptions

CASES = [
    *((data, "mlp-50") for data in ("gap", "diabetes", "concrete", "breast-cancer")),
    ("concrete", "mlp-50-tanh"),
]
ENERGIES: dict[str, Callable] = {
    "plain": surrogate.plain,
    "loops": partial(surrogate.compiled, one_call=False),
    "one call": surrogate.compiled,
}


def leapfrog_steps(problem: Problem) -> Iterator[tuple[str, float]]:
    for path, energy in ENERGIES.items():
        if path != "one call" or problem.likelihood.quadratic:
            yield path, milliseconds(leapfrog(problem, energy=energy))


def vi_steps(problem: Problem) -> Iterator[tuple[str, float]]:
    options = TrainingOptions().checked(problem)
    with isolated(problem.network, 0, "cpu"), pyro.validation_enabled(False):
        stack, batch = GuideStack(problem), torch.arange(min(options.batch_size, problem.rows))
        values = 0.5 * torch.randn(options.restarts, 2 * len(stack.units))

        def run(gradient: Gradient, count: int) -> None:
            for _ in range(count):
                gradient(values, batch)

        for path, gradient in (("plain", stack.gradient), ("replay", replayed(stack.gradient, 0))):
            yield path, milliseconds(partial(run, gradient))


if __name__ == "__main__":
    rows = [
        {"data": data, "model": model, "method": method, "path": path, "milliseconds": time}
        for data, model in CASES
        for method, steps in (("hmc", leapfrog_steps), ("meanfield", vi_steps))
        for path, time in steps(posed(data, model)[0])
    ]
    table = record("kernels", rows, by="data")
    print(table.pivot(index=["data", "model"], columns=["method", "path"], values="milliseconds"))
