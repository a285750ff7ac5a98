"""Distance from HMC against the drop rate, width, depth and activation, one at a time.

The base is 50 ReLUs on the data with a gap.
"""

import pandas as pd
from harness import BUDGET, NARROW_BUDGET, RATES, Study, at_rates, budget, main, verdict_columns

import ppl_compare as pc

METHODS: dict[str, dict] = {"hmc": {}, "dropout": {}, "meanfield": {}}
FACTORS: dict[str, dict] = {
    "width": {width: pc.Model([width]) for width in (2, 5, 10, 20, 50, 100, 200, 500)},
    "activation": {name: pc.Model(activation=name) for name in ("relu", "tanh", "sigmoid", "gelu")},
    "depth": {depth: pc.Model([50] * depth) for depth in (1, 2, 3)},
}
QUICK = {"width": {5: pc.Model([5])}}


def run(study: Study) -> None:
    base, rates = (pc.Model([5]), RATES[4:6]) if study.quick else (pc.Model(), RATES)
    table = study.grid("gap", base, {"hmc": {}, **at_rates(rates)}).query("method != 'hmc'")
    tables = [verdict_columns(table).assign(factor="drop rate", level=table["drop_rate"])]
    for factor, models in (QUICK if study.quick else FACTORS).items():
        table = pd.concat(
            study.grid("gap", group, METHODS, budget=seconds)
            for seconds in (NARROW_BUDGET, BUDGET)
            if (group := {level: each for level, each in models.items() if budget(each) == seconds})
        )
        tables.append(verdict_columns(table).assign(factor=factor, level=table["model"]))
        study.write("factors", pd.concat(tables).drop(columns=["dataset", "model"]))


if __name__ == "__main__":
    main(run)
