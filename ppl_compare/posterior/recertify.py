"""A stored reference, held to today's certificate and to a run's own tolerance."""

from dataclasses import replace

from ppl_compare.data.probes import Probes
from ppl_compare.posterior.certificate import certify
from ppl_compare.posterior.monitor import monitored
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.provisional import EARLIER


def recertified(reference: Posterior, probes: Probes, tolerance: float) -> Posterior:
    record, stats = reference.record, reference.groups["sample_stats"]
    before = record.certificate
    assert before is not None
    if EARLIER in reference.groups:  # a pool's errors do not depend on the tolerance
        certificate = replace(before, tolerance=tolerance)
        return replace(reference, record=replace(record, certificate=certificate))
    log_likelihood = stats["log_likelihood"].to_numpy()
    certificate = certify(
        *monitored(reference.bound, reference.encoding, reference.draws, log_likelihood, probes),
        divergences=before.divergences,
        warm=record.settings["draws"] > 0,
        thinning=record.settings["thinning"],
        tolerance=tolerance,
    )
    certificate = replace(
        certificate, search_runs=before.search_runs, looked_wider=before.looked_wider
    ).having_missed(before.missed_mode, before.better_mode)
    same = not certificate.certified and certificate.failures == before.failures
    status = record.status if same else certificate.status  # the former holds the sampler's advice
    record = replace(
        record, converged=certificate.certified, status=status, certificate=certificate
    )
    return replace(reference, record=record)
