"""A reference, held against weights that other fits found and against wide starts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl_compare.data.probes import Probes
from ppl_compare.methods.sampling import mass, stored
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.search import Mode, Search
from ppl_compare.methods.sampling.state import Kept
from ppl_compare.reference.certificate import MIN_CHAINS
from ppl_compare.reference.chains import MISSED, HMCPosterior
from ppl_compare.reference.monitor import monitored


def challenged(
    reference: HMCPosterior, density: Density, probes: Probes, rivals: Sequence[np.ndarray]
) -> HMCPosterior:
    """With the grade that it still has. Each of the `rivals` is a z, as a `Joint` takes it."""
    record, problem, stats = reference.record, density.problem, reference.groups["sample_stats"]
    if (certificate := reference.certificate) is None or problem.bound.has_one_mode:
        return reference
    search, fits = Search(density, record.seed), reference.log_likelihood
    steps = float(stats["n_steps"].mean()) if "n_steps" in stats else 1  # a pool counts steps
    length = steps * (record.settings["warm_up"] + record.settings["draws"])

    def monitor(draws: Kept) -> np.ndarray:
        return monitored(problem.bound, problem.encoding, draws, draws["log_likelihood"], probes)[0]

    if certificate.certified and rivals:  # then a mode that is only as good counts too
        values = reference.monitored(probes)[0]
        rivals = [*search.from_rivals(rivals, values, monitor, length)]
    widely = not certificate.looked_wider and mass.leaves_structure(problem, reference.draws)
    mode = search.better_mode(rivals, fits, length, widely)
    missed = mode is not None or (certificate.certified and bool(rivals))
    certificate = replace(certificate, looked_wider=True).having_missed(missed, mode and mode.gain)
    if not missed:
        return replace(reference, certificate=certificate)
    checkpoint = {**reference.checkpoint, **({MISSED: stored.of_mode(mode)} if mode else {})}
    found = replace(reference, checkpoint=checkpoint)
    if mode is None:
        advice = ""
    elif mode_to_sample(found):
        advice = " That mode holds the posterior's mass; a larger budget samples it."
    elif mode.outweighs(fits.mean()):
        advice = " That mode holds the posterior's mass, but too few runs reach it to sample it."
    else:
        advice = " Which of the two holds the posterior's mass is not known."
    return found.certified_by(certificate, certificate.status + advice)


def mode_to_sample(reference: HMCPosterior) -> Mode | None:
    """One that it missed, which holds the mass, and in which chains can start apart."""
    if MISSED not in reference.checkpoint:
        return None
    mode = stored.mode_of(reference.checkpoint[MISSED])
    fit = float(reference.log_likelihood.mean())
    return mode if len(mode.z) >= MIN_CHAINS and mode.outweighs(fit) else None
