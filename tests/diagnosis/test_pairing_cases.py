"""Files and names that mislead: what each must mean for the verdict."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.diagnosis.summary import headline
from tests.support.runs import f32, normal, one, suspects


def save(folder, **arrays):
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        with (folder / name).open("wb") as file:
            np.save(file, array, allow_pickle=True)
    return folder


@pytest.mark.parametrize("golden", [f32(0, 1, 2, 25.5), np.linspace(0, 25.5, 5000, dtype=np.float32)])
def test_quantised_values_need_their_factors(golden):
    codes = np.round(golden / 0.1 - 128).astype(np.int8)
    row = one(codes, golden)
    assert row.verdict != "ok"
    assert "looks quantised, with scale 0.1 and offset -128" in row.evidence
    factors = pd.DataFrame({"tensor": ["y"], "scale": [0.1], "offset": [-128]})
    assert one(codes, golden, quant=factors).verdict == "ok"


@pytest.mark.parametrize("shape", [(1, 2, 2, 2), (2, 12, 12, 12), (3, 40, 40, 40)])
def test_a_permutation_is_named_and_never_applied(shape):
    golden = np.arange(8, dtype=np.float32).reshape(shape) if shape[0] == 1 else normal(*shape)
    row = one(golden.transpose(0, 2, 3, 1), golden)
    assert (row.verdict, row.kind) == ("suspect", "layout")
    assert "(0, 2, 3, 1)" in row.evidence


def test_channels_last_bytes_under_a_channels_first_shape():
    golden = normal(2, 3, 8, 10)
    assert "(0, 2, 3, 1)" in one(golden.transpose(0, 2, 3, 1).reshape(golden.shape), golden).evidence


def test_a_shuffle_is_a_layout_fault():
    golden = normal(30, 40)
    assert one(golden[np.random.default_rng(0).permutation(30)], golden).kind == "layout"
    assert one(normal(30, 40, seed=5), golden).kind == "unknown"


def test_memory_order_and_byte_order_do_not_matter(tmp_path):
    x = normal(3, 4)
    actual = save(tmp_path / "a", **{"c.npy": x, "f.npy": np.asfortranarray(x), "big.npy": x.astype(">f4")})
    table = ma.compare(actual, dict.fromkeys(["c", "f", "big"], x))
    assert table[["max_abs_error", "verdict"]].values.tolist() == [[0, "ok"]] * 3


def test_two_byte_voids_are_bfloat16(tmp_path):
    words = np.array([0x0000, 0x3F80, 0x4000, 0x4040], "<u2").view("V2")
    row = ma.compare(save(tmp_path / "a", **{"x.npy": words}), {"x": f32(0, 1, 2, 3)}).iloc[0]
    assert row.verdict == "ok"
    assert "bfloat16" in row.reason


def test_a_long_name_is_found_through_its_number(tmp_path):
    name = "n" * 300
    golden = save(tmp_path / "g", **{"1234567890.npy": f32(1, 2)})
    (golden / "mapping.csv").write_text(f"1234567890.npy,{name}.0.100.npy\n")
    assert suspects(ma.compare({name: f32(2, 4)}, golden)) == [name]


def test_an_ambiguous_golden_pairs_with_neither(tmp_path):
    golden = save(tmp_path / "g", **{"a_b_c.0.100.npy": f32(1), "z.0.101.npy": f32(1)})
    table = ma.compare({"a/b.c": f32(1), "a.b/c": f32(1), "z": f32(1)}, golden).set_index("op")
    for op in ("a/b.c", "a.b/c"):
        assert table.loc[op, "verdict"] == "unknown"
        assert "ambiguous" in table.loc[op, "reason"]


def test_similar_names_do_not_match_and_numbers_stay_names():
    names = {"524": f32(1), "007": f32(1), "NA": f32(1)}
    table = ma.compare({"conv1": f32(1), **names, "007": f32(2)}, {"conv10": f32(1), **names})
    assert dict(zip(table["op"], table["status"], strict=True)) == {
        "conv1": "unmatched",
        "conv10": "missing",
        **dict.fromkeys(names, "compared"),
    }
    assert suspects(table) == ["007"]


def test_runs_of_an_op_are_in_numeric_time_order(tmp_path):
    runs = {"Add.add1.5.999.output.0.npy": f32(9, 1), "Add.add1.5.1000.output.0.npy": f32(3, 4)}
    golden = save(tmp_path / "g", **{"add1.0.10.npy": f32(1, 2), "add1.0.11.npy": f32(3, 4)})
    table = ma.compare(save(tmp_path / "a", **runs), golden)
    assert table[["tensor", "verdict"]].values.tolist() == [["add1:output:0", "suspect"], ["add1#1:output:0", "ok"]]


def test_unreadable_files_are_never_a_pass(tmp_path):
    arrays = {f"{name}.npy": normal(50) for name in "abcde"}
    actual = save(tmp_path / "a", **arrays | {"d.npy": np.array([{}], object)})
    (actual / "e.npy").write_bytes((actual / "e.npy").read_bytes()[:-20])
    table = ma.compare(actual, save(tmp_path / "g", **arrays))
    assert headline(table) == "3 of 5 compared, no suspects"
    with pytest.raises(AssertionError, match=r"(?s)3 of 5 compared.*d\.npy.*e\.npy"):
        ma.assert_healthy(table)


@pytest.mark.slow
def test_the_last_element_of_a_large_file_is_found_in_bounded_memory(tmp_path):
    for name, last in (("a.npy", 2), ("g.npy", 1)):
        values = np.lib.format.open_memmap(tmp_path / name, "w+", np.float32, (1 << 26,))
        values[:1000], values[-1] = 1, last
        del values
    one(f32(1), f32(2))
    tracemalloc.start()
    try:
        row = ma.compare(tmp_path / "a.npy", tmp_path / "g.npy").iloc[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (row.verdict, row.kind) == ("suspect", "tail")
    assert peak < 100e6
