"""What an audit assumed: how the network was read, its prior and its noise."""

from collections import defaultdict

from ppl_compare.checks.finding import Finding
from ppl_compare.errors import listed
from ppl_compare.model.likelihoods.registry import LIKELIHOODS

LEARNED = "No weight decay implies a prior, so the reference learns a scale for each layer"
PRIORS = {
    "": "",
    "stated": "The prior is as stated.",
    "implied": "A weight decay of {weight_decay:.3g} implies the prior: an sd of {sd:.3g} on each "
    "parameter, and more where inputs are dropped.",
    "learned": f"{LEARNED}.",
    "learned_standardised": f"{LEARNED}, in standardised units.",
    "learned_in_trained_units": f"{LEARNED}, around its trained size.",
}
OURS = "The network gives no noise, so the noise in its intervals is ours: an sd of {sd}, fitted to"
NOISES = {
    "": "",
    "test_rows": f"{OURS} the test rows. Each of them is judged with a noise fitted to others. To "
    "have those intervals, add its square to the variance of your draws.",
    "few_test_rows": f"{OURS} the test rows, which are too few to hold any out from that.",
    "training_rows": f"{OURS} the training rows for want of test rows. That is too low if the "
    "network overfits them; to state it, fix the likelihood's noise_sd.",
}
SETTLED = {
    "stated": "as you stated",
    "type": "as its type says",
    "rows": "which {rows:,} labelled rows bear out",
    "convention": "by convention, for the labelled rows are too few to test that",
}
SURVIVAL = {"survives": "survives", "changes": "does not survive", None: "may or may not survive"}
DOUBTS = {"certified": "", "provisional": " (provisionally)", "none": " (HMC is not certified)"}


def reading(finding: Finding) -> str:
    facts, outputs = finding.figures, finding.figures["outputs"]
    kind, link = LIKELIHOODS[outputs["likelihood"]], outputs["link"]
    meaning = (
        "the logits" if kind.takes_labels else "the mean" if kind.is_signed() else kind.judged_name
    )
    if link in ("log", "logit"):
        meaning = "probabilities" if kind.takes_labels else "the rate or the median"
    meaning += f" and the {outputs['scale']}" if "scale" in outputs else ""
    meaning += f", in the order {listed(outputs['order'], 10)}" if "order" in outputs else ""
    used = " and ".join(outputs["used"])
    whose = "The network's output" + f" ({used})" * (used != "out")
    how = SETTLED[outputs["settled"]].format(**outputs)
    said = [f"{whose} is read as {meaning}, under a {kind.kind} likelihood, {how}."]
    rates = defaultdict(list)
    for site in facts["dropout"]:
        rates["by hand" if site["rate"] is None else f"at {site['rate']:g}"].append(
            f"layer {name}" if (name := site["module"]).isdecimal() else name or "its own forward"
        )
    where = "; ".join(
        f"{rate} in {listed(dict.fromkeys(names), 2)}" for rate, names in rates.items()
    )
    draws = f"{facts['draws']:,} draw{'s' * (facts['draws'] > 1)}"
    said.append(f"Dropout is on {where}, for {draws}." if where else f"It has {draws}.")
    if facts["coupled"]:
        said.append("Rows affect one another within a batch, so its scores depend on the batches.")
    if count := facts["unlabelled"]:
        said.append(f"{count:,} test rows or positions have no label, and are left out.")
    if count := facts.get("positions"):
        said.append(f"About {count} positions of each row are judged, chosen at random.")
    return " ".join(said)


def prior(finding: Finding) -> str:
    return PRIORS[finding.cause].format(**finding.details)


def noise(finding: Finding) -> str:
    sd = ", ".join(f"{each:.3g}" for each in finding.details.get("sd", ()))
    return NOISES[finding.cause].format(sd=sd)


def sensitivity(finding: Finding) -> str:
    details = "; under one ".join(
        f"{finding.details['factor']} times {name}, its functions are {row['verdict']} and its "
        f"predictions {row['predictive_verdict']}{DOUBTS[row['grade']]}"
        for name, row in finding.figures.items()
    )
    survival = SURVIVAL[finding.verdict]
    return f"The verdict on functions {survival} a change of prior. Under one {details}."
