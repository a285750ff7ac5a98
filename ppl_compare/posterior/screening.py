"""R-hat and ESS for hundreds of quantities at once, to find the few that ArviZ must diagnose.

They are the rank-normalised ones of Vehtari et al. (2021). ArviZ takes one quantity at a time,
which for a reference would cost a fifth of the sampling. Ties are broken here, not averaged.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from ppl_compare.parallel import thread_map

AT_ONCE = 32  # quantities


def screened(values: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS (3, quantity), of values (chain, draw, quantity)."""
    parts = [values[..., first : first + AT_ONCE] for first in range(0, values.shape[2], AT_ONCE)]
    return np.hstack(thread_map(_diagnose, parts))


def _diagnose(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    split = np.concatenate([values[:, :half], values[:, -half:]]).transpose(2, 0, 1)
    flat = np.ascontiguousarray(split).reshape(len(split), -1)
    count, order = flat.shape[1], flat.argsort(axis=1)
    scores = ndtri((np.arange(count) + 0.625) / (count + 0.25)).astype(np.float32)

    def normal(order: np.ndarray) -> np.ndarray:
        ranked = np.empty(flat.shape, np.float32)
        np.put_along_axis(ranked, order, scores[None], axis=1)
        return ranked.reshape(split.shape)

    median = np.take_along_axis(flat, order[:, [count // 2]], axis=1)
    bulk, folded = normal(order), normal(np.abs(flat - median).argsort(axis=1))
    tails = (_ess((bulk <= ndtri(level)).astype(np.float32)) for level in (0.05, 0.95))
    with np.errstate(all="ignore"):
        return np.array([np.maximum(_rhat(bulk), _rhat(folded)), _ess(bulk), np.minimum(*tails)])


def _rhat(z: np.ndarray) -> np.ndarray:
    within, between = z.var(axis=2, ddof=1).mean(axis=1), z.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt(1 - 1 / z.shape[2] + (between / within).astype(float))


def _ess(z: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence, of (quantity, chain, draw)."""
    (_, chains, draws), means = z.shape, z.mean(axis=2, keepdims=True)
    spectrum = fft.rfft(z - means, size := fft.next_fast_len(2 * draws, real=True))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, size)[:, : draws // 2 * 2] / draws
    within = covariance[:, :1] * draws / (draws - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1).clip(0)
    return chains * draws / np.maximum(2 * pairs.sum(axis=1) - 1, 1 / np.log10(chains * draws))
