"""Any torch module, as plain layers where it amounts to those and otherwise as a graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.importing import examples, tracing
from ppl_compare.model.importing.agreement import require_agreement
from ppl_compare.model.importing.builder import Builder, Value
from ppl_compare.model.importing.caller import Caller, Output
from ppl_compare.model.importing.imported import Imported
from ppl_compare.model.importing.masking import Masking
from ppl_compare.model.importing.runner import runner_of
from ppl_compare.model.importing.selection import (
    Head,
    Outputs,
    ending_of,
    linked,
    linked_outputs,
    selected,
)
from ppl_compare.model.importing.tracing import UntraceableError
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.chain import Chain, dense_chain

CHECKED_ROWS, SAMPLED_DRAWS, BATCH = 4, 8, 509  # a prime, which no other axis is likely to equal
MOST_PARAMETERS, MOST_VALUES = 20_000_000, 4_096  # the latter of a row, in an output to consider
UNDONE = {"log": ("softmax", "exp"), "logit": ("sigmoid",), "inverse softplus": ("softplus",)}
Links = list[str | None]


class TorchModule:
    """`x` holds some flat rows. `shapes` are those that a row may have, the likeliest first."""

    def __init__(
        self,
        module: Any,
        x: np.ndarray,
        shapes: Sequence[Sequence[int]],
        whole: bool = False,
        output: Output = None,
        dropout: Sequence[str] | None = None,
    ) -> None:
        caller = Caller(module, output, dropout, "cpu")
        self.x, self.runner, self.switches = x, runner_of(caller, x, shapes, whole), caller.switches
        self.name, self.shape = self.runner.name, self.runner.shape
        self.size = sum(each.numel() for each in module.parameters())
        self.trainable = sum(p.numel() for p in module.parameters() if p.requires_grad) or self.size
        self.is_sequential = examples.is_sequential(module) and output is None
        heads = self.runner.heads(np.resize(x, (CHECKED_ROWS, x.shape[1])), masking := Masking())
        self.is_noisy, self.is_random = masking.silenced, bool(masking.shapes)
        if not all(np.isfinite(head).all() for head in heads):
            raise InputError(f"The {self.name}'s outputs are not finite; check it and its inputs.")
        if off := self.switches.left_off:
            notify(
                f"The {self.name} has only some of its dropout on, so that in {listed(off)} stays "
                "off. To use it all, give it after net.train()."
            )

    @cached_property
    def outputs(self) -> Outputs:
        """At `x`."""
        runner = self.runner
        parts = runner.draws(self.x, SAMPLED_DRAWS, 0, BATCH, MOST_VALUES)

        @cache
        def ending(heads: tuple[Head, ...]) -> str | None:
            def other(trial: int) -> np.ndarray:
                rows = np.resize(self.x, (CHECKED_ROWS, self.x.shape[1]))
                return selected(NUMPY, runner.with_other_weights(rows, trial), heads)[0]

            return ending_of(selected(NUMPY, parts, heads)[0], other)

        is_stated = bool(runner.typed or runner.caller.output)
        return Outputs(self.name, parts, runner.selection, runner.typed, is_stated, ending)

    @cached_property
    def couples_rows(self) -> bool:
        """Whether its output for a row depends on the others in its batch."""
        x = np.unique(self.x, axis=0)
        x = np.resize(x[:: max(1, len(x) // 8)], (8, x.shape[1]))
        a, b = (self.runner.heads(rows, Masking())[0][:2] for rows in (x, x[[0] + [1] * 7]))
        return not np.allclose(a, b, 1e-4, 1e-4 * np.abs(a).max(), equal_nan=True)

    @cached_property
    def batch(self) -> int:
        """1 if rows can share its random numbers only by being run one at a time."""
        found = self.runner.draws(self.x[[0] * 5], 4, 0, BATCH).values()
        alike = all(np.allclose(v, v[:, :1], 1e-4, 1e-4 * np.abs(v).max()) for v in found)
        return BATCH if alike or self.couples_rows else 1

    def conventional(self, likelihood: LikelihoodSpec) -> tuple[LikelihoodSpec, Links]:
        """With what its outputs show, for want of labelled rows that could prove a reading."""
        found = self.outputs
        heads, ending = selected(NUMPY, found.parts, found.usual), found.ending(found.usual[:1])
        width = heads[0].shape[-1]
        if likelihood.stated in (None, found.typed.get("kind")):
            likelihood = read_spec({**found.typed} | likelihood.given)
        if not likelihood.stated:
            if ending in ("softmax", "log_softmax", "sigmoid"):
                several = ending == "sigmoid" and width > 1
                likelihood = replace(likelihood, kind="bernoulli" if several else "categorical")
            elif len(heads) > 1:
                likelihood = replace(likelihood, kind="heteroscedastic")
        kind = LIKELIHOODS[likelihood.stated or DEFAULTS["regression"]]
        if "scale" in kind.keys.keys() - likelihood.settings.keys():
            half = Head(found.usual[0].path, tuple(range(width // 2, width)))
            if found.ending(found.usual[1:] or (half,)) in ("positive", "sigmoid", "softmax"):
                raise InputError(
                    f"The {self.name}'s second output is positive; say what it is, with "
                    'likelihood={"kind": "heteroscedastic", "scale": "sd"} or "variance".'
                )
        return likelihood, kind.links(likelihood, None if found.typed else ending, width)

    def imported(self, links: Links, plain: bool = True) -> Imported:
        """Its selected heads, after these links. Unless `plain`, even plain layers are a graph."""
        if self.size > MOST_PARAMETERS:
            raise UntraceableError(
                f"The {self.name} has {self.size:,} parameters, and a graph may have "
                f"{MOST_PARAMETERS:,}."
            )
        if self.couples_rows:
            raise UntraceableError(
                f"The {self.name} cannot be traced: its output for a row depends on the other rows."
            )
        trace = tracing.trace(self.runner, self.x[0])
        b, heads = trace.builder, trace.heads
        if len(links) > len(heads):
            half = heads[0].shape[0] // 2
            heads = [b.slice(heads[0], 0, half), b.slice(heads[0], 0, half, None)]
        parts = [_linked(b, *each) for each in zip(heads, links, strict=False)]
        output = b.concatenate(parts, 0) if any(links) or len(trace.heads) > 1 else trace.heads[0]
        graph, draws = trace.graph(output, self.runner)
        if not graph.size:
            raise UntraceableError(f"The {self.name}'s output depends on none of its parameters.")
        rates = [1 - draw.keep for draw in draws]
        chain = dense_chain(graph, convolves=self.is_sequential)
        is_plain = plain and isinstance(chain, Chain) and graph.nodes[chain.start][0] == "input"
        require_agreement(self.runner, trace, self.x, not is_plain)
        # A rate sets the prior that a weight decay implies, on whose digits stored fits are keyed.
        rates = rates if is_plain and self.is_sequential else [round(rate, 7) for rate in rates]
        if is_plain and isinstance(chain, Chain):
            return Imported.as_layers(graph, chain, trace.weights, rates)
        tokens = [*range(graph.inputs)] if self.runner.whole else graph.find_tokens(self.x[0])
        return Imported.as_graph(graph, tokens, trace.weights, rates)

    def untraced(self) -> dict[str, Any]:
        """The network that stands in for it. Any whole number may be a token's id."""
        embeds = any("Embedding" in type(each).__name__ for each in self.runner.modules())
        tokens = np.flatnonzero(~(self.x % 1).any(axis=0) & (embeds or self.runner.whole))
        network = {"name": self.name, "input_shape": [*self.shape], "tokens": tokens.tolist()}
        return {"kind": "untraced", **network}

    def draws(self, x: np.ndarray, count: int, seed: int, links: Links) -> np.ndarray:
        """From the module itself: the outputs (draw, row, output) that its likelihood takes."""
        parts = self.runner.draws(x, count, seed, self.batch)
        return linked_outputs(selected(NUMPY, parts, self.runner.selection), links)


def read_module(
    module: Any, example: Any, image: Any, likelihood: LikelihoodSpec
) -> tuple[Imported, LikelihoodSpec]:
    """With the likelihood that its outputs show, where that is not stated."""
    is_guess = False
    if example is None:
        example, is_guess = examples.made_up(module, image)
    rows = examples.as_rows(example)[:BATCH]
    x, shapes = rows.cpu().double().numpy(force=True), [rows.shape[1:], *[image] * bool(image)]
    opened = TorchModule(module, x.reshape(len(x), -1), shapes, not rows.is_floating_point())
    likelihood, links = opened.conventional(likelihood)
    imported = opened.imported(links)
    if not is_guess:
        return imported, likelihood
    if "network" in imported.settings:
        raise InputError("The network's graph depends on its images' size; give example=x[:2].")
    return replace(imported, settings={**imported.settings, "image": None}), likelihood


def _linked(b: Builder, value: Value, link: str | None) -> Value:
    """A last operator that the link would undo is taken off, which keeps all the precision."""
    node = b.nodes[value.index]
    node = b.nodes[node.inputs[0]] if node.operator == "reshape" else node
    whole = node.shape[node.settings["axis"]] if "axis" in node.settings else value.shape[0]
    undone = (*UNDONE.get(link or "", ()), *["log_softmax"] * (link == "logits"))
    if node.operator in undone and whole == value.shape[0] and node.settings.get("beta", 1) == 1:
        return b.reshape(b.at(node.inputs[0]), value.shape)
    return linked(b.elementwise, value, link)
