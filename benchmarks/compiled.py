"""What each of HMC's compiled paths gains over the plain one, for one gradient step on one core.

    python benchmarks/compiled.py

Rows go to benchmarks/results/kernels.csv. Run nothing else meanwhile.
"""

from collections.abc import Callable, Iterator
from functools import partial

from common import leapfrog, milliseconds, posed, record

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels import surrogate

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


if __name__ == "__main__":
    rows = [
        {"data": data, "model": model, "method": "hmc", "path": path, "milliseconds": time}
        for data, model in CASES
        for path, time in leapfrog_steps(posed(data, model)[0])
    ]
    table = record("kernels", rows, by="data")
    print(table.pivot(index=["data", "model"], columns=["method", "path"], values="milliseconds"))
