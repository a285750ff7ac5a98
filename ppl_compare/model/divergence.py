"""The KL divergence from a unit's Bernoulli mixture to its Gaussian prior.

The mixture is q = p N(M, σ²I) + (1 − p) N(0, σ²I) in K dimensions, and the prior is N(0, s²I).
With z the component, q's entropy is a Gaussian's plus H(z) − H(z | w). The components differ along
M alone, so the last term is an integral in one dimension, whatever K is.
"""

import numpy as np

from ppl_compare.model.namespace import Array, Namespace

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(64)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def shared_information(xp: Namespace, separation: Array, keep_logit: Array) -> Array:
    """H(z) − H(z | w), in nats, for components `separation` = ‖M‖ / σ apart."""
    keep, d = xp.sigmoid(keep_logit), separation[..., None]
    log_ratio = 0.5 * d * d + d * xp.asarray(_NODES)  # of the true component's density

    def learnt(logit: Array) -> Array:
        surprise = xp.softplus(-logit[..., None] - log_ratio) @ xp.asarray(_WEIGHTS)
        return xp.softplus(-logit) - surprise

    return keep * learnt(keep_logit) + (1 - keep) * learnt(-keep_logit)


def saving(xp: Namespace, square: Array, sigma: Array, keep_logit: Array) -> Array:
    """KL(N(M, σ²I) ‖ prior) − KL(q ‖ prior). `square` is ‖M‖²; it and σ are in units of s."""
    separation = (square + 1e-30) ** 0.5 / sigma
    return 0.5 * xp.sigmoid(-keep_logit) * square + shared_information(xp, separation, keep_logit)


def large_k_saving(xp: Namespace, square: Array, sigma: Array, keep_logit: Array) -> Array:
    """The same, were the components not to overlap: w then tells z, and H(z | w) is zero."""
    keep, drop = xp.sigmoid(keep_logit), xp.sigmoid(-keep_logit)
    entropy = keep * xp.softplus(-keep_logit) + drop * xp.softplus(keep_logit)
    return 0.5 * drop * square + entropy


SAVINGS = {"exact": saving, "large-k": large_k_saving}
