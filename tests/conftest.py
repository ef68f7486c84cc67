from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside files, which sits beside the checkout."""
    if not (SHARED / "samples").is_dir():
        pytest.skip("needs ../shared")
    return SHARED


@pytest.fixture(scope="session")
def samples(shared):
    return shared / "samples"


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even tiny tensors into many boxes and parts. Call it with the elements in a box."""
    from msacc_nb.core import blocks
    from msacc_nb.measuring import schedule

    def shrink(elements):
        monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", elements)
        monkeypatch.setattr(blocks, "MAX_BLOCK_ELEMENTS", elements)
        monkeypatch.setattr(schedule, "PART_ELEMENTS", 3 * elements)

    return shrink
