"""Rescaling a ReLU changes the objective alone, and training takes what that offers."""

import numpy as np
import pyro
import pytest
import torch
from support import one_weight, random_problem

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods.torch_scope import seeded
from ppl_compare.methods.training import loop, optimiser
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.guides import FactorStack, GuideStack
from ppl_compare.methods.training.options import Candidate, TrainingOptions

pytestmark = pytest.mark.usefixtures("one_torch_thread")
MODELS = {
    "one layer": pc.Model([4]),
    "widening": pc.Model([2, 9, 3]),
    "no bias": pc.Model([4, 3], bias=False),
    "learned scales": pc.Model([4], prior={"weight_sd": "learned"}),
}


def stack_and_values(method, model, rng):
    problem = random_problem(rng, model, 1, 0)
    size = problem.bound.size
    means = rng.normal(size=(2, size))
    if method == "dropout":
        choices = [Candidate((0.3,) * problem.network.depth, 2.0)] * 2
        stack, values = DropoutStack(problem, choices, torch.arange(problem.rows)[None]), means
    else:
        rank = 2 * (method == "lowrank")
        stack = FactorStack(problem, rank) if rank else GuideStack(problem)
        spreads = rng.uniform(-2, -1, (2, size)), rng.normal(size=(2, rank * size))
        values = np.hstack([0.3 * means, *spreads])
    return stack, torch.tensor(values, dtype=torch.float32)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", ["dropout", "meanfield", "lowrank"])
def test_the_objective_falls_by_what_is_promised(method, model, rng, monkeypatch):
    monkeypatch.setattr(optimiser, "SHARE", 1)
    stack, values = stack_and_values(method, MODELS[model], rng)
    moved, saved = stack.balance(values)
    losses, repeats = [], 200 if method == "lowrank" else 2  # only its KL term is an estimate
    for each in (values, moved):
        with seeded(0), pyro.validation_enabled(False):
            losses.append(torch.stack([stack.loss(each, torch.arange(7)) for _ in range(repeats)]))
    falls = losses[0] - losses[1]
    allowed = 0.01 + 4 * falls.std(0) / repeats**0.5
    assert ((falls.mean(0) - saved).abs() < allowed).all()
    assert (saved > 3 * allowed).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("with_entropy", [False, True])
def test_the_moves_end_where_no_scale_has_a_slope(model, with_entropy, rng):
    network = random_problem(rng, MODELS[model], 1, 0).network
    penalty = torch.tensor(rng.exponential(size=(1, network.size)))
    for _ in range(500):
        penalty *= optimiser.rescaling(network, penalty, with_entropy)[0] ** 2
    slopes = {
        name: (2 * penalty[0, row.span] - int(with_entropy)).view(row.shape)
        for name, row in network.parameters.items()
    }
    for layer in range(network.depth - 1):
        into = slopes[f"w{layer}"].sum(0) + slopes.get(f"b{layer}", 0)
        np.testing.assert_allclose(into, slopes[f"w{layer + 1}"].sum(1), atol=1e-6)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "gelu"])
def test_other_activations_are_left_alone(activation, rng):
    stack, values = stack_and_values("dropout", pc.Model([4], activation=activation), rng)
    moved, saved = stack.balance(values)
    assert torch.equal(moved, values)
    assert not saved.any()


def test_dead_units_stay_finite(rng):
    stack, values = stack_and_values("dropout", MODELS["one layer"], rng)
    values[0] = values[1, stack.bound.network.parameters["w1"].span] = 0
    assert all(each.isfinite().all() for each in stack.balance(values))


def test_a_fit_that_has_stalled_out_of_balance_has_not_converged():
    problem = Problem.pose(*one_weight(20))

    stack = DropoutStack(problem, [Candidate((0.0,))])
    stack.start, stack.gradient = lambda: torch.full((1, 1), 5.0), lambda values, _: 0 * values
    stack.objective = lambda values: values[:, 0]
    stack.balance = lambda values: (values / 2, values[:, 0])

    def trained(max_steps):
        options = TrainingOptions(max_steps=max_steps).checked(problem)
        return loop.train(stack, options, loop.Schedule("", 0.1))

    # NumPy's booleans could not be stored.
    assert trained(2_800).converged is False
    assert (longer := trained(20_000)).converged is True
    assert longer.lowest < 1e-6
