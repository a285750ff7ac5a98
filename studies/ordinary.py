"""Networks as practitioners train them, on images, tables and text.

Each has training rows, test rows for an audit, fresh rows that no audit sees, and novel inputs.
The text is from NLTK's corpora: `python -m nltk.downloader pros_cons subjectivity`, with NLTK_DATA
naming the folder. `subjectivity` is Pang and Lee's (2004); `pros_cons` is Ganapathibhotla and Liu's
(2008).
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import ppl_compare as pc

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
KNOWN = 7  # the digits below it are trained on, and the others are novel
Rows = tuple[Any, torch.Tensor]  # the inputs are a tensor, or a dict of them


class Case(NamedTuple):
    kind: str
    net: nn.Module
    train: Rows
    test: Rows
    fresh: Rows
    novel: Any
    epochs: int
    rate: float = 1e-3
    draws: int = 100


def mlp(*widths: int, rate: float, norm: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for a, b in pairwise(widths[:-1]):
        layers += [nn.Linear(a, b), *[nn.BatchNorm1d(b)] * norm, nn.ReLU(), nn.Dropout(rate)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def take(x: Any, rows: Any) -> Any:
    return {key: each[rows] for key, each in x.items()} if isinstance(x, dict) else x[rows]


def called(net: Any, x: Any) -> torch.Tensor:
    found = net(**x) if isinstance(x, dict) else net(x)
    return getattr(found, "logits", found)


def parts(x: Any, y: torch.Tensor, *sizes: int) -> Iterator[Rows]:
    for rows in torch.randperm(len(y))[: sum(sizes)].split([*sizes]):
        yield take(x, rows), y[rows]


@cache
def tensors(name: str) -> Rows:
    data = pc.load_data(name)
    return torch.tensor(data.x).float(), torch.tensor(data.y[:, 0].astype(float))


def images(name: str, sizes: tuple[int, ...], epochs: int, build: Callable[[], nn.Module]) -> Case:
    x, y = tensors(name)
    x, net = x / x.max(), build()
    x = x.view(-1, 1, 28, 28) if isinstance(next(net.children()), nn.Conv2d) else x
    (novel, _), *_ = parts(x[y >= KNOWN], y[y >= KNOWN], 500)
    train, test, fresh = parts(x[y < KNOWN], y[y < KNOWN].long(), *sizes)
    return Case("images", net, train, test, fresh, novel, epochs)


def convolutional() -> nn.Module:
    def block(a: int, b: int) -> list[nn.Module]:
        return [nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 8), *block(8, 16), nn.Flatten(), *mlp(256, 64, KNOWN, rate=0.5))


def table(name: str, sizes: tuple[int, ...], epochs: int, outputs: int = 1, **options: Any) -> Case:
    """Novel rows have each column shuffled on its own. Wine is classed as good or not."""
    x, y = tensors(name)
    x = (x - x.mean(0)) / x.std(0)
    y = (y > 5).long() if name == "wine" else ((y - y.mean()) / y.std()).float()
    train, test, fresh = parts(x, y, *sizes)
    novel = torch.stack([column[torch.randperm(len(x))[:500]] for column in x.T], 1)
    return Case(
        "tables", mlp(x.shape[1], 64, 64, 64, outputs, **options), train, test, fresh, novel, epochs
    )


@cache
def corpus(name: str) -> tuple[list[str], torch.Tensor]:
    files = {
        "subjectivity": ("plot.tok.gt9.5000", "quote.tok.gt9.5000"),
        "pros_cons": ("IntegratedCons.txt", "IntegratedPros.txt"),
    }[name]
    folder = Path(os.environ.get("NLTK_DATA", Path.home() / "nltk_data"), "corpora", name)
    labels = {
        re.sub(r"</?(Pros|Cons)>", "", line).strip().lower(): label
        for label, file in enumerate(files)
        for line in (folder / file).read_text(encoding="latin-1").splitlines()
    }
    return [*labels], torch.tensor([*labels.values()])


class BagOfWords(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(words, 32), mlp(32, 64, 2, rate=0.3)
        self.dropout = nn.Dropout(0.3)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        total = (self.words(input_ids) * attention_mask[..., None]).sum(1)
        return self.head(self.dropout(total / attention_mask.sum(1, keepdim=True)))


def text(name: str, other: str, sizes: tuple[int, ...], length: int, pretrained: bool) -> Case:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokeniser = AutoTokenizer.from_pretrained(MINILM)
    cut = {"max_length": length, "truncation": True, "padding": "max_length"}

    def tokens(which: str) -> Rows:
        sentences, y = corpus(which)
        return {**tokeniser(sentences, return_tensors="pt", return_token_type_ids=False, **cut)}, y

    (train, test, fresh), ((novel, _),) = parts(*tokens(name), *sizes), parts(*tokens(other), 200)
    if pretrained:
        net = AutoModelForSequenceClassification.from_pretrained(MINILM)
        return Case("text", net, train, test, fresh, novel, 3, 1e-4, 20)
    return Case("text", BagOfWords(tokeniser.vocab_size), train, test, fresh, novel, 10, 5e-3)


CASES: dict[str, Callable[[], Case]] = {
    "mnist-cnn": partial(images, "mnist", (4_000, 2_000, 4_000), 15, convolutional),
    "mnist-mlp": partial(
        images, "mnist", (4_000, 2_000, 4_000), 15, partial(mlp, 784, 256, 128, KNOWN, rate=0.5)
    ),
    "digits": partial(
        images, "digits", (500, 380, 380), 100, partial(mlp, 64, 64, KNOWN, rate=0.3)
    ),
    "concrete": partial(table, "concrete", (600, 215, 215), 300, rate=0.1),
    "kin8nm": partial(table, "kin8nm", (4_000, 2_000, 2_000), 60, rate=0.2, norm=True),
    "power": partial(table, "power", (4_000, 2_000, 3_000), 40, rate=0.1),
    "protein": partial(table, "protein", (8_000, 2_000, 4_000), 30, 2, rate=0.1),
    "wine": partial(table, "wine", (800, 400, 399), 100, 2, rate=0.2),
    "bag-of-words": partial(text, "subjectivity", "pros_cons", (5_000, 2_000, 2_000), 40, False),
    "minilm": partial(text, "pros_cons", "subjectivity", (800, 500, 600), 12, True),
}


def loss(out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if not y.is_floating_point():
        return F.cross_entropy(out, y)
    if out.shape[1] == 2:  # a mean and a log-variance
        return F.gaussian_nll_loss(out[:, 0], y, out[:, 1].exp())
    return F.mse_loss(out[:, 0], y)


def fit(net: nn.Module, rows: Rows, epochs: int, rate: float = 1e-3) -> None:
    (x, y), optimiser = rows, torch.optim.AdamW(net.train().parameters(), rate, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(y)).tensor_split(int(np.ceil(len(y) / 64))):
            optimiser.zero_grad()
            loss(called(net, take(x, batch)), y[batch]).backward()
            optimiser.step()


def trained(name: str, seed: int, folder: Path, quick: bool = False) -> Case:
    """The seed fixes the split and the training. The weights are kept in the folder."""
    torch.manual_seed(seed)
    case, path = CASES[name](), folder / f"{name}-{seed}{'-quick' * quick}.pt"
    if not path.exists():
        fit(case.net, case.train, 10 if quick else case.epochs, case.rate)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(case.net.state_dict(), path)
    case.net.load_state_dict(torch.load(path))
    case.net.eval()
    return case
