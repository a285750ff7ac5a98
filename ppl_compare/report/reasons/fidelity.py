"""Why a method's functions, or its predictions, are faithful or not."""

from dataclasses import dataclass

from ppl_compare.checks.fidelity.verdict import Criterion
from ppl_compare.checks.finding import Finding

NO_REFERENCE = "No reference was fitted; add hmc to the methods for a verdict."
MAY_HAVE_SEEN = (
    "It is not scored, for it may have been trained on the test rows. Give compare other rows as "
    "test; or train it on result.train, and say so with trained_on=result.train."
)
PLACES = {
    "train": "at the training rows",
    "test": "at the test rows",
    "between": "in the gaps between the training rows",
    "beyond": "beyond the training rows",
}
ERRORS = {"narrow": "over-confident", "wide": "too uncertain", "shifted": "off-centre"}
TOGETHER = "its values do not vary together as {hmc}'s do"
DIFFERENCES = "it misjudges the differences between points that share their uncertainty"
WRONG = "it gives the wrong probabilities"
# By a criterion's code: what is wrong if it fails, and what was measured.
FAULTS = {
    "marginal": (
        "it {errs}",
        "its 95% intervals hold {covered:.0%} of {hmc}'s {values}, with {ratio:.2f} times the "
        "spread and a mean {shift:.2f} sds off",
    ),
    "misses_mass": (
        "it misses the posterior's mass",
        "its 95% intervals hold {covered:.0%} of {hmc}'s {values}",
    ),
    "outside_mass": (
        "it lies where the posterior has no mass",
        "{hmc}'s 95% intervals hold {covered:.0%} of its {values}",
    ),
    "band": (TOGETHER, "it departs from {hmc} along the {band} eigenvectors of the covariance"),
    "combination": (TOGETHER, "it departs from {hmc} in one combination of the points"),
    "radius": (TOGETHER, "it departs from {hmc} in how far a whole draw strays from the mean"),
    "contrasts": (DIFFERENCES, "it departs from {hmc} in {count} such differences"),
    "one_contrast": (DIFFERENCES, "it departs from {hmc} in one such difference"),
    "fixed": ("it gives another value", "it departs from {hmc}'s"),
    "mean_variation": (
        WRONG,
        "its probabilities are {gap:.1f} percentage points from {hmc}'s on average",
    ),
    "p95_variation": (
        WRONG,
        "its probabilities are {gap:.1f} percentage points from {hmc}'s at the 95th percentile of "
        "the rows",
    ),
    "rarity": (
        "it misjudges the chance of {outcome}",
        "it gives {outcome} {mean:.2%} on average, and {hmc} gives it {usual:.2%}",
    ),
    "divergence": (
        "it is too sure that some outcomes will not happen",
        "it loses {value:.2f} nats of log-likelihood a row if {hmc} is right",
    ),
}


@dataclass(frozen=True)
class Reason:
    """Call it on a finding."""

    predictions: bool = False  # it is of those, and not of the functions
    bare: bool = False  # of another sampler's draws, at points that have no regions
    brief: bool = False  # without the statistics in brackets, for a headline

    def __call__(self, finding: Finding) -> str:
        if finding.criterion is None:
            return self._unmeasured(finding)
        said = self._measured(finding)
        if finding.verdict == "faithful" and finding.figures.get("point_estimate_passes"):
            said += (
                " A point estimate with no uncertainty at all passes too, so this says nothing "
                "for the method."
            )
        return said

    def _unmeasured(self, finding: Finding) -> str:
        match finding.cause:
            case "no_reference":
                return finding.details["obstacle"] or NO_REFERENCE
            case "is_reference":
                grade = finding.details["grade"]
                grade = "not certified" if grade == "none" else grade
                return f"It is the reference, and it is {grade}."
            case "uncertified":
                return f"The {'' if self.bare else 'HMC '}reference is not certified."
            case "unconverged" if self.bare:
                return f"{finding.details['status']} So the method may not be to blame."
        return {
            "unconverged": "The fit has not converged, so the method may not be to blame.",
            "fixed_reference": "The reference does not vary at any of the probe points.",
            "masks_by_row": "It matches at each point, but its rows have masks of their own, so "
            "how they vary together is not judged; name the head alone in dropout=.",
            "no_test_rows": "There are no test rows to predict.",
            "may_have_seen": MAY_HAVE_SEEN,
        }[finding.cause]

    def _measured(self, finding: Finding) -> str:
        named, details = finding.criterion, finding.details
        place, (fault, figures) = self._place(named), self._fault(named)
        failure, nearest = (
            f"{place[0].upper()}{place[1:]}, {fault}: {figures}.",
            f"{place}, {figures}.",
        )
        errors = named.errors and "floor of {:.2f} and drift of {:.2f}".format(*named.errors)
        match finding.cause:
            case "above_limit":
                beyond = f" That is beyond the provisional reference's {errors}." * bool(errors)
                prior = (
                    f" A prior twice as wide or as narrow would score at most {named.leeway:.2f}."
                )
                return failure + beyond + prior * bool(named.leeway)
            case "prior_unstated":
                return (
                    f"{failure} But the prior was not stated, and one that is twice as wide or as "
                    f"narrow would score up to {named.leeway:.2f}. State the prior, or the weight "
                    "decay, for a verdict."
                )
            case "noise_unsure":
                return (
                    f"{failure} But its noise is fitted to only {details['rows']:,} test rows, and "
                    "the error in that could account for it; give more test rows."
                )
            case "provisional":
                prior = f", with {named.leeway:.2f} for the choice of prior," * bool(named.leeway)
                return (
                    "A provisional reference cannot show that a method is faithful, and its "
                    f"{errors}{prior} leave room for this one: {nearest}"
                )
            case "few_draws":
                return (
                    f"Its {named.estimate.draws:,} draws are too few to tell; about "
                    f"{details['needed']:,} would decide. If they are all that the method has, as "
                    f"an ensemble's are, give finite=True. So far, {nearest}"
                )
            case "few_points":
                return (
                    f"So many outputs leave room for only {details['points']} points in a region, "
                    f"too few to tell. On those alone: {self._measured(details['alone'])}"
                )
            case "near_limit":
                advice = " More test rows would narrow the interval." * details.get(
                    "has_room", False
                )
                return f"Too close to call: {nearest}{advice}"
        return f"Within tolerance. At worst, {nearest}"

    def _place(self, criterion: Criterion) -> str:
        region, function, points = criterion.place
        if criterion.fault == "fixed":
            return "where the model fixes f"
        if self.predictions:
            place = f"in its predictions{f' of {function}' if function else ''} at the test rows"
        else:
            place = "across the regions"
            if region is not None:
                place = (
                    "at the points given"
                    if self.bare
                    else PLACES.get(region, f"in the region {region!r}")
                )
            place = f"for {function} {place}" if function else place
        return place + (", at {} of {} points".format(*points) if points else "")

    def _fault(self, criterion: Criterion) -> tuple[str, str]:
        facts = {**criterion.facts, "value": criterion.estimate.value}
        facts["hmc"] = "the reference" if self.bare else "HMC"
        facts["values"] = "predictions" if self.predictions else "draws"
        if errs := facts.get("errs"):
            states = " and ".join(ERRORS[each] for each in errs if each in ERRORS)
            parts = (
                f"is {states}" * bool(states),
                "has the wrong shape of distribution" * ("shape" in errs),
            )
            facts["errs"] = " and ".join(filter(None, parts))
        if "usual" in facts:
            outcome = f"the {'rarer' if facts['usual'] < 0.5 else 'more common'} outcome"
            facts["outcome"] = f"the class {facts['class']}" if "class" in facts else outcome
        fault, detail = (each.format(**facts) for each in FAULTS[criterion.fault])
        digits = 2 if criterion.limit >= 0.2 else 3
        value, low, high = (f"{number:.{digits}f}" for number in criterion.estimate[:3])
        interval = f"95% interval {low} to {high}, tolerance {criterion.limit:g}"
        return fault, detail + f" ({criterion.measure} {value}, {interval})" * (not self.brief)
