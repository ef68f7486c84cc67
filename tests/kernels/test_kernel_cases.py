import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.readers.msopprof.validation import validate
from tests.support.ge import write_golden
from tests.support.kernel_case import tensor_entry, write_bin, write_case, write_output

GOLDEN = np.random.default_rng(0).uniform(1, 2, (8, 256)).astype("float16")


@pytest.mark.parametrize(
    ("file", "launch", "sizes", "output"),
    [
        (
            "add_test",
            ["Test_AddCustom_001", "ca", 8],
            {"x": 32768, "y": 32768, "z": 32768, "workspace": 4096, "tiling": 8},
            "msopt_test_result/Test_AddCustom_001/z.bin",
        ),
        (
            "test_normal",
            ["Test_Sin_001", "ca", 32],
            {"x": 8000, "z": 8000, "workspace": 4096, "tiling": 20, "fftsAddr": 65536},
            "Test_Sin_001/z.bin",
        ),
        (
            "test_matmul_leakyrelu_custom",
            ["Test_Matmul_LeakyRelu_001", "pv", 1],
            {"x": 524288, "y": 327680, "z": 2621440, "bias": 2560, "tiling": 128, "workspace": 402653184},
            "data/Test_Matmul_LeakyRelu_001/z.bin",
        ),
    ],
)
def test_upstreams_cases_open_without_their_files(samples, file, launch, sizes, output):
    table = ma.read_kernel_cases(samples / "kernel-cases" / f"{file}.json")
    assert table[["case_name", "mode", "blockdim"]].drop_duplicates().values.tolist() == [launch]
    assert {row.name or row.param_type: row.size_bytes for row in table.itertuples()} == sizes
    assert table.query("name == 'z'")["path"].item().endswith(output)
    assert table["tiling_key"].fillna(0).max() == (64 if file == "test_normal" else 0)
    files = table.dropna(subset="path")
    assert not files["exists"].any()
    assert not table["kernel_exists"].any()
    assert files["reason"].str.contains("is missing").all()


@pytest.mark.parametrize(
    ("file", "named"), [("dtype", "flqoat32"), ("nodesc", "no param_desc"), ("shape", "68719476736 bytes.*30 GiB")]
)
def test_upstreams_invalid_cases(samples, file, named):
    with pytest.raises(ValueError, match=f"test_{file}.json.*{named}"):
        ma.read_kernel_cases(samples / "kernel-cases" / f"test_{file}.json")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mode": "board"}, '"board"'),
        ({"magic": "ELF"}, '"ELF"'),
        ({"kernel_path": ...}, "no kernel_path"),
        ({"kernel_path": "a\nb.o"}, r'"a\nb.o"'),
        ({"kernel_name": 7}, "kernel_name of the file is 7"),
        ({"kernel_name": "add-custom"}, "add-custom"),
        ({"kernel_name": "add\n"}, r"add\n"),
        ({"blockdim": 0}, "blockdim is 0"),
        ({"device_id": -1}, "device_id is -1"),
        ({"test_cases": []}, "test_cases is empty"),
        ({"cases": ["ok", "../up"]}, "../up"),
        ({"entries": []}, "no entry"),
        ({"entries": [7]}, "no param_type"),
        ({"entries": [tensor_entry("output", "z", "float")]}, '"float"'),
        ({"entries": [tensor_entry("output", "z", "Float16")]}, '"Float16"'),
        ({"entries": [tensor_entry("output", "z", shape=[4, 0])]}, "[4, 0]"),
        ({"entries": [tensor_entry("output", "z", shape=[-2, -2])]}, "[-2, -2]"),
        ({"entries": [tensor_entry("output", "z", "int8", [(30 << 30) + 1])]}, "32212254721"),
        ({"entries": [tensor_entry("input", "x", data_path=None)]}, "data_path of input x of case Add_001 is null"),
        ({"entries": [{"param_type": "workspace", "user_workspace_size": 0}]}, "user_workspace_size"),
        ({"entries": [{"param_type": "fftsAddr", "data_size": True}]}, "is true"),
        ({"entries": [{"param_type": "tiling", "tiling_data_size": 8}]}, "no tiling_data_path"),
    ],
)
def test_refusal_names_the_value(tmp_path, change, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        ma.read_kernel_cases(write_case(tmp_path, **change))


@pytest.mark.parametrize(
    ("change", "said", "column", "value"),
    [
        ({"blockdim": "8"}, 'blockdim is "8".*uses 1', "blockdim", 1),
        ({"blockdim": 8.0}, "blockdim is 8.0", "blockdim", 1),
        ({"blockdim": ..., "block_dim": 8}, "spelt blockdim", "blockdim", 1),
        ({"tiling_key": -1}, "tiling_key is -1.*ignores", "tiling_key", pd.NA),
        ({"entries": [{"param_type": "Input"}, tensor_entry("output", "z")]}, '"Input".*drops', "slot", 0),
        ({"entries": [tensor_entry("output", "z")] * 2}, "2 outputs share", "name", "z"),
    ],
)
def test_what_the_launcher_passes_over_warns(tmp_path, change, said, column, value):
    with pytest.warns(UserWarning, match=said):
        table = ma.read_kernel_cases(write_case(tmp_path, **change))
    assert str(table[column][0]) == str(value)


def test_edges_that_are_valid(tmp_path):
    entries = [
        {"param_type": "input", "name": "bias", "data_path": "null"},
        tensor_entry("output", "scalar", "float64", [], data_path="ignored.bin"),
        tensor_entry("output", "largest", "int8", [30 << 30]),
    ]
    table = ma.read_kernel_cases(str(write_case(tmp_path, entries, tiling_key=(1 << 64) - 1, other="key")))
    assert table["size_bytes"].tolist() == [pd.NA, 8, 30 << 30]
    assert table["path"][1].endswith("Add_001/scalar.bin")
    assert table["tiling_key"][0] == (1 << 64) - 1
    table.to_parquet(tmp_path / "table.parquet")


def test_file_above_the_launchers_limit(tmp_path):
    with pytest.raises(ValueError, match="10 MiB"):
        ma.read_kernel_cases(write_case(tmp_path, note="x" * (10 << 20)))


def test_files_are_found_beside_the_case_in_the_working_directory_or_under_base(tmp_path, monkeypatch):
    foreign = tensor_entry("input", "y", data_path="/home/someone/project/input/y.bin")
    case = write_case(tmp_path / "config", [tensor_entry("input", "x"), foreign])
    for root in ("work", "base", "config"):
        for name in "xy":
            write_bin(tmp_path / root / "input" / f"{name}.bin", GOLDEN)
        monkeypatch.chdir(tmp_path / "work")
        table = ma.read_kernel_cases(case, base=tmp_path / root if root == "base" else None)
        assert table["path"].tolist() == [str(tmp_path / root / "input" / f"{name}.bin") for name in "xy"]
    np.testing.assert_array_equal(ma.load_tensor(table.iloc[0]), GOLDEN)


def test_input_of_the_wrong_size_is_reported(tmp_path):
    write_bin(tmp_path / "input" / "x.bin", GOLDEN.astype("float32"))
    with pytest.warns(UserWarning, match="8,192 bytes, but the case declares 4,096"):
        assert ma.read_kernel_cases(write_case(tmp_path))["exists"].tolist() == [True, False]


@pytest.mark.parametrize("as_golden", ["bin", "npy", "array", "dict"])
def test_compare_takes_dtype_and_shape_from_the_case(tmp_path, monkeypatch, as_golden):
    monkeypatch.chdir(tmp_path)
    write_case(tmp_path)
    write_output(tmp_path, GOLDEN * 2)
    write_bin(tmp_path / "golden.bin", GOLDEN)
    np.save("golden.npy", GOLDEN.astype("float32"))
    golden = {"bin": "golden.bin", "npy": "golden.npy", "array": GOLDEN, "dict": {"z": GOLDEN}}[as_golden]
    (row,) = ma.compare("case.json", golden).itertuples()
    assert (row.tensor, row.op_type, row.scope, row.blockdim) == ("z:output:0", "add_custom", "Add_001", 8)
    assert (row.dtype, row.shape, row.status, row.verdict) == ("float16", (8, 256), "compared", "suspect")
    assert row.rel_l2_error == pytest.approx(1)


@pytest.mark.parametrize("as_golden", ["folder", "arrays", "paths"])
def test_several_outputs_are_judged_apart(tmp_path, as_golden):
    index = np.arange(8, dtype="int32")
    case = write_case(tmp_path, [tensor_entry("output", "z"), tensor_entry("output", "index", "int32", [8])])
    write_output(tmp_path, GOLDEN * 2)
    write_output(tmp_path, index[::-1], "index")
    arrays = {"z": GOLDEN, "index": index}
    paths = {name: write_bin(tmp_path / "golden" / f"{name}.bin", array) for name, array in arrays.items()}
    table = ma.compare(case, {"folder": tmp_path / "golden", "arrays": arrays, "paths": paths}[as_golden])
    assert table[["op", "verdict"]].values.tolist() == [["z", "suspect"], ["index", "suspect"]]
    assert table["max_abs_error"][1] == 7


def test_several_cases_are_scopes_and_a_missing_output_costs_its_row(tmp_path):
    write_case(tmp_path / "run", cases=["A", "B", "C"])
    for name, factor in (("A", 1), ("B", 2)):
        write_output(tmp_path / "run", GOLDEN * factor, case=name)
        write_bin(tmp_path / "golden" / name / "z.bin", GOLDEN * factor)
    write_bin(tmp_path / "golden" / "C" / "z.bin", GOLDEN)
    table = ma.compare(tmp_path / "run", tmp_path / "golden")
    assert table[["scope", "status"]].values.tolist() == [["A", "compared"], ["B", "compared"], ["C", "error"]]
    assert table["max_abs_error"][:2].tolist() == [0, 0]
    assert "C/z.bin is missing" in table["reason"][2]


def test_another_runs_output_is_never_borrowed_from_the_working_directory(tmp_path, monkeypatch):
    write_output(tmp_path / "good", GOLDEN)
    write_output(tmp_path / "bad", GOLDEN * 2)
    monkeypatch.chdir(tmp_path / "good")
    assert ma.compare(write_case(tmp_path / "bad"), write_case(tmp_path / "good"))["rel_l2_error"].item() == 1


@pytest.mark.parametrize(("output", "golden"), [(GOLDEN[:7], GOLDEN), (GOLDEN, GOLDEN.astype("float32"))])
def test_a_file_of_another_size_is_an_error_row(tmp_path, output, golden):
    write_output(tmp_path, output)
    (row,) = ma.compare(write_case(tmp_path), write_bin(tmp_path / "golden.bin", golden)).itertuples()
    assert row.status == "error"
    assert "4,096" in row.reason


def test_an_output_is_never_its_own_golden(tmp_path):
    write_output(tmp_path, GOLDEN * 2)
    write_bin(tmp_path / "golden" / "z.bin", GOLDEN)
    assert ma.compare(write_case(tmp_path), tmp_path)["status"].tolist() == ["error"]


def test_in_another_tools_dump_a_case_is_litter_and_a_bin_file_a_stray(tmp_path):
    write_golden(tmp_path / "step1", "conv", GOLDEN)
    write_case(tmp_path, mode="invalid")
    write_bin(tmp_path / "weights.bin", GOLDEN)
    (tmp_path / "rundata.json").write_text('{"note": "mine"}')
    table = ma.read_dump(tmp_path)
    assert (table["op"].tolist(), table["stray"].notna().tolist()) == (["conv", "weights"], [False, True])


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=3
)


@given(st.data())
def test_any_value_anywhere_is_accepted_or_refused_cleanly(tmp_path_factory, data):
    document = json.loads(write_case(tmp_path_factory.getbasetemp() / "any").read_text())
    case = document["test_cases"][0]
    owner = data.draw(st.sampled_from([document, case, *case["param_desc"]]))
    owner[data.draw(st.sampled_from(sorted(owner)))] = data.draw(_JSON)
    try:
        assert validate(document, "case.json").parameters
    except ma.DumpError as error:
        assert "case.json" in str(error)


@pytest.mark.parametrize("name", ["z", "golden"])
def test_a_golden_folder_may_hold_the_inputs_too(tmp_path, name):
    case = write_case(tmp_path, [tensor_entry("input", "x", data_path="./input_x.bin"), tensor_entry("output", "z")])
    write_output(tmp_path, GOLDEN)
    for stem in (name, "x", "input_x", "other"):
        write_bin(tmp_path / f"data/{stem}.bin", GOLDEN if stem == name else -GOLDEN)
    table = ma.compare(case, tmp_path / "data")
    assert dict(zip(table.op, table.verdict, strict=True)) == {"z": "ok", "other": "unknown"}


def test_golden_bin_is_not_guessed_among_several_outputs(tmp_path):
    case = write_case(tmp_path, [tensor_entry("output", "y"), tensor_entry("output", "z")])
    write_bin(tmp_path / "data/golden.bin", GOLDEN)
    with pytest.raises(ValueError, match="No tensor of the actual dump has a golden"):
        ma.compare(case, tmp_path / "data")
