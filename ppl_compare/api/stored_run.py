"""A comparison or an audit that keeps its work in a folder, and goes on from what is there."""

from collections.abc import Callable, Sequence

from ppl_compare.api.comparison import Comparison
from ppl_compare.api.result import Result, store
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import AUDITED
from ppl_compare.store import former
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import RUN, Folder


def run_in(
    folder: Folder,
    run: Callable[[Cache], Result],
    comparison: Comparison,
    identity: str | None,
    network: Posterior | None = None,
    others: Sequence[Folder] = (),
) -> Result:
    """With no `identity` it replaces any run. `others` may hold this one, from an older release."""
    own = comparison.plans, comparison.test, comparison.probes, comparison.tolerance
    with folder.claimed():
        same = [each for each in (folder, *others) if former.holds_run(each.path, *own, network)]
        folder.require_free([*comparison.plans, *AUDITED * bool(network)])
        folder.require_room(RUN, None if folder in same else identity)
        checkpoints = sorted(folder.unfinished.glob("*.nc"))
        cache = Cache(folder.unfinished, [*dict.fromkeys([folder, *same])], checkpoints)
        result = run(cache)
        store(result, folder)
        cache.forget(result.posteriors.values())
    return result
