"""What the first release computed and documented still holds. It wrote the two JSON files.

Its run and grid folders are tested in store/test_stored_fits.py, and its Python examples with
today's, in test_docs.py.
"""

import json
import re

import jax
import numpy as np
import pytest
import torch
from support import FIRST_DOCS, STORED_RUNS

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


def test_its_names():
    assert set(FIRST_DOCS["names"]) <= set(pc.__all__)


@pytest.mark.parametrize("command", FIRST_DOCS["options"])
def test_its_options(command, call):
    shown = re.findall(r"--[\w-]+", call(command, "--help")[1])
    assert set(FIRST_DOCS["options"][command]) <= set(shown)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("here")
def test_its_commands(line, call, tmp_path, monkeypatch, request):
    """With the quickest method. test_docs.py runs a guide's commands with all three."""
    monkeypatch.chdir(tmp_path)
    line.inputs.assign(price=line.y).to_csv("mine.csv", index=False)
    line.inputs.to_csv("new.csv", index=False)
    quickest = {"run": "--methods gp", "predict": "--method gp", "grid": "--methods gp --splits 1"}
    for command in FIRST_DOCS["commands"]:
        if (name := command.split()[0]) == "grid":
            request.getfixturevalue("public_data")
        assert call(*command.split(), *quickest.get(name, "").split())[0] == 0
