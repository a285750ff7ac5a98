"""The quantities on which chains are diagnosed.

Hidden units can be permuted without changing the function, so weights never mix across chains.
Outputs, the noise, learned scales and the log-likelihood do.
"""

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import Probes
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import NOISE, Network, Weights
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.seeds import generator


def latent(network: Network, f: np.ndarray) -> np.ndarray:
    """What the data can tell of f: for classes, the logits less their mean."""
    if not network.categorical:
        return f
    # Of two centred logits, the second only mirrors the first.
    return (f - f.mean(axis=-1, keepdims=True))[..., : 1 if network.outputs == 2 else None]


def prior_weights(network: Network, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draws from the prior, as one chain."""
    return network.weights(NUMPY, rng.standard_normal((1, draws, network.size), dtype=np.float32))


def monitored(
    network: Network,
    encoding: Encoding,
    weights: Weights,
    log_likelihood: np.ndarray,
    probes: Probes,
) -> tuple[np.ndarray, list[str]]:
    """Values (chain, draw, quantity) and their names, less those constant by construction."""
    x = encoding.encode_x(np.concatenate(list(probes.values())))
    several = network.outputs > 1
    f = latent(network, Evaluator(network, weights)(x))
    names = [
        f"f{f'[{output}]' if several else ''} at {region} point {index}"
        for region, points in probes.items()
        for index in range(len(points))
        for output in encoding.outputs[: f.shape[-1]]
    ]
    f = f.reshape(*log_likelihood.shape, -1)
    # Constant under the prior too, as f(0) is in a network without biases.
    prior = Evaluator(network, prior_weights(network, 64, generator(0, "constants")))(x)
    varies = np.ptp(latent(network, prior), axis=0).ravel() > 0
    columns, names = [f[..., varies]], [name for name, v in zip(names, varies, strict=True) if v]
    if network.learns_noise:
        columns.append(weights[NOISE])
        names += [f"{NOISE}[{output}]" if several else NOISE for output in encoding.outputs]
    for row in network.parameters.values():
        if row.positive:
            columns.append(weights[row.name][..., None])
            names.append(row.name)
    columns.append(log_likelihood[..., None])
    return np.concatenate(columns, axis=-1), [*names, "the log-likelihood"]
