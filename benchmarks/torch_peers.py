"""Dropout, VI and prediction beside plain torch and Pyro, on boston with 50 units.

    python benchmarks/torch_peers.py [tuning] [meanfield] [prediction]

Run nothing else meanwhile.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from common import SEEDS, posed, record
from pyro.distributions import HalfNormal, Normal
from pyro.infer import SVI, Predictive, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy.stats import gmean

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import dropout
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.loop import train
from ppl_compare.methods.training.options import Candidate
from ppl_compare.methods.training.tuning import SCHEDULE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.seeds import stratified_normal

TUNING_STEPS, BATCH, FOLDS = 1_200, 182, 2  # with ten rates, as in a default fit of these rows
PEER_STEPS, OUR_STEPS = (1_000, 2_000, 4_000, 8_000), (400, 1_200, 2_800)
PEER_RATES = (0.01, 0.03, 0.1, 0.3)
ELBO_MARGIN = 0.01  # nats a row
PREDICTION_DRAWS, PREDICTION_ROWS = 1_000, 10_000


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    value = work()
    return time.perf_counter() - began, value


def on_one_thread(work: Callable[[], Any]) -> Callable[[], Any]:
    """Training so small a network is slower on two."""

    def limited() -> Any:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return work()
        finally:
            torch.set_num_threads(threads)

    return limited


def plain_dropout(x: torch.Tensor, y: torch.Tensor, rate: float) -> None:
    net = torch.nn.Sequential(
        torch.nn.Linear(x.shape[1], 50),
        torch.nn.ReLU(),
        torch.nn.Dropout(rate),
        torch.nn.Linear(50, 1),
    )
    log_noise = torch.zeros(1, requires_grad=True)
    groups = [{"params": net.parameters(), "weight_decay": 1e-3}, {"params": [log_noise]}]
    optimiser, steps = torch.optim.Adam(groups, lr=0.01, fused=True), 0  # type: ignore[arg-type]
    while steps < TUNING_STEPS:
        for batch in torch.randperm(len(x)).split(BATCH)[: TUNING_STEPS - steps]:
            loss = (0.5 * ((net(x[batch]) - y[batch]) / log_noise.exp()) ** 2 + log_noise).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            steps += 1


def tuning(problem: Problem, seed: int) -> Iterator[dict]:
    torch.manual_seed(seed)
    folds = torch.stack([torch.randperm(problem.rows)[problem.rows // 5 :] for _ in range(FOLDS)])
    x, y = torch.as_tensor(problem.x), torch.as_tensor(problem.y)
    options = dropout.Options(batch_size=BATCH, max_steps=TUNING_STEPS).checked(problem)

    def ours() -> None:
        with isolated(problem.network, seed, "cpu"):
            stack = DropoutStack(problem, [Candidate((0, rate)) for rate in dropout.RATES], folds)
            assert train(stack, options, SCHEDULE).settings["steps"] == TUNING_STEPS

    def theirs() -> None:
        for rows in folds:
            for rate in dropout.RATES:
                plain_dropout(x[rows], y[rows], rate)

    plain_dropout(x, y, 0.1)  # loads torch.optim
    yield {"peer": "torch loop", "ours": timed(ours)[0], "theirs": timed(on_one_thread(theirs))[0]}


def user_model(x: torch.Tensor, y: torch.Tensor | None = None) -> None:
    h = x
    for layer, shape in enumerate([(x.shape[1], 50), (50, 1)]):
        sd = 1.4142 / math.sqrt(shape[0])
        w = pyro.sample(f"w{layer}", Normal(0.0, sd).expand(shape).to_event(2))
        b = pyro.sample(f"b{layer}", Normal(0.0, 1.0).expand(shape[1:]).to_event(1))
        h = (h.relu() if layer else h) @ w + b
    noise = pyro.sample("noise_sd", HalfNormal(1.0))
    if y is None:
        pyro.deterministic("f", h)
    else:
        pyro.sample("y", Normal(h, noise).to_event(2), obs=y)


def auto_normal(problem: Problem, seed: int, steps: int, rate: float) -> AutoNormal:
    pyro.clear_param_store()
    pyro.set_rng_seed(seed)
    guide = AutoNormal(user_model, init_scale=0.01)
    optimiser = pyro.optim.ClippedAdam({"lr": rate, "lrd": 0.01 ** (1 / steps)})
    svi = SVI(user_model, guide, optimiser, TraceMeanField_ELBO())
    x, y = torch.as_tensor(problem.x), torch.as_tensor(problem.y)
    for _ in range(steps):
        svi.step(x, y)
    return guide


def elbo(problem: Problem, moments: Callable[[str], Sequence[Any]]) -> float:
    """One estimator for both sides, from the mean and sd of each weight and of the log noise."""
    network, rng = problem.network, np.random.default_rng(0)
    draws, total = {}, 0.0
    for name in (*network.parameters, "noise_sd"):
        mean, sd = (np.array(part, dtype=float, ndmin=1) for part in moments(name))
        draws[name] = mean + sd * stratified_normal(rng, 2_000, *mean.shape)
        if row := network.parameters.get(name):
            total -= (0.5 * (mean**2 + sd**2) / row.sd**2 - np.log(sd / row.sd) - 0.5).sum()
    log_noise = draws["noise_sd"]
    total += (
        problem.likelihood.log_prior(NUMPY, log_noise).mean() + np.log(sd * 4.13273).sum()
    )  # √(2πe)
    draws["noise_sd"] = np.exp(log_noise)
    return total + problem.bound.log_likelihood(NUMPY, draws, problem.x, problem.y).sum(-1).mean()


def meanfield(problem: Problem, seed: int) -> Iterator[dict]:
    """Each side runs whole schedules of several lengths, and only the shortest to arrive counts."""

    def ours(steps: int) -> tuple[float, float]:
        fit = partial(pc.fit, problem.bound.spec, problem.data, "meanfield", seed=seed)
        seconds, posterior = timed(partial(fit, max_steps=steps))
        draws = {**posterior.draws, "noise_sd": np.log(posterior.draws["noise_sd"])}
        return seconds, elbo(problem, lambda name: (draws[name][0].mean(0), draws[name][0].std(0)))

    def theirs(steps: int, rate: float) -> tuple[float, float]:
        seconds, guide = timed(on_one_thread(partial(auto_normal, problem, seed, steps, rate)))
        parts = (guide.locs, guide.scales)
        return seconds, elbo(
            problem, lambda name: [getattr(p, name).detach().numpy() for p in parts]
        )

    ours(20)
    rate = max(PEER_RATES, key=lambda rate: theirs(PEER_STEPS[1], rate)[1])  # not charged for
    runs = {
        "ours": [*map(ours, OUR_STEPS)],
        "theirs": [theirs(steps, rate) for steps in PEER_STEPS],
    }
    print(runs, flush=True)
    best = {side: max(value for _, value in found) for side, found in runs.items()}
    goal = min(best.values()) - ELBO_MARGIN * problem.rows
    yield {
        "peer": "AutoNormal",
        **{side: min(s for s, value in found if value >= goal) for side, found in runs.items()},
        "peer_rate": rate,
        "elbo_goal": goal,
        **{f"elbo_{side}": value for side, value in best.items()},
    }


def prediction(problem: Problem, seed: int) -> Iterator[dict]:
    inputs = np.random.default_rng(seed).normal(size=(PREDICTION_ROWS, problem.network.inputs))
    x, raw = torch.tensor(inputs).float(), inputs * problem.encoding.x_sd + problem.encoding.x_mean
    fit = partial(
        pc.fit,
        problem.bound.spec,
        problem.data,
        seed=seed,
        max_steps=400,
        draws=PREDICTION_DRAWS,
    )
    fits = {"dropout": fit("dropout", drop_rate=0.05), "meanfield": fit("meanfield")}
    tensors = {
        method: [torch.tensor(each.weights()[name].data[0]) for name in ("w0", "b0", "w1", "b1")]
        for method, each in fits.items()
    }
    guide = auto_normal(problem, seed, 100, 0.01)
    sampler = Predictive(user_model, guide=guide, num_samples=PREDICTION_DRAWS, return_sites=["f"])

    def loop(posterior: pc.Posterior) -> torch.Tensor:
        each = zip(*tensors[posterior.method], strict=True)
        return torch.stack([torch.addmm(b, x, w).relu_() @ v + c for w, b, v, c in each])

    for peer, method, theirs in (
        ("loop, dropout draws", "dropout", partial(loop, fits["dropout"])),
        ("loop, VI draws", "meanfield", partial(loop, fits["meanfield"])),
        ("Predictive", "meanfield", partial(sampler, x)),
    ):
        sides = {"ours": partial(fits[method].functions, raw), "theirs": theirs}
        yield {"peer": peer} | {
            side: np.median([timed(work)[0] for _ in range(3)]) for side, work in sides.items()
        }


WORK = {"tuning": tuning, "meanfield": meanfield, "prediction": prediction}

if __name__ == "__main__":
    pyro.enable_validation(False)
    for name in sys.argv[1:] or WORK:
        rows = [
            {"work": name, "seed": seed, **row}
            for seed in SEEDS
            for row in WORK[name](posed("boston")[0], seed)
        ]
        table = record("torch_peers", rows, by="work")
    seconds = table.groupby(["work", "peer"])[["ours", "theirs"]].agg(gmean)
    print(seconds.assign(ratio=seconds["theirs"] / seconds["ours"]).round(3))
