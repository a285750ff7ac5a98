"""What an audit offers in place of the network: it rescaled, and its last layer's posterior."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.adapters.external import keyed
from ppl_compare.checks.finding import Split
from ppl_compare.errors import InputError
from ppl_compare.methods import head
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import HEAD, SCALED, Record
from ppl_compare.posterior.remedy import Remedy
from ppl_compare.posterior.rescaling import cross_fitted
from ppl_compare.store.cache import Cache
from ppl_compare.store.keys import digest

MOST_VALUES = 50_000_000  # of the features of the training rows
NO_LAYER = "It ends in no dense layer that is applied once to each row, pixel or token."


def scaled(network: Posterior, plain: Posterior | None, split: Split) -> Posterior | None:
    """None if there is nothing to scale, or too few test rows to scale it on."""
    base = plain if plain and plain.encoding.labels else network
    record = Record(SCALED, split.seed, True, f"{base.method}, rescaled on the test rows.", {})
    record = replace(record, finite=base.record.finite, settings=base.record.settings)
    found = cross_fitted(Remedy.of(base, record), split.train, split.test)
    return found and keyed(found)


def last_layer(
    plain: Posterior, training: Callable[[], head.Rows | None], split: Split, cache: Cache
) -> Posterior:
    """Its features saw the training rows, so its noise and spread are set on the test rows."""
    if (rows := training()) is None:
        raise InputError(NO_LAYER)
    key = digest(HEAD, head.REVISION, plain.record.key, rows.y, len(split.test or ()), split.seed)
    if stored := cache.earlier(HEAD, key):
        weights, record = stored.draws[HEAD], stored.record
        noise: Any = {NOISE: stored.draws[NOISE][0, 0]} if NOISE in stored.draws else {}
    else:
        weights, noise, record = head.fit(rows, plain, split.seed)
    found = Remedy.of(plain, replace(record, key=key), weights).with_parameters(noise)
    return cross_fitted(found, split.train, split.test) or found


def rows_of(plain: Posterior) -> head.Rows | None:
    """From a posterior that is known at all its training rows."""
    assert plain.train is not None
    if (first := plain.features(plain.train.x[:2])) is None:
        return None
    rows = plain.train.spaced(MOST_VALUES // first.shape[1])
    features = np.asarray(plain.features(rows.x))
    return head.Rows(features, plain.at(rows.x)[0, 0], plain.encoding.encode_y(rows.y))
