"""Files named after modules, such as features.0.1.npy, which also have the pattern of a golden's name."""

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.graphs import with_status

ARRAYS = {name: np.float32([number, 1]) for number, name in enumerate(["f.0.1", "f.0.2", "f.1.0", "f.10.0"])}
TENSORS = [f"{name}:output:0" for name in ARRAYS]


def saved(folder, arrays):
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.mark.parametrize("sibling", ["f", "head.1"])
def test_the_files_beside_them_tell(tmp_path, sibling):
    assert set(TENSORS) < set(ma.read_dump(saved(tmp_path / "a", {**ARRAYS, sibling: [0.0]}))["tensor"])


def test_the_other_side_tells(tmp_path):
    folder = saved(tmp_path / "a", ARRAYS)
    for table in (ma.compare(folder, ARRAYS), ma.compare(ARRAYS, folder)):
        assert (table["tensor"].tolist(), table["max_abs_error"].tolist()) == (TENSORS, [0] * 4)
    assert ma.pair(folder, folder, op="f.0.2")["tensor"].tolist() == ["f.0.2:output:0"]


@pytest.mark.parametrize("option", ["mapping", "rename"])
def test_the_users_names_tell(tmp_path, option):
    table = ma.compare(saved(tmp_path / "a", ARRAYS), {"z": ARRAYS["f.0.2"]}, **{option: {"f.0.2": "z"}})
    assert with_status(table, "compared") == ["f.0.2:output:0"]


def test_a_file_that_one_side_lacks_shifts_no_pair(tmp_path):
    fewer = {name: array for name, array in ARRAYS.items() if name != "f.0.1"}
    table = ma.compare(saved(tmp_path / "a", fewer), saved(tmp_path / "g", ARRAYS))
    assert (with_status(table, "missing"), table["max_abs_error"].max()) == (["f.0.1:output:0"], 0)


def test_a_golden_with_a_short_time_stays_one(tmp_path):
    folder = saved(tmp_path / "g", {"f.0.1": [1.0], "x": [2.0]})
    assert with_status(ma.pair({"f": [1.0], "x": [2.0]}, folder), "compared") == ["f:output:0", "x:output:0"]
