"""A GPU beside the processor of the same machine, on generated data.

    python benchmarks/gpu.py [steps] [comparison] [reference] [audit]

It needs CUDA builds of torch and JAX. Run nothing else meanwhile.
"""

import json
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from common import in_a_new_process, leapfrog, milliseconds, record
from scale import generated

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.guides import GuideStack
from ppl_compare.methods.training.options import Candidate, TrainingOptions
from ppl_compare.parallel import cores, thread_map

DEVICES, CHAINS = ("cpu", "gpu"), 4
REFERENCE_ROWS, REFERENCE_BUDGET = 100_000, 300


def problems() -> Iterator[tuple[str, Problem]]:
    for rows in (1_000, 10_000, 100_000):
        yield "mlp-50", Problem.pose(pc.Model(), generated(rows, 8))
    yield "512, 512", Problem.pose(pc.Model([512, 512]), generated(10_000, 90))
    rng = np.random.default_rng(0)
    pictures = pc.Dataset(rng.random((256, 1, 28, 28)), rng.integers(10, size=256).astype(str))
    yield "lenet", Problem.pose(pc.Model.load("lenet"), pictures)


def hmc_step(problem: Problem, device: str) -> float:
    """A leapfrog step of all the chains."""
    rehearse = leapfrog(problem, device)
    rehearse(1)
    return milliseconds(lambda count: thread_map(rehearse, [count] * CHAINS))


def training_step(method: str, problem: Problem, device: str) -> float:
    """The gradient of all the restarts on a default batch, as late in a fit."""
    options, network = TrainingOptions().checked(problem), problem.network
    with isolated(network, 0, device):
        stack: DropoutStack | GuideStack
        if method == "dropout":
            choices = [Candidate((0.0, *[0.1] * (len(network.sites) - 1)))] * options.restarts
            stack = DropoutStack(problem, choices)
            values = stack.start()
        else:
            stack = GuideStack(problem)
            values = 0.5 * torch.randn(options.restarts, 2 * len(stack.units))
        batch = torch.arange(options.batch_size)

        def run(count: int) -> None:
            for _ in range(count):
                found = stack.gradient(values, batch)
            found[0, 0].item()

        return milliseconds(run)


def steps() -> Iterator[dict]:
    for model, problem in problems():
        for device in DEVICES:
            for method in ("dropout", "meanfield", "hmc"):
                case = {"model": model, "rows": problem.rows, "device": device, "method": method}
                yield case | {
                    "milliseconds": hmc_step(problem, device)
                    if method == "hmc"
                    else training_step(method, problem, device)
                }


def compared(device: str, rows: int, methods: list[str], budget: float) -> Iterator[dict]:
    data, test = generated(rows, 8), generated(1_000, 8, 1)
    summary = pc.compare(
        pc.Model(), data, test=test, methods=methods, budget=budget, device=device
    ).summary
    for method, entry in summary["methods"].items():
        yield {
            **{"model": "mlp-50", "rows": rows, "device": device, "method": method},
            **{name: entry[name] for name in ("seconds", "converged", "log_likelihood", "verdict")},
            "distance": max(entry["distance"].values()),
            "rhat_max": summary["reference"]["rhat_max"],
        }


def comparison() -> Iterator[dict]:
    for device in DEVICES:
        yield from in_a_new_process(__file__, device)["rows"]


def reference() -> Iterator[dict]:
    return compared("gpu", REFERENCE_ROWS, ["hmc"], REFERENCE_BUDGET)


def sentences(count: int) -> dict[str, torch.Tensor]:
    """The more of the first 50 tokens there are, the likelier is the label 1."""
    is_low = torch.rand(count, 64) < (share := torch.rand(count, 1))
    ids = 1 + torch.randint(50, (count, 64)) + 50 * ~is_low
    return {"input_ids": ids, "labels": torch.bernoulli(share[:, 0]).long()}


def audit() -> Iterator[dict]:
    """A DistilBERT, trained here, beside its own MC-dropout loop with as many draws."""
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    torch.manual_seed(0)
    net = DistilBertForSequenceClassification(DistilBertConfig()).cuda().train()
    optimiser = torch.optim.AdamW(net.parameters(), 5e-5)
    for _ in range(100):
        optimiser.zero_grad()
        net(**{key: values.cuda() for key, values in sentences(64).items()}).loss.backward()
        optimiser.step()
    batches, draws = [sentences(100) for _ in range(10)], 50

    @torch.no_grad()
    def loop() -> float:
        found = []
        for batch in batches:
            ids = batch["input_ids"].cuda()
            chances = torch.stack([net(ids).logits.softmax(-1) for _ in range(draws)]).mean(0)
            found.append(chances.cpu()[range(len(ids)), batch["labels"]].log())
        return torch.cat(found).mean().item()

    def audited() -> float:
        summary = pc.audit(net, test=batches, draws=draws).summary
        return summary["methods"]["network"]["log_likelihood"]

    for method, run in {"loop": loop, "audit": audited}.items():
        began = time.monotonic()
        found = {"log_likelihood": run(), "seconds": time.monotonic() - began}
        yield {"model": "distilbert", "rows": 1_000, "device": "gpu", "method": method, **found}


PARTS = {"steps": steps, "comparison": comparison, "reference": reference, "audit": audit}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        found = compared(sys.argv[2], 10_000, ["hmc", "dropout", "meanfield"], 600)
        print(json.dumps({"rows": list(found)}))
    else:
        machine = {"gpu": torch.cuda.get_device_name(), "cores": cores()}
        for part in sys.argv[1:] or PARTS:
            rows = []
            for row in PARTS[part]():
                print(row, flush=True)
                rows.append({"part": part, **row, **machine})
                record("gpu", rows, by="part")
