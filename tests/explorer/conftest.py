import os

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.tables import CHINESE, HOSTILE, LONG


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return ma.example(steps=2, inputs=True, folder=tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="session")
def table(run):
    """Two steps of the example. Tests must not change it."""
    return ma.compare(run.actual, run.golden, graph=run.graph, progress=False)


@pytest.fixture(scope="session")
def awkward():
    """Names and values that trip up a display."""
    golden = {name: np.arange(1.0, 5.0, dtype="f4") for name in (HOSTILE, CHINESE, LONG, "nan", "tiny", "=1+1")}
    actual = golden | {HOSTILE: golden[HOSTILE] * 2, "nan": np.array([1, np.nan, 3, np.inf], "f4")}
    golden["tiny"], actual["tiny"] = np.ones(4), np.ones(4) + 1e-8
    golden["ints"], actual["ints"] = np.array([2**53, 7]), np.array([2**53 + 1, 7])
    golden["misshapen"], actual["misshapen"] = np.ones(4), np.ones(3)
    return ma.compare(actual | {"lonely": np.ones(2)}, golden)


# Not for the whole session: while Playwright runs, its event loop stops other tests from starting theirs.
@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium, find_chromium

    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH, or MSACC_NB_CHROMIUM")
    with chromium() as launched:
        yield launched
