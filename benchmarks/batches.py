"""An audit on batches, beside its owner's MC-dropout loop with as many draws; and its memory.

    python benchmarks/batches.py [text] [resnet] [memory]

`text` downloads a pretrained model. Rows go to benchmarks/results/batches.csv. Run nothing else
meanwhile.
"""

import itertools
import json
import resource
import sys
import time
import warnings
from typing import Any

import torch
from common import in_a_new_process, record
from torch import nn
from torch.utils.data import DataLoader, Dataset

import ppl_compare as pc

DRAWS = 50
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WORDS = "dull slow weak long odd awful", "fine lovely decent okay moving great"  # by label


class Images(Dataset):
    """Noise whose brightness is its class, made as it is asked for."""

    def __init__(self, count: int, side: int) -> None:
        self.count, self.side = count, side

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.randn(3, self.side, self.side) + index % 10, index % 10


class ResNet18(nn.Module):
    def __init__(self) -> None:
        from transformers import ResNetConfig, ResNetModel

        super().__init__()
        layout = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
        self.body = ResNetModel(layout)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(512, 10))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(x).pooler_output.flatten(1))


def text() -> tuple[Any, list, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenise, batches = AutoTokenizer.from_pretrained(SENTIMENT), []
    for thing in ("film", "plot", "cast", "music"):
        rows = [
            (f"the {thing} was {word} in the {part} half, I thought", label)
            for label, words in enumerate(WORDS)
            for word, part in itertools.product(words.split(), ("first", "second"))
        ]
        inputs = tokenise([each for each, _ in rows], return_tensors="pt", padding=True)
        batches.append(({**inputs}, torch.tensor([label for _, label in rows])))
    net = AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    return net, batches, lambda inputs: net.train()(**inputs).logits


def resnet() -> tuple[Any, list, Any]:
    net = ResNet18().eval()
    net.head.train()
    return net, [*DataLoader(Images(80, 224), 8)], net


def one(job: str) -> dict[str, Any]:
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    if job == "memory":
        layers = nn.Conv2d(3, 8, 8, 8), nn.Flatten(), nn.Dropout(0.1), nn.Linear(512, 10)
        net, batches, draw = nn.Sequential(*layers), DataLoader(Images(50_000, 64), 256), None
    else:
        net, batches, draw = globals()[job]()

    def half_the_loop() -> float:
        if draw is None:
            return 0.0
        began = time.monotonic()
        with torch.no_grad():
            for inputs, _ in batches:
                torch.stack([draw(inputs).softmax(-1) for _ in range(DRAWS // 2)]).mean(0)
        return time.monotonic() - began

    before = half_the_loop()  # and the other half after, for the machine's speed drifts
    audit, began = pc.audit, time.monotonic()
    stated = None if job == "text" else lambda out: out  # the others are not trained
    result = audit(net, test=batches, draws=DRAWS, output=stated)
    found = {"rows": len(result.test or ()), "seconds": time.monotonic() - began}
    found["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if draw:
        found["ratio"] = found["seconds"] / (before + half_the_loop())
    return found


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        sys.exit(print(json.dumps(one(sys.argv[2]))))
    for part in sys.argv[1:] or ("text", "resnet", "memory"):
        found = {"part": part} | in_a_new_process(__file__, part)
        print(record("batches", [found], by="part"), flush=True)
