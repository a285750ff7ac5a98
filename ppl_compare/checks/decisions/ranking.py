"""How well a score of uncertainty orders rows. Tied rows count as if in a random order."""

import numpy as np
from scipy.stats import kendalltau, rankdata

FALSE_ALARMS = 0.05


def ranks(scores: np.ndarray) -> np.ndarray:
    """From 0, the same for equal scores. The measures take these, so that they need not sort."""
    return np.unique(scores, return_inverse=True)[1]


def risks(rank: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean error of the k most certain rows, for each k (Geifman et al. 2019)."""
    counts = np.bincount(rank)
    means = np.bincount(rank, errors) / counts.clip(1)
    return np.repeat(means, counts).cumsum() / np.arange(1, len(rank) + 1)


def auroc(usual: np.ndarray, novel: np.ndarray) -> float:
    """The chance that a novel row has a higher rank than a usual one."""
    counts = np.bincount(usual, minlength=novel.max() + 1)
    return float((counts.cumsum() - counts / 2)[novel].mean() / len(usual))


def caught(usual: np.ndarray, novel: np.ndarray, false_alarms: float = FALSE_ALARMS) -> float:
    """The share of the novel rows that are flagged, at that rate of false alarms."""
    limit = np.quantile(usual, 1 - false_alarms, method="inverted_cdf")
    tied = (false_alarms - (usual > limit).mean()) / (usual == limit).mean()
    return float((novel > limit).mean() + tied * (novel == limit).mean())


def concordance(rank: np.ndarray, errors: np.ndarray) -> float | None:
    """The chance that the worse of two rows is the less certain: for 0 or 1, the AUROC."""
    pairs = [len(rank) ** 2 - np.square(np.bincount(each)).sum() for each in (rank, ranks(errors))]
    if not all(pairs):
        return 0.5 if pairs[1] else None
    # From Kendall's tau-b to Somers' D.
    return float(1 + kendalltau(rank, errors).statistic * np.sqrt(pairs[0] / pairs[1])) / 2


def correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    """Spearman's; None if either is constant."""
    return float(np.corrcoef(rankdata([a, b], axis=1))[0, 1]) if np.ptp(a) and np.ptp(b) else None


def top_overlap(a: np.ndarray, b: np.ndarray, share: float) -> float:
    """How much of the top `share` by one score is among that by the other."""
    count = max(round(share * len(a)), 1)

    def chances(scores: np.ndarray) -> np.ndarray:
        first, last = (rankdata(-scores, method) for method in ("min", "max"))
        return ((count - first + 1) / (last - first + 1)).clip(0, 1)

    return float(chances(a) @ chances(b) / count)
