"""HMC against other people's HMC."""

import numpy as np
import pandas as pd
from support import STANDARD_ERRORS, mcse, with_last_layer

import ppl_compare as pc


def test_two_clusters_of_foong_burt_li_and_turner(public_data):
    data = pc.load_data(public_data / "hmc-reference/two_clusters_train.csv", target="y")
    theirs = pd.read_csv(public_data / "hmc-reference/two_clusters_hmc.csv")
    model = pc.Model([50], standardize=False, likelihood={"noise_sd": 0.1})
    posterior = pc.fit(model, data, "hmc", draws=500)
    assert posterior.converged

    def agrees(posterior):
        f, sd = posterior.functions(theirs).to_numpy()[..., 0], np.sqrt(theirs["f_var"])
        ratio = np.median(f.std(axis=(0, 1)) / sd)
        error = np.sqrt((((f.mean(axis=(0, 1)) - theirs["f_mean"]) / sd) ** 2).mean())
        return abs(ratio - 1) < 0.1 and error < 0.15

    assert agrees(posterior)
    assert not agrees(with_last_layer(posterior, lambda values: 1.02 * values))


def test_sblrc_of_posteriordb(public_data):
    data = pc.load_data(public_data / "hmc-reference/sblrc_data.csv", target="y")
    theirs = pd.read_csv(public_data / "hmc-reference/sblrc_summary.csv")
    model = pc.Model(
        [],
        bias=False,
        standardize=False,
        prior={"weight_sd": 10 * 5**0.5},
        likelihood={"noise_prior_sd": 10},
    )
    posterior = pc.fit(model, data, "hmc")
    assert posterior.converged
    weights = posterior.weights()
    ours = np.concatenate([weights["w0"][..., 0], weights["noise_sd"]], axis=-1).astype(float)

    def agrees(draws):
        # Their own error is that of 10,000 independent draws.
        errors = {of: np.hypot(mcse(draws, of), theirs["sd"] / 100) for of in ("mean", "sd")}
        assert (errors["mean"] < 0.05 * theirs["sd"]).all()
        found = {"mean": draws.mean(axis=(0, 1)), "sd": draws.std(axis=(0, 1))}
        return all(
            (abs(found[of] - theirs[of]) < STANDARD_ERRORS * errors[of]).all() for of in found
        )

    assert agrees(ours)
    assert not agrees(ours + 0.25 * theirs["sd"].to_numpy())
