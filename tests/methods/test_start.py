"""What HMC does when a chain's start still shows."""

import numpy as np
import pytest

import ppl_compare as pc


@pytest.mark.parametrize("is_mode", [False, True])
def test_a_way_in_is_dropped_and_a_mode_that_was_left_ends_the_run(is_mode, line):
    model = pc.Model([])
    first = pc.fit(model, line, "hmc")
    first.draws["b0"][0, :50, 0] += 5 if is_mode else np.linspace(9, 3, 50)
    again = pc.fit(model, line, "hmc", resume=first)
    dropped = again.record.settings["warm_up"] - first.record.settings["warm_up"]
    assert (again.converged, dropped) == ((False, 0) if is_mode else (True, 100))
    assert ("seldom cross between modes" in again.record.status) == is_mode
