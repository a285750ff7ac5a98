"""What an uncertified reference tells the user to do."""

import pytest

import ppl_compare as pc
from ppl_compare.methods.sampling.sampler import WINDOW

MODEL = pc.Model([3])
LIMITS = [{"draws": 100, "budget": 1e6}, {"draws": 10_000, "budget": 300}]

pytestmark = [
    pytest.mark.filterwarnings("ignore:HMC needs"),
    pytest.mark.usefixtures("a_second_for_each_transition"),
]


@pytest.mark.parametrize(
    ("limit", "advice"), list(zip(LIMITS, ["Raise draws", "A budget of about"], strict=True))
)
def test_moving_chains_are_offered_more_of_what_ran_out(line, limit, advice):
    assert advice in pc.fit(MODEL, line, "hmc", **limit).record.status


@pytest.mark.parametrize("limit", LIMITS)
def test_too_few_chains_are_offered_more_chains(line, limit):
    status = pc.fit(MODEL, line, "hmc", chains=2, **limit).record.status
    assert status.endswith("Run 4 chains or more.")


@pytest.mark.parametrize("weight_sd", ["learned", 1.0])
def test_fixing_the_prior_scales_is_offered_only_where_they_are_learned(line, weight_sd):
    model = pc.Model([3], prior={"weight_sd": weight_sd})
    status = pc.fit(model, line, "hmc", budget=WINDOW).record.status
    assert ("a fixed weight_sd" in status) == (weight_sd == "learned")
