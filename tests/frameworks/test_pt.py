import os
import pickle
import subprocess
import sys
import zipfile
from argparse import Namespace
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.containers.pt import read_pt_header, read_pt_members
from msacc_nb.errors import DumpError
from tests.support.msprobe import rebuilding, tensor_pickle, write_archive, write_pt

SIX = np.arange(6, dtype="float32")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def loaded(path):
    return ma.load_tensor(ma.read_dump(path).iloc[0])


@pytest.mark.parametrize(
    "dtype",
    [
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
    ],
)
def test_every_dtype_reads_as_torch_holds_it(torch, tmp_path, dtype):
    tensor = torch.tensor([[0, 1.5, 3], [7, 20, 96]]).to(getattr(torch, dtype))
    torch.save(tensor, tmp_path / "x.pt")
    array = loaded(tmp_path / "x.pt")
    assert array.dtype.name == dtype
    assert array.astype(complex).tolist() == tensor.to(torch.complex128).tolist()


VIEWS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "offset": lambda x: x[1],
    "stepped": lambda x: x[:, 1::2, ::3],
    "expanded": lambda x: x[0, :, :1].expand(2, 4, 7),
    "diagonal": lambda x: x[1].diagonal(),
    "overlapping": lambda x: x.flatten().unfold(0, 4, 2),
    "scalar": lambda x: x[2, 3, 4],
    "empty": lambda x: x[:, 4:],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_read_and_compare(torch, tmp_path, view):
    tensor = VIEWS[view](torch.arange(60.0).reshape(3, 4, 5))
    torch.save(tensor, tmp_path / "x.pt")
    np.testing.assert_array_equal(loaded(tmp_path / "x.pt"), tensor.numpy(), strict=True)
    assert ma.compare(tmp_path / "x.pt", {"x": tensor.numpy().copy()}).max_abs_error.tolist() == [0]


@pytest.mark.parametrize("protocol", [2, 4])
def test_state_dicts_parameters_and_lists(torch, tmp_path, protocol):
    layer = torch.nn.Linear(3, 2)
    tagged = torch.ones(2)
    tagged.note = "an attribute"
    content = {"model": layer.state_dict(), "epoch": 3, "more": [layer.bias, None, tagged], "size": torch.Size([2])}
    torch.save(content, tmp_path / "all.pth", pickle_protocol=protocol)
    table = ma.read_dump(tmp_path / "all.pth")
    assert table.op.tolist() == ["model.weight", "model.bias", "more.0", "more.2"]
    assert ma.load_tensor(table.iloc[2]).tolist() == layer.bias.tolist()


def test_what_torch_writes_and_we_cannot_read_costs_its_entry(torch, tmp_path):
    content = {
        "conjugate": torch.tensor([1j]).conj(),
        "sparse": torch.eye(2).to_sparse(),
        "array": np.ones(2),
        "x": torch.ones(2),
    }
    torch.save(content, tmp_path / "a.pt")
    conjugate, sparse, array, plain = ma.read_dump(tmp_path).error
    assert "resolve_conj" in conjugate
    assert "'sparse' in" in sparse
    assert "torch.from_numpy" in array
    assert plain == ""
    with pytest.raises(AssertionError, match="3 could not be compared"):
        ma.assert_healthy(tmp_path, tmp_path)


def test_the_format_before_zip(torch, tmp_path):
    whole = torch.arange(12.0).reshape(3, 4)
    content = {"half": whole.half(), "part": whole[1:, ::2], "whole": whole, "ids": torch.tensor([7, 2**40])}
    torch.save(content, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    table = ma.read_dump(tmp_path)
    assert {row.op: ma.load_tensor(row).tolist() for row in table.itertuples()} == {
        name: tensor.tolist() for name, tensor in content.items()
    }
    os.truncate(tmp_path / "old.pt", (tmp_path / "old.pt").stat().st_size - 1)
    assert "truncated" in ma.read_dump(tmp_path).error.item()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_tensors_inside_other_objects(torch, tmp_path, protocol):
    x, net = torch.arange(3.0), torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.BatchNorm1d(2))
    ring = SimpleNamespace(value=x)
    ring.itself = ring
    content = {
        "default": defaultdict(list, {(0, "q"): [x], None: x}),
        "queue": deque([x]),
        "set": {x},
        "max": x.max(0),
        "ring": ring,
        "net": net,
        "plain": [{1, 2}, b"bytes", np.float32(1), torch.float16, 1j, torch.device("cpu")],
    }
    torch.save(content, tmp_path / "all.pt", pickle_protocol=protocol)
    table = ma.read_dump(tmp_path)
    assert table.op.tolist() == [
        *("default.0,q.0", "default.None", "queue.0", "set.0", "max.0", "max.1", "ring.value"),
        *(f"net.{name}" for name in net.state_dict()),
    ]
    assert ma.load_tensor(table.iloc[6]).tolist() == [0, 1, 2]


def test_an_object_with_no_tensor_is_listed_and_fails_no_check(torch, tmp_path):
    torch.save({"args": Namespace(rate=0.1), "x": torch.ones(2)}, tmp_path / "a.pt")
    table = ma.compare(tmp_path, {"x": [1.0, 1.0]})
    assert table[["op", "status"]].values.tolist() == [["x", "compared"], ["args", "unmatched"]]
    assert "argparse.Namespace" in ma.finding(table)
    ma.assert_healthy(table)
    assert ma.compare(tmp_path, {"args": [1.0], "x": [1.0, 1.0]}).set_index("op").status["args"] == "error"


def test_float4_pairs_lie_along_the_contiguous_axis(torch, tmp_path):
    codes = torch.tensor([[0x21, 0x43], [0x65, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    torch.save({"whole": codes, "turned": codes.t(), "row": codes[1]}, tmp_path / "x.pt")
    whole, turned, row = (ma.load_tensor(row).astype(float) for row in ma.read_dump(tmp_path).itertuples())
    assert whole.tolist() == turned.T.tolist() == [[0.5, 1, 1.5, 2], [3, 4, 6, -6]]
    assert row.tolist() == [3, 4, 6, -6]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("_rebuild_npu_tensor", (1, (2, 2), (1, 2), False, {}, 29)),
        ("_rebuild_npu_tensor", (1, (2, 2), (1, 2), False, {}, True)),
        ("_rebuild_npu_tensor", (2, 1, (2, 2), (1, 2))),
        ("_rebuild_tensor_v2", (1, (2, 2), (1, 2), False, {}, 2)),
    ],
)
def test_each_release_of_torch_npu(tmp_path, function, arguments):
    write_archive(tmp_path / "x.pt", rebuilding(f"torch_npu.utils.storage\n{function}", arguments), SIX.tobytes())
    assert loaded(tmp_path / "x.pt").tolist() == [[1, 3], [2, 4]]


def test_a_storage_that_torch_npu_left_tiled_is_refused(tmp_path):
    pickled = rebuilding("torch_npu.utils.storage\n_rebuild_npu_tensor", (29, 0, (2, 2), (2, 1)))
    assert "private NPU format" in ma.read_dump(write_archive(tmp_path / "x.pt", pickled, SIX.tobytes())).error.item()


def test_a_folder_of_files_pairs_by_name(tmp_path):
    for name in ("layer10", "layer2"):
        write_pt(tmp_path / f"{name}.pt", SIX)
    table = ma.compare(tmp_path, {"layer2": SIX, "layer10": 2 * SIX})
    assert table[["op", "rel_l2_error"]].values.tolist() == [["layer2", 0], ["layer10", 0.5]]


def test_big_endian(tmp_path):
    write_archive(tmp_path / "x.pt", tensor_pickle((2,), (1,)), b"\x3f\x80\0\0\xc0\0\0\0", byteorder="big")
    assert loaded(tmp_path / "x.pt").tolist() == [1, -2]


@pytest.mark.slow
def test_reading_imports_no_torch(tmp_path):
    path = write_pt(tmp_path / "x.pt", SIX)
    code = "import sys, msacc_nb as ma; print(ma.read_dump(sys.argv[1]).dtype[0], 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["float32", "False"]


def test_a_pickles_code_is_never_run(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    write_archive(tmp_path / "x.pt", pickle.dumps(Opens(), 2))
    assert "never run" in ma.read_dump(tmp_path / "x.pt").error[0]
    assert not (tmp_path / "ran").exists()


def _doubling():
    nest = []
    for _ in range(60):
        nest = [nest, nest]
    return pickle.dumps(nest, 2)


@pytest.mark.parametrize(
    ("pickled", "words"),
    [
        (tensor_pickle((7,), (1,)), "its storage has 24"),
        (tensor_pickle((6,), (1,), offset=1), "its storage has 24"),
        (tensor_pickle((2, 3), (4, 1)), "its storage has 24"),
        (tensor_pickle((6,), (-1,), offset=5), "damaged"),
        (tensor_pickle((2, 3), (1,)), "do not fit"),
        (tensor_pickle((1 << 20, 1 << 20), (0, 0)), "limit"),
        (tensor_pickle((6,), (1,), key="9"), "no member"),
        (tensor_pickle((6,), (1,), storage="Odd"), "not supported"),
        (tensor_pickle((6,), (1,))[:-9], "cannot be read"),
        (b"N" * (5 << 20), "limit"),
        (_doubling(), "nest too deeply"),
        (b"\x80\x02]q\x00h\x00a.", "nest too deeply"),
        (b"\x80\x02})" + b"\x85" * 50_000 + b"Ns.", "no tensor"),
        (b"\x80\x02Nr\xff\xff\xff\xff.", "no tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_lies_or_explodes_is_refused(tmp_path, pickled, words):
    path = write_archive(tmp_path / "x.pt", pickled, SIX.tobytes())
    with pytest.raises(DumpError, match=words) as raised:
        read_pt_header(str(path))
    assert str(path) in str(raised.value)


def test_compressed_members_are_refused(tmp_path):
    path = write_archive(tmp_path / "x.pt", tensor_pickle((6,), (1,)), SIX.tobytes(), zipfile.ZIP_DEFLATED)
    with pytest.raises(DumpError, match="compressed"):
        read_pt_header(str(path))


@given(changes=st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_changed_byte_gives_an_error_or_a_tensor_inside_the_file(tmp_path_factory, changes):
    path = write_pt(tmp_path_factory.getbasetemp() / "changed.pt", SIX)
    content = bytearray(path.read_bytes())
    for position, byte in changes:
        content[position % len(content)] = byte
    path.write_bytes(content)
    try:
        members = read_pt_members(str(path))
    except DumpError as error:
        assert str(path) in str(error)
    else:
        assert all(m.offset + m.form.byte_count <= len(content) if m.form else str(path) in m.error for m in members)


def test_the_directory_of_an_archive_above_4_gib(tmp_path):
    # A sparse file: the members begin beyond the reach of 32 bits.
    with open(tmp_path / "x.pt", "wb") as file:
        file.seek(5 << 30)
        write_archive(file, tensor_pickle((6,), (1,)), SIX.tobytes())
    assert loaded(tmp_path / "x.pt").tolist() == SIX.tolist()


@pytest.mark.parametrize("name", ["x.bin", "x.ckpt", "x"])
def test_a_file_given_directly_may_have_any_suffix(name, tmp_path):
    np.testing.assert_array_equal(loaded(write_pt(tmp_path / name, SIX)), SIX)


def test_tensors_whose_names_collide_are_not_dropped_in_silence(torch, tmp_path):
    torch.save({"a.b": torch.ones(2), "a": {"b": torch.zeros(2)}}, tmp_path / "x.pt")
    assert "'a.b'" in ma.read_dump(tmp_path / "x.pt")["error"][1]


@pytest.mark.slow
def test_a_tensor_beyond_4_gib_as_torch_writes_it(torch, tmp_path):
    with torch.serialization.skip_data():  # which leaves a hole for each storage
        torch.save({"large": torch.empty(5 << 30, dtype=torch.uint8), "x": torch.empty(3)}, tmp_path / "x.pt")
    table = ma.read_dump(tmp_path / "x.pt")
    with zipfile.ZipFile(tmp_path / "x.pt") as archive:
        header = archive.getinfo("x/data/1").header_offset
    assert table[["shape", "error"]].values.tolist() == [[(5 << 30,), ""], [(3,), ""]]
    assert 5 << 30 < header < table.offset[1] < header + 256
