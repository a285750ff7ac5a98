"""torch's stacked recurrent layers, as one loop for each layer and direction."""

from collections.abc import Sequence
from typing import Any

import torch

from ppl_compare.model.importing.builder import Builder, UnsupportedError, Value

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def recurrent(cell: str, b: Builder, _: Sequence[int], x: Any, *arguments: Any) -> list[Value]:
    """The last layer's outputs, and then each part of the final state."""
    if isinstance(arguments[3], list):
        raise UnsupportedError("a packed sequence")
    first, weights, biased, layers, rate, training, both, batch_first = arguments
    first, directions = first if cell == "lstm" else [first], 1 + both
    if len(weights) != (each := 4 if biased else 2) * layers * directions:
        raise UnsupportedError("an LSTM with a projection")
    x, last = b.permute(x, [1, 0, 2]) if batch_first else x, []
    (time, batch, _), size = x.shape, first[0].shape[-1]

    def backwards(values: Value) -> Value:
        return b.along("take", values, 0, time, index=[*range(time)][::-1])

    for layer in range(layers):
        x, outputs = b.dropout(x, rate) if layer and rate and training else x, []
        for reverse in range(directions):
            at = layer * directions + reverse
            w, u, *biases = weights[at * each : (at + 1) * each]
            b.note(w, "weight", w.shape[1], x)
            b.note(u, "weight", size)
            state = [b.reshape(b.slice(part, 0, at, at + 1), [batch, size]) for part in first]
            biases = biases or [torch.zeros(w.shape[0])] * 2
            inputs = [backwards(x) if reverse else x, w, u, *biases, *state]
            states = b.emit("recurrence", inputs, [time + len(first) - 1, batch, size], cell=cell)
            last.append([b.slice(states, 0, time - 1 + k, time + k) for k in range(len(first))])
            h = b.slice(states, 0, time)
            outputs.append(backwards(h) if reverse else h)
        x = b.concatenate(outputs, 2)
    parts = [b.concatenate(each, 0) for each in zip(*last, strict=True)]
    return [b.permute(x, [1, 0, 2]) if batch_first else x, *parts]
