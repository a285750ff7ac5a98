"""A method that is given a fresh module, its prior and the rows."""

import copy

import numpy as np
import pytest
import torch
from support import exact_linear, linear, matches
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import registry
from ppl_compare.methods.training_loop import Loop
from ppl_compare.model.namespace import NUMPY

pytestmark = pytest.mark.usefixtures("one_torch_thread")
CONV = {"channels": 2, "kernel": 3, "padding": 1, "pool": 2}
MODELS = {
    "two layers": pc.Model([5, 4], activation="gelu"),
    "no bias, a fixed noise": pc.Model([3], bias=False, likelihood={"noise_sd": 0.3}),
    "learned scales": pc.Model([3], prior={"weight_sd": "learned"}, likelihood="student-t"),
    "a variance head": pc.Model([3], likelihood="heteroscedastic"),
    "convolutions": pc.Model([3], conv=[CONV, CONV | {"pooling": "average", "activate": False}]),
    "classes": pc.Model([3], likelihood="categorical"),
    "one logit": pc.Model([3], likelihood="categorical", single_logit=True),
    "a graph": None,
}


@pytest.fixture(autouse=True)
def nothing_registered():
    yield
    registry.REGISTERED.clear()


def fitted(method, data, model=None, **options):
    pc.register_method("mine", method)
    return pc.fit(model or linear(2), data, "mine", **options)


@pytest.mark.parametrize("name", MODELS)
def test_the_module_and_its_prior_are_the_models_density(name, rng):
    x = rng.normal(size=(12, 16))
    graph = nn.Sequential(nn.Linear(16, 3), nn.LayerNorm(3), nn.Linear(3, 1))
    model = MODELS[name] or pc.Model.from_torch(graph, example=torch.randn(3, 16))
    y = (
        np.arange(12) % (2 + (name == "classes"))
        if "logit" in name or name == "classes"
        else x[:, 0]
    )
    problem = Problem.pose(model, pc.Dataset(x, y))
    loop, joint = Loop(problem, "mine"), pc.Joint._of(problem)
    with torch.no_grad():
        for each in loop.net.parameters():
            each += 0.3 * torch.randn_like(each)
    sites = {name: values[0].astype(float) for name, values in loop.sites(loop.net).items()}
    table, z, jacobian = problem.network.parameters, [], 0.0
    for site, row in table.items():
        unit = row.sd * sites.get(row.scale, 1.0)
        z += [np.ravel((np.log(sites[site]) if row.positive else sites[site]) - row.mean) / unit]
        jacobian += sites[site].size * np.log(unit)
    z = np.concatenate([*z, *(np.log(sites[site]) for site in problem.likelihood.priors)])
    for net in (loop.net, dict(loop.net.named_parameters())):
        each = loop.rows.log_likelihood(net).detach()
        np.testing.assert_allclose(each, joint.log_likelihood(z), rtol=1e-3, atol=1e-3)
        assert loop.prior.log_prob(net).item() == pytest.approx(joint.log_prior(z) - jacobian, 1e-4)
    batch = next(iter(DataLoader(loop.rows, 5)))
    torch.testing.assert_close(loop.rows.log_likelihood(loop.net, *batch), each[:5])
    assert problem.bound.f(NUMPY, sites, problem.x).std() > 0


def exact(rows, count=4_000):
    mean, precision = map(
        torch.tensor, exact_linear(*(each.squeeze().numpy() for each in rows.tensors))
    )
    return torch.distributions.MultivariateNormal(mean, precision_matrix=precision).sample([count])


def vectors(net, prior, rows):
    return exact(rows)


def one_module_again_and_again(net, prior, rows):
    for weights in exact(rows).float():
        net[0].weight.data.copy_(weights)
        yield net


def dicts(net, prior, rows):
    return [{"0.weight": weights[None]} for weights in exact(rows)]


def stacked(net, prior, rows):
    return {"0.weight": exact(rows)[:, None]}


@pytest.mark.parametrize("method", [vectors, one_module_again_and_again, dicts, stacked])
def test_each_form_of_draws_gives_the_closed_form(method, line):
    mean, precision = exact_linear(line.x, line.y[:, 0])
    f = fitted(method, line).functions(np.eye(2)).to_numpy()[..., 0]
    sd = np.sqrt(np.diag(np.linalg.inv(precision)))
    assert matches(f, mean, sd)
    assert not matches(f, mean, 1.2 * sd)


def test_a_loop_gets_its_seed_its_options_and_a_fresh_start(line):
    def ensemble(net, prior, rows, seed, members=2):
        copies = [prior.reset(copy.deepcopy(net)) for _ in range(members)]
        return pc.Draws(copies, status=str(seed), finite=True)

    a, again, other = (fitted(ensemble, line, seed=seed, members=3) for seed in (4, 4, 5))
    assert (a.shape, a.record.status, a.record.finite) == ((1, 3), "4", True)
    assert len(np.unique(a.draws["w0"])) == 6
    assert (a.draws["w0"] == again.draws["w0"]).all()
    assert (a.draws["w0"] != other.draws["w0"]).all()


def test_draws_can_be_linearised_and_leave_frozen_parameters_out(wave):
    def around(net, prior, rows, linearised):
        net.log_noise_sd.requires_grad_(False).fill_(-1.0)
        mode = parameters_to_vector(each for each in net.parameters() if each.requires_grad)
        step = torch.randn_like(mode)
        draws = torch.stack([mode - step, mode, mode + step])
        return pc.Draws(draws, linearised_at=mode if linearised else None)

    def curvature(linearised):
        found = fitted(around, wave, pc.Model([4], activation="tanh"), linearised=linearised)
        assert found.noise() == pytest.approx(np.exp(-1) * wave.y.std(), rel=1e-3)
        return np.abs(np.diff(found.functions(wave.x).to_numpy(), 2, axis=1)).max()

    assert curvature(True) < 1e-3 < 0.1 < curvature(False)


def test_the_centre_is_read_before_a_generator_moves_it(wave):
    def around(net, prior, rows, copied):
        net.log_noise_sd.data -= 1
        centre = copy.deepcopy(net) if copied else net
        moved = (prior.reset(net).requires_grad_(False) for _ in range(3))
        return pc.Draws(
            (each for each in moved if each.log_noise_sd.fill_(-1)), linearised_at=centre
        )

    a, b = (fitted(around, wave, pc.Model([4]), copied=copied) for copied in (True, False))
    np.testing.assert_array_equal(a.functions(wave.x), b.functions(wave.x))


def test_a_batch_has_one_likelihood_however_it_and_the_module_are_held(wave):
    loop = Loop(Problem.pose(pc.Model([4]), wave), "mine")
    net, rows, (x, y) = loop.net, loop.rows, loop.rows[:8]
    wanted = rows.log_likelihood(net, x, y)
    for held in (net, torch.optim.swa_utils.AveragedModel(net), copy.deepcopy(net).double()):
        torch.testing.assert_close(rows.log_likelihood(held, x, y.squeeze()).float(), wanted)
        assert loop.prior.log_prob(held).item() == pytest.approx(loop.prior.log_prob(net).item())
    for batch in ([torch.arange(8)], [(x, y)], [x, y[:4]]):
        with pytest.raises(pc.InputError, match="as x and y"):
            rows.log_likelihood(net, *batch)


def with_dropout(net, prior, rows):
    net.log_noise_sd.data -= 1
    return net.append(nn.Dropout(0.5))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda net, prior, rows: [net, net], "same tensors"),
        (lambda net, prior, rows: [net.state_dict(), net.state_dict()], "same tensors"),
        (lambda net, prior, rows: [torch.ones(14)] * 2, "same tensors"),
        (
            lambda joint, seed: {
                "w0": np.ones((2, 3)),
                "b0": np.ones(3),
                "w1": np.ones((3, 1)),
                "b1": np.ones(1),
            },
            "no draws of noise_sd",
        ),
        (lambda net, prior, rows: net, "log_noise_sd at its start"),
        (lambda net, prior, rows: None, "gave no draws"),
        (lambda net, prior, rows: [nn.Linear(2, 1)], "has no log_noise_sd"),
        (lambda net, prior, rows: torch.zeros(9, 3), r"\(draws, 14\)"),
        (lambda net, prior, rows: torch.full((9, 14), torch.nan), "diverged"),
        (lambda module, weights_prior, data: None, r"fit\(net, prior, rows"),
        (with_dropout, "something other than the model"),
    ],
)
def test_what_would_be_misread_is_refused(method, message, line):
    with pytest.raises(pc.InputError, match=message):
        fitted(method, line, pc.Model([3]))


def test_a_method_of_the_joint_may_return_named_sites(line):
    def method(joint, seed, named):
        z = np.random.default_rng(seed).normal(size=(50, joint.size))
        return joint.weights(z) if named else z

    a, b = (fitted(method, line, pc.Model([3]), named=named) for named in (True, False))
    np.testing.assert_array_equal(a.functions(line.x), b.functions(line.x))
