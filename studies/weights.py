"""The picture: HMC's weights, with dropout's spikes, the best mixture and mean-field VI over them.

The networks are of tanh units, whose only symmetries are to change places and signs. HMC's draws
are aligned one by one; dropout and VI are one copy each, and are moved as a whole.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from harness import Study, main
from internals import Aligner, Fold, Layout, layers_of, match

import ppl_compare as pc

CASES = {"gap": pc.Model([6], activation="tanh"), "boston": pc.Model(activation="tanh")}
METHODS: dict[str, dict] = {"hmc": {}, "dropout": {}, "meanfield": {}}
SHOWN = 500  # draws of each source
EDGES = np.arange(-40.5, 41) / 10  # of the outgoing weights, in prior sds


def as_a_whole(draws: list[np.ndarray], fold: Fold, aligner: Aligner) -> list[np.ndarray]:
    mean = [w.mean(axis=0, keepdims=True) for w in draws]
    matched, order = match(mean, 0, fold.member, aligner.symmetry, "spread")
    sign = np.where((matched[0] * mean[0][..., order[0]]).sum(axis=1) < 0, -1.0, 1.0)
    return aligner.symmetry.apply(draws, 0, sign, order)


def pictured(paths: dict[str, Path], seed: int, seconds: float) -> list[pd.DataFrame]:
    """Draws of the two largest units, and a histogram over all units, which needs no alignment.

    `seconds` tells a reference from its continuation.
    """
    fits = {name: pc.load_posterior(path) for name, path in paths.items()}
    weights = {
        method: {str(name): w.to_numpy() for name, w in fit.weights().items()}
        for method, fit in fits.items()
    }
    network = layers_of(fits["hmc"].model, weights["hmc"]["w0"].shape[2], outputs=1)
    rng = np.random.default_rng(seed)
    layout, aligner = Layout.of(network, np.eye(1), *fits["hmc"].shape), Aligner(network, rng)
    fold = aligner.folds(*layout.halves(weights.pop("hmc")))[0]
    sources = {
        "hmc": fold.held_out,
        "best mixture": [layer.sample(2_000, rng) for layer in fold.member],
        **{name: as_a_whole(layout.layers(own), fold, aligner) for name, own in weights.items()},
    }
    first, second = np.argsort(-np.abs(fold.member[1].mean[:-1, 0]))[:2]
    strongest = np.abs(fold.member[0].mean[:-1, first]).argmax()
    units = [network.parameters[name].sd for name in ("w0", "w1")]
    draws, pooled = [], []
    for source, (into, out) in sources.items():
        into, out, some = (
            into / units[0],
            out[:, :-1, 0] / units[1],
            rng.permutation(len(out))[:SHOWN],
        )
        shown = {"into": into[:, strongest, first], "out": out[:, first], "other": out[:, second]}
        draws.append(pd.DataFrame(shown).iloc[some].assign(source=source))
        share = np.histogram([out, -out], EDGES)[0] / (2 * out.size)
        pooled.append(pd.DataFrame({"weight": EDGES[1:] - 0.05, "share": share, "source": source}))
    return [pd.concat(draws), pd.concat(pooled)]


def run(study: Study) -> None:
    jobs, cells = [], []
    for name, model in list(CASES.items())[: 1 if study.quick else None]:
        for seed, rows in study.grid(name, model, METHODS).groupby("seed"):
            paths = {row.method: study.path(row) for row in rows.itertuples()}
            jobs.append((paths, seed, rows["seconds"].iloc[0]))
            about = {"certified": rows["certified"].all(), "drop_rate": rows["drop_rate"].max()}
            cells.append({"dataset": name, "units": model.hidden[0], "seed": seed, **about})
    found = list(zip(study.each(pictured, jobs), cells, strict=True))
    # Units cannot be matched from one seed to another, so the draws are those of the first.
    study.write("weights", pd.concat(t[0].assign(**cell) for t, cell in found if not cell["seed"]))
    study.write("weights_pooled", pd.concat(t[1].assign(**cell) for t, cell in found))


if __name__ == "__main__":
    main(run)
