"""Build the published references: all of them, or those that are named.

HMC samples until the draws that will be stored are certified with a floor under 0.1. The search for
missed modes also starts from 32 optimised networks. Then stock NumPyro NUTS samples the same model,
and a reference is written only if those draws are faithful to it. Fits and chains are kept under
--work, so the same command goes on where it stopped.
"""

import io
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import joblib
import numpy as np
import typer
from numpyro.infer import MCMC, NUTS
from reference_problems import problems

import ppl_compare as pc
from ppl_compare.api.rivals import vectors
from ppl_compare.data.problem import Problem
from ppl_compare.methods.plan import Plan
from ppl_compare.parallel import cores
from ppl_compare.posterior.draws import Points
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.thinning import positions
from ppl_compare.reference import suite
from ppl_compare.reference.certificate import certify
from ppl_compare.reference.graded import GradedDraws, Provenance
from ppl_compare.report.summary import versions
from ppl_compare.store.cache import Cache
from ppl_compare.store.files import write_bytes
from ppl_compare.store.references import STEP, packed, unpacked, write_reference

WORK = Path(__file__).resolve().parents[1] / "runs/references"
FLOOR, KEPT = 0.1, 2_400
TARGETS = (0.07, 0.06, 0.05)  # for the floor of all HMC's draws, of which only some are kept
STARTS, BUDGET = 32, 600
# NUTS takes more chains until its verdict is decided. Its settings are NumPyro's defaults.
NUTS_CHAINS, NUTS_WARM_UP, NUTS_DRAWS = (4, 8, 16), 300, 500


def sampled(name: str, work: Path) -> pc.Reference:
    (model, tests), (train, test) = problems()[name], suite.rows_of(name)
    problem, cache = Problem.pose(model, train), Cache(work / "fits")
    encoding, probes = problem.encoding, suite.probes_of(problem.encoding, train, test)
    points, rivals = Points.of(probes, probes["test"]), []
    if not problem.bound.has_one_mode:
        optimised = cache.fit(Plan.of(problem, "ensemble", 0, {"members": STARTS}))
        rivals = [vectors(optimised.take(draws=i), problem)[0] for i in range(STARTS)]
    for target in TARGETS:
        options = {"probes": probes, "tolerance": target, "budget": BUDGET, "rivals": rivals}
        hmc: Any = cache.fit(Plan.of(problem, "hmc", 0, options))
        if not hmc.converged:  # only certified chains are searched, and the target is just a means
            hmc = cache.fit(Plan.of(problem, "hmc", 0, options | {"tolerance": FLOOR}))
        if not hmc.converged:
            raise pc.InputError(f"{name} is not certified. {hmc.record.status}")
        at = positions(hmc, KEPT)
        values, names = hmc.monitored(probes)
        found = certify(values[:, at], names, tolerance=FLOOR)
        if found.certified:
            break
    else:
        raise pc.InputError(f"{name} is not certified on {KEPT:,} draws. {found.status}")
    searched = {key: getattr(hmc.certificate, key) for key in ("search_runs", "looked_wider")}
    draws = replace(hmc.take(draws=at).function_draws(points), unconverged="")
    f = packed(hmc.likelihood.identified(draws.f), STEP)
    source = Provenance.of(problem.bound, encoding, len(train))
    graded = GradedDraws(
        replace(draws, f=unpacked(f)), replace(found, **searched), found.status, source
    )
    facts = {
        "tests": tests,
        "split": "given",
        "likelihood": problem.likelihood.kind,
        "train_rows": len(train),
        "parameters": problem.bound.size,
        "log_likelihood": hmc.score(test)["log_likelihood"],
        "sampler": {**hmc.record.settings, "seconds": hmc.record.seconds},
        "optimised_starts": len(rivals),
        "versions": versions(),
    }
    own = problem.bound, encoding, train, encoding.align(test), points, 0, TOLERANCE, facts
    return pc.Reference(name, graded, *own, packed=f)


def nuts_chains(reference: pc.Reference, first: int, last: int, work: Path) -> dict[str, Any]:
    problem = Problem.pose(reference.model, reference.train).fingerprint[:16]
    path = work / "nuts" / f"{problem}-{NUTS_WARM_UP}-{NUTS_DRAWS}-{first}-{last}.npz"
    if path.exists():
        return dict(np.load(path))
    joint, began = pc.Joint(reference.model, reference.train), time.monotonic()
    mcmc = MCMC(
        NUTS(joint.numpyro_model),
        num_warmup=NUTS_WARM_UP,
        num_samples=NUTS_DRAWS,
        num_chains=last - first,
        chain_method=lambda chain: partial(jax.lax.map, chain),  # in turn, and compiled once
        progress_bar=False,
    )
    mcmc.run(jax.random.key(first))
    found = mcmc.get_samples(True) | mcmc.get_extra_fields(True)
    chains: Any = {site: np.asarray(values) for site, values in found.items() if site != "f"}
    chains["seconds"] = np.array([time.monotonic() - began])
    np.savez(content := io.BytesIO(), **chains)
    write_bytes(path, content.getvalue())
    return chains


def agreement(reference: pc.Reference, work: Path) -> dict[str, Any]:
    parts = []
    for first, last in zip((0, *NUTS_CHAINS), NUTS_CHAINS, strict=False):
        parts.append(nuts_chains(reference, first, last, work))
        sites = {site: np.concatenate([part[site] for part in parts]) for site in parts[0]}
        entry = reference.judge(sites)
        if "inconclusive" not in (entry["verdict"], entry["predictive_verdict"]):
            break
    ratios = entry["sd_ratio"].values()
    return {
        **{key: entry[key] for key in ("verdict", "predictive_verdict", "reason")},
        "distance": max(entry["distance"].values()),
        "sd_ratio_least": min(ratios),
        "sd_ratio_most": max(ratios),
        "chains": last,
        "divergences": int(sites["diverging"].sum()),
        "seconds": float(sites["seconds"].sum()),
    }


def build(name: str, work: Path, folder: Path) -> str | None:
    """Says why, if it is not written."""
    try:
        reference = sampled(name, work)
    except pc.InputError as error:
        return str(error)
    nuts = agreement(reference, work)
    reason = nuts.pop("reason")
    print(f"{name}: NUTS is at a distance of {nuts['distance']:.3f}.", file=sys.stderr)
    if {nuts["verdict"], nuts["predictive_verdict"]} != {"faithful"}:
        return f"NUTS does not agree with {name}. {reason}"
    reference = replace(reference, provenance={**reference.provenance, "nuts": nuts})
    write_reference(folder / suite.path_of(name).name, reference, rows=False)
    return None


def main(
    names: Annotated[list[str] | None, typer.Argument()] = None,
    work: Annotated[Path, typer.Option(help="Where fits and chains are kept.")] = WORK,
    out: Annotated[Path, typer.Option(help="Where the references are written.")] = suite.FOLDER,
    workers: Annotated[int, typer.Option(help="Local processes.")] = cores(),
) -> None:
    if unknown := {*(names or ())} - {*problems()}:
        sys.exit(f"There is no problem {min(unknown)}; there are {', '.join(problems())}.")
    jobs = (joblib.delayed(build)(name, work, out) for name in names or problems())
    if faults := [*filter(None, joblib.Parallel(workers)(jobs))]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main.__doc__ = __doc__
    typer.run(main)
