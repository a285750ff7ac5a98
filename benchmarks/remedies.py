"""An audit's remedies: their speed, their scores beside the peers', and the measures beside theirs.

    python benchmarks/remedies.py [head] [serving] [audit] [scores] [measures]

`scores` and `measures` take the audits of studies/uses.py, and need the packages of peers.txt. Rows
go to benchmarks/results/remedies_PART.csv. Run nothing else beside the first three.
"""

import itertools
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from common import SEEDS, record
from scipy.optimize import minimize_scalar
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ppl_compare as pc

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "studies"))

import ordinary  # noqa: E402

WORK = ROOT / "runs/studies"
Rows = Iterator[dict[str, Any]]


def head(seed: int) -> Rows:
    """On the 512 last features of a network. Trained on MNIST's rows, they separate its classes."""
    x, y = ordinary.tensors("mnist")
    train, test = ordinary.parts(x, y.long(), 10_000, 1_000)
    frozen, whole = ordinary.mlp(784, 512, 10, rate=0.1), ordinary.mlp(784, 512, 512, 10, rate=0.5)
    frozen[0].requires_grad_(False)
    ordinary.fit(frozen, train, 5, 0.01)
    frozen.requires_grad_(True)
    x = torch.randn(101_000, 8)
    many: Any = [
        *ordinary.parts(x, x[:, 0].sin() * x[:, 1] + 0.3 * torch.randn(len(x)), 100_000, 1_000)
    ]
    regressor = ordinary.mlp(8, 512, 1, rate=0.1)
    ordinary.fit(regressor, many[0], 1)
    cases: Any = {"fixed features": (frozen, train, test), "gaussian": (regressor, *many)}
    if not seed:  # it takes the whole of its limit
        ordinary.fit(whole, train, 10)
        cases["trained features"] = whole, train, test
    for name, (net, fitted, held) in cases.items():
        batches = ((x, y) for x, y in DataLoader(TensorDataset(*fitted), 1_000))
        found = pc.audit(net.eval(), batches, test=held, draws=20, budget=1e-6, seed=seed)
        entry = found.summary["methods"]["head"]
        yield {"case": name, "seconds": entry["seconds"], "certified": entry["converged"]}


def serving(seed: int) -> Rows:
    from batches import Images, ResNet18

    net, (train, test) = ResNet18().eval(), ([*DataLoader(Images(n, 32), 50)] for n in (100, 50))
    result = pc.audit(net, iter(train), test=iter(test), output=lambda out: out, seed=seed)
    x, served = (
        torch.randn(4, 3, 224, 224),
        result.posteriors["head"].to_torch(net=net, output=lambda out: out),
    )
    with torch.no_grad():
        # In turns, for the machine's speed drifts.
        turns = [[timeit(partial(m, x), number=1) for m in (net, served)] for _ in range(30)]
    each = np.median(turns, axis=0)
    yield {"case": "ResNet-18", "draws": len(served(x)), "passes": each[1] / each[0]}


def audit(seed: int) -> Rows:
    case, began = ordinary.trained("concrete", seed, WORK / "networks"), time.monotonic()
    result = pc.audit(case.net, case.train, test=case.test, budget=1e-6, seed=seed)
    found = {
        "seconds": time.monotonic() - began,
        "method": result.summary["recommendation"]["method"],
    }
    yield {"case": "concrete", **found}


def log_scores(f: torch.Tensor, y: torch.Tensor, noise: Any = None) -> torch.Tensor:
    """Of each row, from draws (draw, row, output): logits, or a mean and perhaps a log sd."""
    if not y.is_floating_point():
        each = f.log_softmax(-1)[:, range(len(y)), y]
    else:
        sd = f[..., 1].exp() if f.shape[-1] == 2 else noise
        each = torch.distributions.Normal(f[..., 0], sd).log_prob(y)
    return each.logsumexp(0) - np.log(len(f))


def served(posterior: pc.Posterior, case: ordinary.Case) -> torch.Tensor:
    module, (x, y) = posterior.to_torch(case.draws, net=case.net), case.fresh
    module = posterior.to_torch(net=case.net) if posterior.method == "head" else module
    f = module.all_functions(**x) if isinstance(x, dict) else module.all_functions(x)
    return log_scores(f, y, module.noise_sd[..., 0] if hasattr(module, "noise_sd") else None)


def tuned(scores: Any, case: ordinary.Case) -> torch.Tensor:
    """On the fresh rows, at the one positive number that is best on the audit's test rows."""
    held, fresh = scores(case.test), scores(case.fresh)
    best = minimize_scalar(lambda t: -float(held(np.exp(t)).mean()), bounds=(-6, 6))
    return fresh(np.exp(best.x))


def temperature(case: ordinary.Case) -> torch.Tensor:
    """For numbers, a noise, or a factor on the network's own."""

    def scores(rows: ordinary.Rows) -> Any:
        out, y = ordinary.called(case.net, rows[0])[None], rows[1]
        if not y.is_floating_point():
            return lambda t: log_scores(out / t, y)
        return lambda t: log_scores(out[..., :1], y, t * (out[..., 1:].sum(-1) / 2).exp())

    return tuned(scores, case)


def laplace_torch(case: ordinary.Case) -> torch.Tensor:
    """Its last layer, with the full curvature and the prior that maximises its evidence.

    For numbers, the noise is then set on the test rows, as the audit's is.
    """
    from laplace import Laplace

    layer = [each for each in case.net.modules() if isinstance(each, nn.Linear)][-1]

    def features(x: Any) -> torch.Tensor:
        seen: list[torch.Tensor] = []
        with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            ordinary.called(case.net, x)
        return seen[0]

    x, y = features(case.train[0]), case.train[1]
    numbers, own = y.is_floating_point(), nn.Linear(layer.in_features, layer.out_features)
    own.load_state_dict(layer.state_dict())
    if numbers:
        own.weight.data, own.bias.data, own.out_features = own.weight[:1], own.bias[:1], 1
    noise = float((own(x)[:, 0] - y).std()) if numbers else 1.0
    with torch.enable_grad():
        kind = "regression" if numbers else "classification"
        fit = Laplace(
            nn.Sequential(nn.Identity(), own), kind, "last_layer", "full", sigma_noise=noise
        )
        fit.fit(DataLoader(TensorDataset(x, y[:, None] if numbers else y), 500))
        fit.optimize_prior_precision("glm", method="marglik")
    if not numbers:
        return fit(features(case.fresh[0]))[range(len(case.fresh[1])), case.fresh[1]].log()

    def scores(rows: ordinary.Rows) -> Any:
        mean, variance = fit(features(rows[0]))
        own = ordinary.called(case.net, rows[0])[:, 1:].sum(-1).exp()
        return lambda t: log_scores(mean[None], rows[1], (variance[:, 0, 0] + t * own).sqrt())

    return tuned(scores, case)


def audits(seed: int) -> Iterator[tuple[str, ordinary.Case, Any]]:
    for name in ordinary.CASES:
        yield (
            name,
            ordinary.trained(name, seed, WORK / "networks"),
            pc.load(WORK / "uses" / f"{name}-{seed}"),
        )


@torch.no_grad()
def scores(seed: int) -> Rows:
    """The recommended method less each peer, in log-likelihood on rows that no audit saw."""
    for name, case, result in audits(seed):
        best, fits = result.summary["recommendation"]["method"], result.posteriors
        ours = served(fits[best], case)
        peers = {"temperature": temperature(case), "laplace-torch": laplace_torch(case)}
        for peer, theirs in (peers | {"MC dropout": served(fits["network"], case)}).items():
            gain, facts = ours - theirs, {"case": name, "method": best, "peer": peer}
            found = {"gain": gain.mean(), "se": gain.std() / len(gain) ** 0.5, "ours": ours.mean()}
            yield facts | {key: float(value) for key, value in found.items()}


def measures(seed: int) -> Rows:
    """Ours, and torch-uncertainty's and torchmetrics' on the same draws and entropies."""
    from torch_uncertainty.metrics.classification import AURC, FPRx
    from torchmetrics.functional.classification import binary_auroc

    for name, _, result in itertools.islice(audits(seed), 3):
        network, entry = result.posteriors["network"], result.summary["methods"]["network"]
        novel = (
            network.groups["points"]["x"].values[len(result.test) :]
            if "points" in network.groups
            else None
        )
        p = torch.tensor(network.at(result.test.x)[0]).softmax(-1).mean(0)
        y, doubt = torch.tensor(result.test.y[:, 0]).long(), torch.special.entr(p).sum(-1)
        # Its AURC ranks by the largest probability, so that is made to follow the entropy.
        ranked = F.one_hot(p.argmax(1), p.shape[1]) * (1 - doubt[:, None] / 10)
        theirs = {
            "aurc": AURC()(ranked, y),
            "error_auroc": binary_auroc(doubt / 10, p.argmax(1) != y),
        }
        ours = {key: entry[key] for key in theirs}
        if novel is not None:
            other = torch.special.entr(torch.tensor(network.at(novel)[0]).softmax(-1).mean(0)).sum(
                -1
            )
            both, is_novel = (
                torch.cat([doubt, other]) / 10,
                torch.arange(len(y) + len(novel)) >= len(y),
            )
            theirs["novelty_auroc"] = binary_auroc(both, is_novel)
            theirs["novelty_caught"] = 1 - FPRx(0.95, 0)(-both, is_novel.long())
            ours |= {key: entry[key]["novel"]["entropy"] for key in theirs.keys() - ours.keys()}
        for key, value in theirs.items():
            yield {"case": name, "measure": key, "ours": ours[key], "theirs": float(value)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("audit", "serving", "head", "scores", "measures"):
        for seed in SEEDS:
            torch.manual_seed(seed)
            rows = [{"seed": seed, **row} for row in globals()[part](seed)]
            table = record(f"remedies_{part}", rows, by="seed")
        print(table.to_string(), flush=True)
