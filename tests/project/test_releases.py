"""What each release computed and documented still holds. The releases wrote the JSON files.

Their run and grid folders are tested in store/, and their Python examples with today's, in
test_docs.py.
"""

import json
import re

import jax
import numpy as np
import pytest
import torch
from support import RELEASED_DOCS, STORED_RUNS

import ppl_compare as pc

DENSITIES = json.loads((STORED_RUNS / "first-densities.json").read_text())


@pytest.mark.parametrize("variant", DENSITIES)
def test_log_densities_and_gradients(variant):
    pinned = DENSITIES[variant]
    data = pc.Dataset(np.array(pinned["x"]), np.array(pinned["y"]))
    joint, z = pc.Joint(pc.Model(**pinned["model"]), data), np.array(pinned["z"])
    assert joint.log_density(z) == pytest.approx(pinned["log_density"], rel=1e-6)
    for gradient in (
        torch.func.grad(joint.log_density)(torch.tensor(z)),
        jax.jit(jax.grad(joint.log_density))(z.astype(np.float32)),
    ):
        np.testing.assert_allclose(gradient, pinned["gradient"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("release", RELEASED_DOCS)
def test_its_names_and_options(release, call):
    assert set(RELEASED_DOCS[release]["names"]) <= set(pc.__all__)
    for command, options in RELEASED_DOCS[release]["options"].items():
        assert set(options) <= set(re.findall(r"--[\w-]+", call(command, "--help")[1]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("here")
def test_its_commands(line, call, tmp_path, monkeypatch, request):
    """With the quickest method. test_docs.py runs a guide's commands with all three."""
    monkeypatch.chdir(tmp_path)
    line.inputs.assign(price=line.y).to_csv("mine.csv", index=False)
    line.inputs.to_csv("new.csv", index=False)
    quickest = {"run": "--methods gp", "predict": "--method gp", "grid": "--methods gp --splits 1"}
    for command in RELEASED_DOCS["first"]["commands"]:
        if (name := command.split()[0]) == "grid":
            request.getfixturevalue("public_data")
        assert call(*command.split(), *quickest.get(name, "").split())[0] == 0
