"""What HMC does when a chain's start still shows."""

import numpy as np
import pytest

import ppl_compare as pc
from ppl_compare.methods import hmc
from ppl_compare.methods.sampling import cost


@pytest.mark.parametrize("is_mode", [False, True])
def test_a_way_in_is_dropped_and_a_mode_that_was_left_bars_the_certificate(
    is_mode, line, monkeypatch
):
    monkeypatch.setattr(hmc, "is_settled", lambda *_: True)
    monkeypatch.setattr(cost, "STARTS", 2)
    model = pc.Model([])
    first = pc.fit(model, line, "hmc")
    first.draws["b0"][0, :50, 0] += 5 if is_mode else np.linspace(9, 3, 50)
    again = pc.fit(model, line, "hmc", resume=first)
    dropped = again.record.settings["warm_up"] - first.record.settings["warm_up"]
    assert again.grade == ("provisional" if is_mode else "certified")
    assert is_mode or dropped == 100
    assert ("seldom cross between modes" in again.record.status) == is_mode
