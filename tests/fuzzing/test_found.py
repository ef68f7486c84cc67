from pathlib import Path

import pytest

from tests.fuzzing.targets import TARGETS, attempt


@pytest.mark.parametrize("name", TARGETS)
def test_bad_input_raises_only_dump_error(tmp_path, name):
    """The valid file reads. Cuts of it, and the inputs that fuzzing once broke it with, raise nothing else."""
    path, read = TARGETS[name](tmp_path)
    valid = path.read_bytes()
    assert attempt(path, read, valid)
    for length in range(0, len(valid), len(valid) // 5):
        attempt(path, read, valid[:length])
    for found in (Path(__file__).parent / "found" / name).glob("*"):
        attempt(path, read, found.read_bytes())
