"""Time traced graphs beside the same networks written by hand, and whole audits.

    python benchmarks/audit.py [gradient] [draws] [audit] [large] [medium] [classes]

Rows go to benchmarks/results/audit.csv. Run nothing else meanwhile.
"""

import json
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from common import in_a_new_process, milliseconds, record
from torch import nn

import ppl_compare as pc
from ppl_compare.adapters.modules import Trained, open_module
from ppl_compare.data.problem import Problem
from ppl_compare.posterior.record import Record

ROWS, DRAWS, CLASSES = 500, 50, 1_000


class Perceptron(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int = 1, depth: int = 1) -> None:
        super().__init__()
        sizes = [inputs, *[width] * (depth - 1)]
        self.hidden = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.out = nn.Linear(width, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.hidden:
            x = F.dropout(F.relu(layer(x)), 0.1, self.training)
        return self.out(x)


class Residual(nn.Module):
    def __init__(self, inputs: int = 10, width: int = 38) -> None:
        super().__init__()
        self.a, self.b, self.out = (
            nn.Linear(inputs, width),
            nn.Linear(width, width),
            nn.Linear(width, 1),
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = F.dropout(torch.tanh(self.a(x)), 0.1, self.training)
        return self.out(h + F.dropout(torch.tanh(self.b(self.norm(h))), 0.1, self.training))


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.a, self.b, self.out = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3), nn.Linear(400, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = F.dropout2d(F.max_pool2d(F.relu(self.a(x)), 2), 0.1, self.training)
        return self.out(F.dropout(F.relu(self.b(h)), 0.1, self.training).flatten(1))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(3, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.lstm(F.dropout(x, 0.1, self.training))[0][:, -1]
        return self.out(F.dropout(h, 0.1, self.training))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "residual": (Residual, (10,)),
    "convolutional": (Convolutional, (1, 16, 16)),
    "recurrent": (Recurrent, (20, 3)),
    "wide": (lambda: Perceptron(100, 1_000, depth=2), (100,)),
}


def by_hand(name: str, w: dict[str, Any], x: Any) -> Any:
    """The same networks, as one would write them in JAX."""
    import jax
    import jax.numpy as jnp

    x = x.reshape(-1, *NETWORKS[name][1])

    def dense(layer: str, h: Any) -> Any:
        return h @ w[f"{layer}.weight"].T + w[f"{layer}.bias"]

    def convolved(layer: str, h: Any) -> Any:
        sums = jax.lax.conv(h, w[f"{layer}.weight"], (1, 1), "VALID")
        return jax.nn.relu(sums + w[f"{layer}.bias"][:, None, None])

    def step(state: Any, sums: Any) -> Any:
        i, f, g, o = jnp.split(
            sums + state[0] @ w["lstm.weight_hh_l0"].T + w["lstm.bias_hh_l0"], 4, -1
        )
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    if name == "residual":
        h = jnp.tanh(dense("a", x))
        normed = jax.nn.standardize(h) * w["norm.weight"] + w["norm.bias"]
        return dense("out", h + jnp.tanh(dense("b", normed)))
    if name == "convolutional":
        h = convolved("a", x).reshape(len(x), 8, 7, 2, 7, 2).max((3, 5))
        return dense("out", convolved("b", h).reshape(len(x), -1))
    sums = x.swapaxes(0, 1) @ w["lstm.weight_ih_l0"].T + w["lstm.bias_ih_l0"]
    return dense("out", jax.lax.scan(step, (jnp.zeros((len(x), 16)),) * 2, sums)[0][0])


def rows(shape: tuple[int, ...], count: int = ROWS, seed: int = 0) -> pc.Dataset:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, *shape))
    flat = x.reshape(count, -1)
    return pc.Dataset(x, np.sin(flat[:, 0]) + 0.5 * flat[:, 1] + 0.5 * rng.normal(size=count))


def gradient() -> Iterator[tuple[str, float, float]]:
    import jax

    from ppl_compare.model.jax_namespace import JAX

    def timed(problem: Problem, f: Callable) -> tuple[float, np.ndarray]:
        def density(z: Any, x: Any) -> Any:
            own = problem.bound.parameters(JAX, z)
            fit = problem.likelihood.log_prob(JAX, f(own, x), problem.y, own).sum()
            return problem.bound.log_prior(JAX, z) + fit

        slope, x = jax.jit(jax.grad(density)), jax.numpy.asarray(problem.x)
        z = jax.numpy.asarray(np.random.default_rng(0).normal(size=problem.bound.size))
        seconds = milliseconds(
            lambda count: [slope(z, x).block_until_ready() for _ in range(count)]
        )
        return seconds / 1e3, np.asarray(slope(z, x))

    for name, (build, shape) in [*NETWORKS.items()][:3]:
        data = rows(shape)
        model = pc.Model.from_torch(build(), example=data.x[:2].reshape(2, *shape))
        problem = Problem.pose(model, data)
        ours, found = timed(problem, partial(problem.bound.f, JAX))
        theirs, wanted = timed(problem, partial(by_hand, name))
        np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())
        yield name, ours, theirs


def draws() -> Iterator[tuple[str, float, float]]:
    for name, (build, shape) in NETWORKS.items():
        net, data = build().train(), rows(shape)
        trained = Trained.of(open_module(net, data), data, None, plain=name != "wide")
        posterior = trained.posterior(Record("network", 0, True, "", {}), 1, [data.x].copy)
        x = torch.tensor(data.x.reshape(-1, *shape)).float()

        def ours(count: int, posterior: Any = posterior, x: np.ndarray = data.x) -> None:
            for _ in range(count):  # new masks, and nothing remembered
                posterior.with_draws(DRAWS).at(x)

        @torch.no_grad()
        def loop(count: int, net: nn.Module = net, x: torch.Tensor = x) -> None:
            for _ in range(count):
                torch.stack([net(x) for _ in range(DRAWS)])

        yield name, milliseconds(ours) / 1e3, milliseconds(loop) / 1e3


def audit() -> Iterator[tuple[str, float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        env = {"PPL_COMPARE_CACHE": scratch}
        ours, theirs = (in_a_new_process(__file__, job, env=env) for job in ("audit", "run"))
    print(ours, theirs)
    yield "perceptron", ours["seconds"], theirs["seconds"]


def one(job: str) -> dict[str, Any]:
    """From the call to the saved report, in a new process."""
    torch.manual_seed(0)
    net, train, test = Perceptron(38, 50), rows((38,)), rows((38,), 100, 1)
    if job == "large":
        net, x = Perceptron(784, 2_048, 10, 3), np.random.default_rng(0).random((20_000, 784))
        train, test = (pc.Dataset(part, part[:, :10].argmax(axis=1)) for part in np.split(x, 2))
    if job == "medium":
        net, train, test = Perceptron(38, 204, 1, 2), rows((38,), 5_000), rows((38,), 500, 1)
    loss: Any = F.mse_loss
    if job == "classes":
        net, rng = Perceptron(3, 8, CLASSES), np.random.default_rng(0)
        x, centres = rng.normal(size=(1_200, 3)), rng.normal(size=(CLASSES, 3))
        y = np.square(x[:, None] - centres).sum(axis=-1).argmin(axis=1)
        train, test = pc.Dataset(x[:600], y[:600]), pc.Dataset(x[600:], y[600:])
        loss = lambda f, y: F.cross_entropy(f, y[:, 0].long())  # noqa: E731
    optimiser = torch.optim.AdamW(net.parameters(), 0.01)
    for _ in range(300 * (job != "large")):
        optimiser.zero_grad()
        loss(net(torch.tensor(train.x).float()), torch.tensor(train.y).float()).backward()
        optimiser.step()
    began, said = time.monotonic(), []
    warnings.showwarning = lambda *_, **__: said.append(time.monotonic() - began)  # type: ignore[assignment]
    if job == "run":
        model = pc.Model([50], prior={"weight_sd": "learned"})
        result = pc.compare(model, train, test=test)
    else:
        result = pc.audit(net, train, test=test, budget=120 if job == "classes" else 600)
    with tempfile.TemporaryDirectory() as folder:
        result.save(folder)
    return {
        "seconds": time.monotonic() - began,
        "warned_after": next(iter(said), None),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "parameters": sum(each.numel() for each in net.parameters()),
        **{key: result.summary["reference"].get(key) for key in ("grade", "floor", "drift_max")},
        "verdict": result.summary["methods"].get("network", {}).get("verdict"),
    }


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        sys.exit(print(json.dumps(one(sys.argv[2]))))
    for part in sys.argv[1:] or ("gradient", "draws", "audit", "large", "medium", "classes"):
        if part in ("large", "medium", "classes"):
            found = [{"part": part, "network": "perceptron"} | in_a_new_process(__file__, part)]
        else:
            found = [
                {"part": part, "network": name, "seconds": a, "beside": b, "ratio": a / b}
                for name, a, b in globals()[part]()
            ]
        print(record("audit", found, by="part").to_string(index=False))
