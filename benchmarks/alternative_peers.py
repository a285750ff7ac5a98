"""Other people's libraries, and plain torch, on the problems of benchmarks/alternatives.py."""

import math
import time

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import norm
from torch import nn

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY

SGHMC_DRAWS = 500
# As in the README of sklearn-contrib-bde 1.0.2.
MILE = {"n_members": 8, "epochs": 200, "patience": 10, "warmup_steps": 5_000, "n_samples": 2_000}


def perceptron(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 50), nn.ReLU(), nn.Linear(50, 1))


def torch_ensemble(x: np.ndarray, y: np.ndarray, members: int, steps: int, batch: int) -> None:
    inputs, targets = torch.as_tensor(x), torch.as_tensor(y)
    for _ in range(members):
        net, done = perceptron(x.shape[1]), 0
        optimiser = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=1e-3, fused=True)
        while done < steps:
            for rows in torch.randperm(len(x)).split(batch)[: steps - done]:
                optimiser.zero_grad()
                nn.functional.mse_loss(net(inputs[rows]), targets[rows]).backward()
                optimiser.step()
                done += 1


def laplace_torch(
    problem: Problem, z: np.ndarray, test: np.ndarray, draws: int
) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
    """Its seconds to fit and to draw; and the exact mean and sd of f, in the user's units."""
    from laplace import Laplace

    own, net = problem.bound.parameters(NUMPY, z), perceptron(problem.x.shape[1])
    table, encoding = problem.network.parameters, problem.encoding
    for parameter, name in zip(net.parameters(), table, strict=True):
        parameter.data = torch.tensor(own[name].T.copy())
    rows = torch.utils.data.TensorDataset(*map(torch.as_tensor, (problem.x, problem.y)))
    x, began = torch.tensor(encoding.encode_x(test)).float(), time.perf_counter()
    precision = torch.tensor([row.sd**-2 for row in table.values()])
    fit = Laplace(
        net,
        "regression",
        "all",
        "full",
        sigma_noise=own["noise_sd"].item(),
        prior_precision=precision,
    )
    fit.fit(torch.utils.data.DataLoader(rows, batch_size=512))
    fit.functional_samples(x, n_samples=draws)
    seconds, (mean, variance) = time.perf_counter() - began, fit(x)
    sd = variance[..., 0].sqrt().numpy() * encoding.y_sd
    return seconds, (encoding.decode_f(mean.numpy()), sd)


def posteriors_sghmc(
    joint: pc.Joint, starts: np.ndarray, step: float, seconds: float, seed: int
) -> np.ndarray:
    """The later half of `posteriors`' chains (chain, draw, size), on all the rows."""
    from posteriors.sgmcmc import sghmc

    torch.manual_seed(seed)
    transform = sghmc.build(
        lambda z, _: (joint.log_density(z).sum(), torch.tensor([])), lr=step, alpha=1.0
    )
    state, draws = transform.init(torch.tensor(starts)), []
    transform.update(state, None)  # loads torch.func
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        state = transform.update(state, None)[0]
        draws.append(state.params.numpy())
    later = draws[len(draws) // 2 :]
    return np.stack(later[:: math.ceil(len(later) / SGHMC_DRAWS)], axis=1)


def mile_score(problem: Problem, test: pc.Dataset, seed: int) -> tuple[float, float]:
    """Its seconds to fit, and its test log-likelihood in the user's units."""
    from bde import BdeRegressor

    encoding, began = problem.encoding, time.perf_counter()
    fit = BdeRegressor(hidden_layers=[16, 16], seed=seed, **MILE).fit(problem.x, problem.y.ravel())
    fit.predict(problem.x[:1], raw=True).block_until_ready()
    seconds = time.perf_counter() - began
    raw = np.asarray(fit.predict(encoding.encode_x(test.x), raw=True), float)
    mean, scale = np.moveaxis(raw.reshape(-1, len(test), 2), -1, 0)
    each = norm.logpdf(encoding.encode_y(test.y).ravel(), mean, np.logaddexp(0, scale) + 1e-6)
    each = each[np.isfinite(each).all(axis=1)]  # a member that diverged is forgiven
    score = (logsumexp(each, axis=0) - math.log(len(each))).mean() - math.log(encoding.y_sd[0])
    return seconds, float(score)
