"""Any torch module, as plain layers where it amounts to those and otherwise as a graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.importing import examples, outputs, tracing
from ppl_compare.model.importing.agreement import require_agreement
from ppl_compare.model.importing.imported import Imported
from ppl_compare.model.importing.masking import Masking
from ppl_compare.model.importing.runner import runner_of
from ppl_compare.model.importing.tracing import UntraceableError
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.networks.chain import Chain, dense_chain

CHECKED_ROWS, SAMPLED_DRAWS, BATCH = 4, 4, 509  # a prime, which no other axis is likely to equal
MOST_PARAMETERS = 20_000_000


class TorchModule:
    """`x` holds some flat rows. `shapes` are those that a row may have, the likeliest first."""

    def __init__(
        self, module: Any, x: np.ndarray, shapes: Sequence[Sequence[int]], whole: bool = False
    ) -> None:
        self.x, self.runner = x, runner_of(module, x[:CHECKED_ROWS], shapes, whole)
        self.name, self.shape = self.runner.name, self.runner.shape
        self.size = sum(each.numel() for each in module.parameters())
        self.trainable = sum(p.numel() for p in module.parameters() if p.requires_grad) or self.size
        heads = self.runner.heads(x[:CHECKED_ROWS], masking := Masking())
        self.heads, self.width, self.silenced = len(heads), heads[0].shape[1], masking.silenced
        self.masked = bool(masking.drawn)
        if not all(np.isfinite(head).all() for head in heads):
            raise InputError(f"The {self.name}'s outputs are not finite; check it and its inputs.")
        self._endings: dict[int, str | None] = {}
        self.is_sequential = examples.is_sequential(module)

    @cached_property
    def sample(self) -> list[np.ndarray]:
        """Each head's (draw, row, output) at `x`."""
        return self.runner.draws(self.x, SAMPLED_DRAWS, 0, BATCH)

    @cached_property
    def _trace(self) -> tracing.Trace | UntraceableError:
        if self.size > MOST_PARAMETERS:
            return UntraceableError(
                f"The {self.name} has {self.size:,} parameters, and a graph may have "
                f"{MOST_PARAMETERS:,}."
            )
        try:
            return tracing.trace(self.runner, self.x[0])
        except UntraceableError as error:
            return error

    def ending(self, head: int = 0) -> str | None:
        """As from `outputs.ending_of`. Head 1 is the second half of a single head."""

        def part(heads: list[np.ndarray]) -> np.ndarray:
            return heads[0][..., self.width // 2 :] if head == len(heads) else heads[head]

        def other(trial: int) -> np.ndarray:
            return part(self.runner.with_other_weights(self.x[:CHECKED_ROWS], trial))

        if head not in self._endings:
            found = outputs.ending_of(part(self.sample), other)
            self._endings[head] = "positive" if head and found in ("sigmoid", "softmax") else found
        return self._endings[head]

    def completed(self, likelihood: LikelihoodSpec) -> LikelihoodSpec:
        """With the kind and the scale that its outputs show, if they show any."""
        if not likelihood.stated:
            if (ending := self.ending()) in ("softmax", "log_softmax", "sigmoid"):
                several = ending == "sigmoid" and self.width > 1
                likelihood = replace(likelihood, kind="bernoulli" if several else "categorical")
            elif self.heads > 1:
                likelihood = replace(likelihood, kind="heteroscedastic")
        if not _has_scale(likelihood) or "scale" in likelihood.settings:
            return likelihood
        if self.runner.gives_normal:
            return read_spec(likelihood.to_dict() | {"scale": "sd"})
        if self.ending(1) == "positive":
            raise InputError(
                f"The {self.name}'s second output is positive; say what it is, with "
                'likelihood={"kind": "heteroscedastic", "scale": "sd"} or "variance".'
            )
        return likelihood

    def imported(self, likelihood: LikelihoodSpec, plain: bool = True) -> Imported:
        """Under this likelihood. Unless `plain`, even plain layers are kept as a graph."""
        wanted = self._links(likelihood)
        if off := [*self.runner.left_off]:
            notify(
                f"In eval mode the {self.name} has only some of its dropout on, so that in "
                f"{listed(off)} stays off. To use it all, give it after net.train()."
            )
        if isinstance(trace := self._trace, UntraceableError):
            raise trace
        b, heads = trace.builder, trace.heads
        if len(wanted) > len(heads):
            heads = [
                b.slice(heads[0], 0, self.width // 2),
                b.slice(heads[0], 0, self.width // 2, None),
            ]
        parts = [outputs.linked_node(b, *each) for each in zip(heads, wanted, strict=False)]
        output = b.concatenate(parts, 0) if any(wanted) or self.heads > 1 else trace.heads[0]
        graph, draws = trace.graph(output, self.runner)
        if not graph.size:
            raise UntraceableError(f"The {self.name}'s output depends on none of its parameters.")
        rates = [1 - draw.keep for draw in draws]
        chain = dense_chain(graph, convolves=self.is_sequential)
        is_plain = plain and isinstance(chain, Chain) and graph.nodes[chain.start][0] == "input"
        require_agreement(self.runner, trace, self.x[:CHECKED_ROWS], not is_plain)
        # A rate sets the prior that a weight decay implies, on whose digits stored fits are keyed.
        rates = rates if is_plain and self.is_sequential else [round(rate, 7) for rate in rates]
        if is_plain and isinstance(chain, Chain):
            return Imported.as_layers(graph, chain, trace.weights, rates)
        tokens = [*range(graph.inputs)] if self.runner.whole else graph.find_tokens(self.x[0])
        return Imported.as_graph(graph, tokens, trace.weights, rates)

    def untraced(self) -> dict[str, Any]:
        """The keys of a model that stands in for it. Any whole number may be a token's id."""
        embeds = any("Embedding" in type(each).__name__ for each in self.runner.modules())
        tokens = np.flatnonzero(~(self.x % 1).any(axis=0) & (embeds or self.runner.whole))
        network = {"name": self.name, "input_shape": [*self.shape], "tokens": tokens.tolist()}
        return {"network": {"kind": "untraced", **network}, "single_logit": self.width == 1}

    def draws(self, x: np.ndarray, count: int, seed: int, likelihood: LikelihoodSpec) -> np.ndarray:
        """From the module itself: the outputs (draw, row, output) that its likelihood takes."""
        heads, wanted = self.runner.draws(x, count, seed, BATCH), self._links(likelihood)
        heads = np.split(heads[0], 2, axis=-1) if len(wanted) > len(heads) else heads
        return np.dstack([*map(outputs.linked_values, heads, wanted)])

    def _links(self, likelihood: LikelihoodSpec) -> list[str | None]:
        """For the mean or the logits, and for any scale."""
        kind = LIKELIHOODS[likelihood.stated or DEFAULTS["regression"]]
        return kind.links(likelihood, self.ending(), self.width)


def read_module(
    module: Any, example: Any, image: Any, likelihood: LikelihoodSpec
) -> tuple[Imported, LikelihoodSpec]:
    """With the likelihood that its outputs show, where that is not stated."""
    is_guess = False
    if example is None:
        example, is_guess = examples.made_up(module, image)
    rows = examples.as_rows(example)[:BATCH]
    x, shapes = rows.double().numpy(force=True), [rows.shape[1:], *[image] * bool(image)]
    opened = TorchModule(module, x.reshape(len(x), -1), shapes, not rows.is_floating_point())
    imported = opened.imported(likelihood := opened.completed(likelihood))
    if not is_guess:
        return imported, likelihood
    if "network" in imported.settings:
        raise InputError("The network's graph depends on its images' size; give example=x[:2].")
    return replace(imported, settings={**imported.settings, "image": None}), likelihood


def _has_scale(likelihood: LikelihoodSpec) -> bool:
    return likelihood.stated is not None and "scale" in LIKELIHOODS[likelihood.stated].keys
