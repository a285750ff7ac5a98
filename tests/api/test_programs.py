"""The model in Pyro and NumPyro, and their draws in a verdict."""

import jax
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpyro import infer
from pyro.infer import SVI, Predictive, Trace_ELBO, autoguide
from scipy import stats
from support import OTHER_LIKELIHOODS, VARIANTS, random_problem

import ppl_compare as pc
from ppl_compare.store.posteriors import write_posterior

MODELS = VARIANTS | OTHER_LIKELIHOODS


def log_joints(joint, sites, *arguments):
    tensors = {name: torch.tensor(values, dtype=torch.float32) for name, values in sites.items()}
    trace = pyro.poutine.trace(pyro.condition(joint.pyro_model, tensors)).get_trace(*arguments)
    theirs = jax.jit(lambda s: infer.util.log_density(joint.numpyro_model, arguments, {}, s)[0])(
        sites
    )
    return [float(trace.log_prob_sum()), float(theirs)]


def log_jacobian(problem, sites):
    """From z to the sites, and from the encoded targets to the user's."""
    total = -sum(np.log(sites[name]).sum() for name in problem.likelihood.priors)
    for name, row in problem.network.parameters.items():
        slope = row.sd * (sites[row.scale] if row.scale else 1) * np.ones(row.shape)
        total -= np.log(slope * (sites[name] if row.positive else 1)).sum()
    return total + np.nansum(problem.likelihood.log_jacobian(problem.y, problem.encoding.units))


def require_equal_log_joints(problem, rng):
    joint = pc.Joint(problem.bound.spec, problem.data)
    z = 0.5 * rng.normal(size=joint.size)
    sites = joint.weights(z)
    ours = joint.log_density(z) + log_jacobian(problem, sites)
    assert log_joints(joint, sites) == pytest.approx([ours] * 2, rel=2e-5)
    given = log_joints(joint, sites, problem.data.x, problem.data.y)
    assert given == pytest.approx([ours] * 2, rel=2e-5)
    return joint


@pytest.mark.parametrize("name", MODELS)
def test_log_joints_equal_ours(name, rng):
    joint = require_equal_log_joints(random_problem(rng, *MODELS[name]), rng)
    with pyro.plate("particles", 4, dim=-2):
        assert joint.pyro_model(np.zeros((5, 3))).shape[:2] == (4, 5)


def test_log_joint_of_an_imported_module(rng):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm = torch.nn.Linear(3, 3), torch.nn.LayerNorm(3)
            self.out = torch.nn.Linear(3, 1)

        def forward(self, x):
            return self.out(x + self.norm(self.first(x)).tanh())

    problem = random_problem(rng, pc.Model.from_torch(Net(), example=torch.randn(2, 3)))
    joint = require_equal_log_joints(problem, rng)
    loss = Trace_ELBO(3, max_plate_nesting=1, vectorize_particles=True)
    assert np.isfinite(loss.loss(joint.pyro_model, autoguide.AutoNormal(joint.pyro_model)))


@pytest.fixture(scope="module")
def result():
    """Correlated inputs and a target far from 0 ± 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 1)) + 0.3 * rng.normal(size=(40, 2))
    frame = pd.DataFrame(x, columns=["dose", "age"])
    data = pc.Dataset(frame, 50 + 8 * x[:, 0] + 4 * rng.normal(size=40))
    return pc.compare(pc.Model([]), data, methods=["hmc", "meanfield"], test_fraction=0)


@pytest.fixture(scope="module")
def joint(result):
    return pc.Joint(pc.Model([]), result.train)


@pytest.fixture(scope="module")
def nuts(joint):
    mcmc = infer.MCMC(
        infer.NUTS(joint.numpyro_model),
        num_warmup=500,
        num_samples=2000,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    return mcmc.get_samples(True)


def verdict(result, draws):
    return result.judge(draws, "theirs").summary["methods"]["theirs"]["verdict"]


def test_stock_nuts_is_faithful_and_its_shrunken_draws_are_not(result, nuts):
    assert verdict(result, nuts) == "faithful"
    shrunk = {name: (each + each.mean(axis=(0, 1))) / 2 for name, each in nuts.items()}
    assert verdict(result, shrunk) == "unfaithful"


def test_the_site_f_is_in_the_users_units(result, nuts):
    ours = result.judge(nuts, "nuts").posteriors["nuts"].functions(result.train.x)
    np.testing.assert_allclose(nuts["f"], ours, rtol=1e-5)


def test_chains_that_disagree_have_not_converged(result, nuts):
    apart = {**nuts, "b0": nuts["b0"] + np.array([0, 0.5])[:, None, None]}
    assert result.judge(nuts).posteriors["yours"].converged
    assert not result.judge(apart).posteriors["yours"].converged


def test_a_pyro_autoguide_is_fitted_and_judged(result, joint):
    pyro.set_rng_seed(0)
    guide = autoguide.AutoMultivariateNormal(joint.pyro_model)
    optimiser = pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.995})
    with pyro.get_param_store().scope():
        svi = SVI(joint.pyro_model, guide, optimiser, Trace_ELBO(64, 1, vectorize_particles=True))
        for _ in range(1000):
            svi.step()
        draws = Predictive(joint.pyro_model, guide=guide, num_samples=4000, parallel=True)()
    assert verdict(result, draws) == "faithful"


def test_arviz_objects_and_stored_sites_give_the_same_functions(result, tmp_path):
    hmc, x = result.posteriors["hmc"], result.train.x[:3]
    weights = hmc.weights()
    for given in (hmc.to_arviz(), weights, weights.transpose(..., "units0", "chain")):
        grown = result.judge(given)
        np.testing.assert_allclose(grown.posteriors["yours"].functions(x), hmc.functions(x), 1e-5)
    grown.save(tmp_path)
    stored = pc.load(tmp_path).posteriors["yours"]
    np.testing.assert_allclose(stored.functions(x), hmc.functions(x), 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"f": s["f"]}, "no site w0, b0"),
        (lambda s: s | {"w0": s["w0"].swapaxes(-1, -2)}, r"give \(draw, 2, 1\)"),
        (lambda s: s | {"b0": s["b0"][:, :9]}, "different numbers of draws"),
        (lambda s: s | {"noise_sd": np.log(s["noise_sd"])}, "logarithms"),
    ],
)
def test_wrong_sites_are_refused(result, nuts, change, message):
    with pytest.raises(pc.InputError, match=message):
        result.judge(change(nuts))


@pytest.mark.parametrize("prior", [{}, {"weight_sd": "learned"}])
def test_the_stored_guide_is_the_fitted_gaussian(prior, result, tmp_path):
    model = pc.Model([3], prior=prior)
    write_posterior(
        tmp_path / "fit.nc", pc.fit(model, result.train, "meanfield", max_steps=200, draws=4000)
    )
    fit, joint = pc.load_posterior(tmp_path / "fit.nc"), pc.Joint(model, result.train)
    pyro.set_rng_seed(0)
    drawn = Predictive(joint.pyro_guide(fit), num_samples=4000)()
    for name, ours in fit.weights().items():
        test = stats.ks_2samp(drawn[name].reshape(4000, -1), ours.to_numpy().reshape(4000, -1))
        assert test.pvalue.min() > 1e-3
    assert np.isfinite(
        Trace_ELBO(3, 1, vectorize_particles=True).loss(joint.pyro_model, joint.pyro_guide(fit))
    )
    with pytest.raises(pc.InputError, match="another model"):
        joint.pyro_guide(result.posteriors["meanfield"])
    with pytest.raises(pc.InputError, match="mean-field"):
        joint.pyro_guide(result.posteriors["hmc"])


def test_rows_may_be_compiled_arguments(joint, result):
    sites, (x, y) = joint.weights(np.full(joint.size, 0.3)), (result.train.x, result.train.y)
    density = jax.jit(lambda *rows: infer.util.log_density(joint.numpyro_model, rows, {}, sites)[0])
    assert density(x[:9], y[:9]) == pytest.approx(log_joints(joint, sites, x[:9], y[:9])[0], 1e-5)


def test_the_sites_are_related_as_a_diagram_shows_them(joint):
    for relations in (
        pyro.infer.inspect.get_model_relations(joint.pyro_model),
        infer.inspect.get_model_relations(joint.numpyro_model),
    ):
        assert "y" in relations["plate_sample"]["row"]
        assert "y" in relations["observed"]
        assert set(relations["sample_sample"]["y"]) >= {"noise_sd"}
    assert {"w0", "b0"} <= set(relations["sample_sample"]["f"])


def test_targets_beyond_single_precision_are_refused(rng):
    data = pc.Dataset(rng.normal(size=(9, 1)), 1e7 + rng.normal(size=9))
    with pytest.raises(pc.InputError, match="subtract"):
        pc.Joint(pc.Model([]), data).pyro_model()
