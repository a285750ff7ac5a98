"""What an audit assumed: its prior and its noise."""

from ppl_compare.checks.finding import Finding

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
    "training_rows": f"{OURS} the training rows for want of test rows. That is too low if the "
    "network overfits them; to state it, fix the likelihood's noise_sd.",
}
SURVIVAL = {"survives": "survives", "changes": "does not survive", None: "may or may not survive"}
DOUBTS = {"certified": "", "provisional": " (provisionally)", "none": " (HMC is not certified)"}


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
