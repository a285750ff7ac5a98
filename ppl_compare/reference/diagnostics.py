"""R-hat and ESS, in the rank-normalised forms of Vehtari et al. (2021), and a check of the start.

ArviZ takes one quantity at a time, which for a reference would cost a fifth of the sampling. So
`screened` takes hundreds at once, breaking ties where ArviZ averages them, to find the few that
ArviZ must diagnose. The calls to ArviZ are alike in 0.23 and in 1.x.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import ndtri

from ppl_compare.parallel import thread_map
from ppl_compare.posterior.export import load_arviz

AT_ONCE = 32  # quantities
SPANS = (1, 9)  # draws; the median of several shows a smaller offset than one draw can
FARTHER = 2  # times as far from the centre as any span of the chains' later halves
MODE_TRANSITIONS = 50  # a shorter stay is part of the way in
LEVEL = 0.1  # a stay at a mode closes less than this share of its distance from the centre


def rank_rhat(draws: np.ndarray) -> np.ndarray:
    """For each quantity of (chain, draw, quantity)."""
    return _diagnose("rhat", draws, method="rank")


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    return _diagnose("ess", draws, method="bulk")


def tail_ess(draws: np.ndarray) -> np.ndarray:
    # The two versions default to different quantiles.
    return _diagnose("ess", draws, method="tail", prob=(0.05, 0.95))


def _diagnose(function: str, draws: np.ndarray, **options: Any) -> np.ndarray:
    dims = ("chain", "draw", "quantity")
    coords = {dim: np.arange(size) for dim, size in zip(dims, draws.shape, strict=True)}
    dataset = xr.Dataset({"value": (dims, draws.astype(float))}, coords)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.array(getattr(load_arviz(), function)(dataset, **options)["value"], dtype=float)


def screened(values: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS (3, quantity), of values (chain, draw, quantity)."""
    parts = [values[..., first : first + AT_ONCE] for first in range(0, values.shape[2], AT_ONCE)]
    return np.hstack(thread_map(_screen, parts))


def _screen(values: np.ndarray) -> np.ndarray:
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


class Start(NamedTuple):
    draws: int = 0  # how many of a chain's first draws are far out
    is_mode: bool = False  # whether it stayed there, rather than drifting in


def start_of(values: np.ndarray, thinning: int = 1) -> Start:
    """Whether a chain's first draws lie where no chain goes later, which ranks would hide.

    Each draw of (chain, draw, quantity) stands for `thinning` transitions.
    """
    half = values.shape[1] // 2
    low, centre, high = np.quantile(values[:, half:], [0.25, 0.5, 0.75], axis=(0, 1))
    # One series for all the quantities, so that false alarms do not grow with their number.
    far = (np.abs(values - centre) / np.where(high > low, high - low, np.inf)).max(axis=2)
    shows = np.zeros(len(far), bool)
    for span in (each for each in SPANS if each <= half):
        spans = np.lib.stride_tricks.sliding_window_view(far[:, half:], span, axis=1)
        shows |= np.median(far[:, :span], axis=1) > FARTHER * np.median(spans, axis=2).max()
    usual = np.quantile(far[:, half:], 0.95)
    stays = [chain[: max(1, int((chain <= usual).argmax()))] for chain in far[shows]]
    return Start(
        max(map(len, stays), default=0),
        any(len(stay) * thinning >= MODE_TRANSITIONS and _is_level(stay) for stay in stays),
    )


def _is_level(far: np.ndarray) -> bool:
    first, second = np.median(far[: len(far) // 2 + 1]), np.median(far[len(far) // 2 :])
    return bool(second > (1 - LEVEL) * first)
