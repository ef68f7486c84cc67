"""A row never shows values other than those that it was measured on."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.measuring import fingerprints
from msacc_nb.widgets.contents import Contents
from msacc_nb.widgets.sheet import ShownTable
from tests.support.ge import Dumped, write_dump
from tests.support.runs import normal
from tests.support.tiling import nc1hwc0

CHANGES = {
    "last digit": lambda x: np.concatenate([x[:-1], np.nextafter(x[-1:], np.float32(9))]),
    "two signs": lambda x: np.concatenate([-x[:2], x[2:]]),
    "same values in another order": lambda x: x[::-1].copy(),
}
READERS = {
    "load_pair": lambda table, _: ma.load_pair(table.iloc[0]),
    "window": lambda table, _: ma.load_pair(table.iloc[0], window=np.s_[4:6]),
    "worst_elements": lambda table, _: ma.worst_elements(table),
    "error_by_core": lambda table, _: ma.error_by_core(table, 2),
    "top_k": lambda table, _: ma.top_k(table),
    "plot": lambda table, _: ma.plots.histograms(table.iloc[0]),
    "regressions": lambda table, _: ma.load_pair(ma.regressions(table, table)),
    "stored": lambda table, folder: ma.load_pair(ma.read_result(ma.write_result(table, folder / "result.csv"))),
    "reproducer": lambda table, folder: ma.write_reproducer(table, folder / "reproducer"),
}


def compared(folder, size):
    for side, factor in (("actual", 2), ("golden", 1)):
        (folder / side).mkdir()
        np.save(folder / side / "y.npy", (normal(size) * factor).astype("float32"))
    return ma.compare(folder / "actual", folder / "golden")


def rewrite(path, change):
    """As a rerun would, and with the old time put back."""
    before = os.stat(path)
    np.save(path, change(np.load(path)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("size", [100, 300_000])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("side", ["actual", "golden"])
def test_any_change_is_noticed_even_after_a_good_load(tmp_path, size, change, side):
    row = compared(tmp_path, size).iloc[0]
    ma.load_pair(row)
    rewrite(tmp_path / side / "y.npy", CHANGES[change])
    with pytest.raises(ma.DumpError, match=f"{side}/y.npy has changed since it was compared"):
        ma.load_pair(row)


@pytest.mark.parametrize("reader", READERS)
def test_nothing_gives_the_new_values_under_the_old_row(tmp_path, reader):
    table = compared(tmp_path, 100)
    rewrite(tmp_path / "actual/y.npy", CHANGES["two signs"])
    with pytest.raises(ma.DumpError, match="has changed"):
        READERS[reader](table, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {"actual", "golden", "result.csv"}


def test_the_inspector_says_so(tmp_path):
    contents = Contents(ShownTable(compared(tmp_path, 100)))
    assert "problem" not in contents.get("tensor/0/")
    rewrite(tmp_path / "golden/y.npy", CHANGES["two signs"])
    assert "has changed since it was compared" in contents.get("tensor/0/")["problem"]


def test_the_actual_alone_needs_only_its_own_file(tmp_path):
    row = compared(tmp_path, 100).iloc[0]
    shutil.rmtree(tmp_path / "golden")
    assert ma.load_tensor(row).shape == (100,)
    rewrite(tmp_path / "actual/y.npy", CHANGES["two signs"])
    with pytest.raises(ma.DumpError, match="has changed"):
        ma.load_tensor(row)


@pytest.mark.parametrize("size", [100, 300_000])
def test_a_copy_a_move_and_an_identical_rerun_are_fine(tmp_path, size):
    table = compared(tmp_path, size)
    expected = ma.load_pair(table)
    np.save(tmp_path / "actual/y.npy", expected[0])
    np.testing.assert_array_equal(ma.load_pair(table), expected)
    copied, moved = shutil.copytree(tmp_path / "actual", tmp_path / "c"), (tmp_path / "golden").rename(tmp_path / "m")
    np.testing.assert_array_equal(ma.load_pair(ma.relocate(table, copied, moved).round(2)), expected)


def test_a_large_file_that_was_just_compared_is_not_read_whole_for_a_window(tmp_path, monkeypatch):
    table = compared(tmp_path, 300_000)
    monkeypatch.setattr(fingerprints, "_fingerprint", None)
    assert ma.load_pair(table, window=np.s_[:3])[0].shape == (3,)


def by_hand(array):
    """Stored results rely on this formula."""
    words = np.ascontiguousarray(array).ravel().view("<u4").tolist()
    return f"h{sum(((word + at * 0x9E3779B1) % 2**32) ** 2 for at, word in enumerate(words)) % 2**64:016x}"


@given(st.lists(st.integers(0, 9), max_size=3), st.sampled_from(["float32", "float64", "int64", "float16"]))
def test_the_fingerprint_is_that_of_the_values(shape, dtype):
    actual = np.asarray(np.random.default_rng(0).normal(size=shape) * 99).astype(dtype)
    row = ma.compare({"x": actual}, {"x": np.ones(shape, "float32")}).iloc[0]
    assert row["fingerprint"] == by_hand(actual.astype("float32") if dtype == "float16" else actual)
    assert row["golden_fingerprint"] == by_hand(np.ones(shape, "float32"))


@pytest.mark.parametrize("elements", [16, 50, 128, 1000])
def test_it_does_not_depend_on_the_layout_or_the_cut(tmp_path, small_blocks, elements):
    small_blocks(elements)
    values = normal(2, 20, 5, 7).astype("float16")
    write_dump(tmp_path, "x", [Dumped(nc1hwc0(values), "NC1HWC0", values.shape)])
    row = ma.compare(tmp_path, {"x": values.astype("float64")}).iloc[0]
    assert (row["fingerprint"], row["golden_fingerprint"]) == (
        by_hand(values.astype("f4")),
        by_hand(values.astype("f8")),
    )
    ma.load_pair(row)
