import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import ppl_compare as pc
from ppl_compare import cli
from ppl_compare.api import worker
from ppl_compare.api.grids import cell, runner
from ppl_compare.methods import head
from ppl_compare.methods.sampling import linear
from ppl_compare.parallel import collect_seldom


def pytest_configure(config):
    collect_seldom()
    # The workers, and the programs that tests start, then compile each sampler once between them.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".pytest_cache/jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # they share any GPU


@pytest.fixture(scope="module", autouse=True)
def figures_without_rendering(request):
    """Only the tests of whole reports lay out and paint their figures."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name not in ("cli", "report", "studies"):
            patch.setattr(Figure, "draw", lambda *_: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def brief_heads(request):
    """Every audit samples its last layer, but only the tests of remedies wait for a certificate."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem not in ("test_head", "test_remedies"):
            patch.setattr(linear, "WINDOWS", (4,))
            patch.setattr(head, "MOST_TRANSITIONS", 10)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPL_COMPARE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("PPL_COMPARE_DATA")):
        pytest.skip("set PPL_COMPARE_DATA to test on the public data")
    return Path(folder)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def line():
    """Forty rows on a noisy line, with named columns."""
    import pandas as pd

    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(40, 2)), columns=["dose", "age"])
    return pc.Dataset(
        table, (2 * table["dose"] - table["age"] + rng.normal(size=40)).rename("response")
    )


@pytest.fixture
def wave(rng):
    x = rng.normal(size=(25, 2))
    return pc.Dataset(x, 2 * np.sin(x[:, 0]) + 0.3 * rng.normal(size=25))


@pytest.fixture
def one_torch_thread():
    """Outside a fit torch takes every core, which is very slow beside another test worker."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def seeded_torch():
    """Or a module's first weights would depend on the tests before it."""
    import torch

    torch.manual_seed(0)


@pytest.fixture
def a_second_for_each_transition(monkeypatch):
    """HMC's budget runs out at the same draw on any machine. A pool's draw takes a second too."""
    from ppl_compare.methods import hmc

    def seconds(run):
        return float(run.exact.state.adaptation.iteration + (run.pooled.drawn if run.pooled else 0))

    monkeypatch.setattr(hmc._Run, "seconds", seconds)
    monkeypatch.setattr(hmc.forecast, "least_times", lambda *_: (1.0, 128.0))


@pytest.fixture
def call(capsys, monkeypatch):
    monkeypatch.setattr(cli.run, "configure_jax", lambda: None)
    monkeypatch.setattr(worker, "cores", lambda: 1)  # a second process would load torch anew

    def call(*arguments):
        # Python hides libraries' deprecations from users, but pytest would show them.
        hidden = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with hidden, pytest.raises(SystemExit) as stop:
            cli.main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def here(monkeypatch):
    """Cells run in this process, and are listed."""
    ran = []

    class Here:
        def __init__(self, _):
            self.room = True

        def submit(self, ticket, work):
            ran.append(work)
            self.room, self.done = False, (ticket, cell.run_cell(work))

        def finished(self):
            self.room = True
            return self.done

        def close(self):
            pass

    monkeypatch.setattr(runner, "Processes", Here)
    return ran
