import struct

import numpy as np
import pytest

import msacc_nb as ma
from tests.support import tiling
from tests.support.ge import START, Dumped, dump_bytes, write_dump, write_golden

X, Y = np.arange(6, dtype="f2").reshape(2, 3), np.arange(4, dtype="i4") + 10


def values(table):
    return [ma.load_tensor(row).tolist() for _, row in table.iterrows()]


def test_hand_worked_file(tmp_path):
    output = bytes([0x08, 2, 0x10, 2, 0x1A, 2, 0x08, 2, 0x30, 6])  # float16, ND, an unpacked dim of 2, 6 bytes
    header = b"\x0a\x032.0" + b"\x1a\x0a" + output + b"\x32\x03a/b" + b"\xf8\x01\x07"  # ends in an unknown field
    path = tmp_path / "Add.a_b.5.1760000000000000"
    path.write_bytes(struct.pack("<Q", len(header)) + header + b"\x00\x3c\x00\xc0\xff\xff")
    table = ma.read_dump(path)
    assert table[["tensor", "op_type", "dtype", "shape"]].values.tolist() == [["a/b:output:0", "Add", "float16", (2,)]]
    assert values(table) == [[1, -2]]


@pytest.mark.parametrize("old", [False, True])
def test_inputs_come_before_outputs(tmp_path, old):
    table = ma.read_dump(write_dump(tmp_path, "sp ace", [X, Y], [Y, X], old=old))
    assert table["tensor"].tolist() == [f"sp ace:{io}:{slot}" for io in ("input", "output") for slot in (0, 1)]
    assert values(table) == [Y.tolist(), X.tolist(), X.tolist(), Y.tolist()]


def test_nano(tmp_path):
    def tagged(tag, value):
        return struct.pack("<II", tag, len(value)) + value

    def record(fields, size, nested):
        return struct.pack(f"<I{len(fields)}i3QI", 1, *fields, 0, 0, size, len(nested)) + nested

    tiled = tiling.nc1hwc0(X.reshape(1, 2, 3, 1))
    nested = (
        tagged(0, struct.pack("<5Q", *tiled.shape)) + tagged(1, struct.pack("<4Q", 1, 2, 3, 1)) + tagged(2, b"gold")
    )
    header = b"ZZZZ\1\0\0\0" + tagged(4, record([3, 2, 0], 16, tagged(0, struct.pack("<Q", 4))))
    header += tagged(5, record([1, 3, 0, 1, 0, 0], tiled.nbytes, nested))
    (tmp_path / f"Conv.c.1.1.{START}").write_bytes(
        struct.pack("<Q", len(header)) + header + Y.tobytes() + tiled.tobytes()
    )
    table = ma.read_dump(tmp_path)
    assert values(table) == [Y.tolist(), X.reshape(1, 2, 3, 1).tolist()]
    assert table["origin"].iloc[1] == "gold:output:1"


def test_a_tensor_with_no_address_has_no_payload(tmp_path):
    write_dump(tmp_path, "op", [Dumped(X, address=8)], [Dumped(Y, left_out=True), Dumped(Y + 1, address=4)])
    table = ma.compare(tmp_path, {"op:input:0": Y, "op:input:1": Y + 1, "op": X})
    assert table["status"].tolist() == ["unmatched", "compared", "compared"]
    assert table["max_abs_error"].tolist()[1:] == [0, 0]


@pytest.mark.parametrize("suffix", ["pb", "quant"])
def test_old_goldens(tmp_path, suffix):
    write_dump(tmp_path / "golden", "", [Dumped(X, "NCHW")], name=f"a_b.1.{START}.{suffix}", old=True)
    row = ma.compare({"a/b:output:1": X}, tmp_path / "golden").iloc[0]
    assert (row.status, row.max_abs_error) == ("compared", 0)


@pytest.mark.parametrize("keep", [0, 3, 8, 20, -3])
def test_a_cut_file_costs_one_row(tmp_path, keep):
    paths = [write_dump(tmp_path / "a", op, [X], number=number) for number, op in enumerate(("x/1", "x/2", "x/3"))]
    for number, op in enumerate(("x/1", "x/2", "x/3")):
        write_golden(tmp_path / "g", op, X, number=number)
    paths[1].write_bytes(paths[1].read_bytes()[:keep])
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    assert table["status"].tolist() == ["compared", "error", "compared"]
    assert f"{paths[1]} is truncated" in table["reason"][1]


@pytest.mark.parametrize(
    "dumped",
    [
        Dumped(X, stored_shape=(2, 4)),
        Dumped(X, stored_shape=(2**40, 2**40)),
        Dumped(X, stored_shape=(-1,)),
        Dumped(X, stored_shape=(1,) * 1000),
        Dumped(X, shape=(2, 2**30)),
        Dumped(X, "NC1HWC0", (2, 3), stored_shape=(6,)),
        Dumped(X, "FRACTAL_NZ", (2, 3), stored_shape=(1, 1, 0, 0)),
        Dumped(X, "FRACTAL_Z", (2, 3, 1, 1), groups=2**30),
    ],
)
def test_a_lying_header_costs_one_row(tmp_path, dumped):
    write_dump(tmp_path, "op", [dumped])
    assert ma.compare(tmp_path, {"op": X})["status"].tolist() == ["error"]
    with pytest.raises(ma.DumpError, match=r"Op\.op"):
        ma.load_tensor(ma.read_dump(tmp_path).iloc[0])


def test_every_run_is_kept_in_time_order_under_hashed_names(tmp_path):
    op = "很长" + "x" * 298
    lines = []
    for stored, time in (("11", 1000), ("22", 999), ("33", 1002), ("44", 1001)):
        write_dump(tmp_path, op, [np.float32([time])], name=stored)
        lines.append(f"{stored},Conv2D.{op}.5.1.{time}")
    (tmp_path / "mapping.csv").write_text("\n".join(lines + lines[:1]), "utf-8")
    table = ma.read_dump(tmp_path)
    assert table["tensor"].tolist() == [f"{op}{run}:output:0" for run in ("", "#1", "#2", "#3")]
    assert values(table) == [[999], [1000], [1001], [1002]]


@pytest.mark.parametrize(
    "text", ["\ufeff77;Conv.c.5.1.999\r\n\r\n", "Files\n\nshort,full\n77,Conv.c.5.1.999,\n", '"77"\t"Conv.c.5.1.999"']
)
def test_mapping_csv_as_people_save_it(tmp_path, text):
    write_dump(tmp_path, "c", [X], name="77")
    (tmp_path / "Mapping.CSV").write_text(text, "utf-8")
    assert ma.read_dump(tmp_path)["op_type"].tolist() == ["Conv"]


def test_a_hashed_file_that_mapping_csv_lacks_is_read_from_its_header(tmp_path):
    write_dump(tmp_path, "long/name", [X], name="1234567890")
    assert ma.read_dump(tmp_path)["tensor"].tolist() == ["long/name:output:0"]


def test_a_tree_at_any_level(tmp_path):
    places = [(model, step, device) for step in (9, 10) for device in (0, 1) for model in ("det", "rec")]
    for model, step, device in places:
        write_dump(tmp_path / "20260101120000" / str(device) / model / "1" / str(step), "op", [X])
    assert list(map(tuple, ma.read_dump(tmp_path)[["scope", "step", "rank"]].values)) == places
    leaf = ma.read_dump(tmp_path / "20260101120000/1/rec/1/10")
    assert leaf[["scope", "step", "rank"]].values.tolist() == [["rec", 10, 1]]
    assert len(ma.compare(tmp_path, {"op": X}).query("status == 'compared'")) == 8


def test_a_selection_opens_no_other_file(tmp_path, monkeypatch):
    from msacc_nb.containers import ge_dump

    for step in range(3):
        for number, op in enumerate(("h.0/attn", "h.0/mlp")):
            write_dump(tmp_path / "20260101120000/0/m/1" / str(step), op, [X], number=number)
    opened, real = [], ge_dump.FileIO
    monkeypatch.setattr(ge_dump, "FileIO", lambda path: opened.append(path) or real(path))
    table = ma.read_dump(tmp_path, step=[1], op="*/attn")
    assert table[["op", "step"]].values.tolist() == [["h.0/attn", 1]]
    assert opened == table["path"].tolist()


@pytest.mark.parametrize(
    ("suffix", "array"),
    [("npy", X), ("2x3.npy", X), ("ND.npy", X), ("FRACTAL_NZ.npy", tiling.fractal_nz(X)), ("2_3.float16.ND.bin", X)],
)
def test_converted_files(tmp_path, suffix, array):
    path = tmp_path / f"Add.a_b.5.1.{START}.output.1.{suffix}"
    array.tofile(path) if suffix.endswith("bin") else np.save(path, array)
    row = ma.compare(tmp_path, {"a/b:output:1": X}).iloc[0]
    assert (row.op_type, row.status, row.max_abs_error) == ("Add", "compared", 0)


def test_a_converted_copy_beside_its_dump_is_not_a_second_run(tmp_path):
    np.save(f"{write_dump(tmp_path, 'op', [X])}.output.0.npy", X)
    assert len(ma.read_dump(tmp_path)) == 1


def test_statistics_csv(tmp_path):
    (tmp_path / f"Add.add.5.1.{START}.csv").write_text(
        "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value,Count,Nan Count,"
        "Negative Inf Count,Positive Inf Count\n"
        "Input,0,4,DT_FLOAT,ND,-,2,2,2,1,0,0,0\nOutput,0,24,DT_FLOAT16,NCHW,1x3x4,5.5,-1,0.25,12,1,2,3\n"
    )
    table = ma.read_dump(tmp_path)
    columns = ["tensor", "dtype", "shape", "min", "max", "mean", "nan_count", "inf_count"]
    assert table[columns].values.tolist() == [
        ["add:input:0", "float32", (), 2, 2, 2, 0, 0],
        ["add:output:0", "float16", (1, 3, 4), -1, 5.5, 0.25, 1, 5],
    ]
    assert table["path"].isna().all()


def slice_name(op, number, thread=0):
    return f"Conv.{op}.1.1.{START + 50 - number}.4.0.{thread}.0"


@pytest.mark.parametrize("axis", [0, 1])
def test_eleven_manual_slices(tmp_path, small_blocks, axis):
    golden = np.arange(22 * 22, dtype="f4").reshape(22, 22)
    attr = {"threadMode": 0, "slice_instance_num": 11, "outputCutList": [[11, 1][:: 1 - 2 * axis], [1]]}
    for number, part in enumerate(np.split(golden, 11, axis)):
        op = f"conv_lxslice{number}"
        write_dump(tmp_path, op, [part, Y + number], name=slice_name(op, number), attr=attr)
    small_blocks(32)
    table = ma.compare(tmp_path, {"conv": golden, "conv:output:1": Y})
    assert table["max_abs_error"].tolist() == [0, 0]
    assert len(ma.read_dump(tmp_path, keep_slices=True)) == 22


def test_automatic_slices_of_a_tiled_output(tmp_path):
    golden = np.arange(20 * 5 * 2, dtype="f2").reshape(1, 20, 5, 2)
    stored, cuts = tiling.nc1hwc0(golden), [(0, 3), (3, 5)]
    ranges = [
        [[{"lower": low, "higher": high} for low, high in ((0, 1), (0, 2), cut, (0, 2), (0, 16))]] for cut in cuts
    ]
    attr = {"threadMode": 1, "slice_instance_num": 2, "outputCutList": [[1, 1, 2, 1, 1]], "output_tensor_slice": ranges}
    for thread, (low, high) in enumerate(cuts):
        dumped = Dumped(stored[:, :, low:high], "NC1HWC0", golden.shape, stored_shape=stored.shape)
        name = slice_name("p_sgt_graph_0_conv", thread, thread)
        (tmp_path / name).write_bytes(dump_bytes("p_sgt_graph_0/conv", [dumped], attr=attr))
    assert ma.compare(tmp_path, {"conv": golden})[["tensor", "max_abs_error"]].values.tolist() == [["conv:output:0", 0]]
    assert [
        ma.load_tensor(row, stored=True).shape[2] for row in ma.read_dump(tmp_path, keep_slices=True).itertuples()
    ] == [2, 3]


def test_a_lost_slice_is_named(tmp_path):
    attr = {"threadMode": 0, "slice_instance_num": 3, "outputCutList": [[3, 1]]}
    for number in (0, 2):
        write_dump(tmp_path, f"c_lxslice{number}", [X], name=slice_name(f"c_lxslice{number}", number), attr=attr)
    row = ma.compare(tmp_path, {"c": np.tile(X, (3, 1))}).iloc[0]
    assert row.status == "error"
    assert "2 of 3 FFTS+ slices" in row.reason


@pytest.mark.parametrize(
    ("layout", "shape", "order", "has_shape"),
    [("NHWC", (1, 4, 2, 2), (0, 2, 3, 1), True), ("NDHWC", (1, 8, 2, 2, 2), (0, 2, 3, 4, 1), False)],
)
def test_a_transposition_that_looks_like_a_reshape(tmp_path, layout, shape, order, has_shape):
    golden = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    write_dump(tmp_path, "a", [Dumped(golden.transpose(order), layout, shape if has_shape else None)])
    row = ma.compare(tmp_path, {"a": golden}).iloc[0]
    assert row["max_abs_error"] == 0 and layout in row["reason"]


@pytest.mark.parametrize("channels", [3, 32])
def test_a_converted_file_that_is_still_tiled_says_so(tmp_path, channels):
    golden = np.ones((1, channels, 4, 4), "f2")
    stored = tiling.nc1hwc0(golden)
    np.save(tmp_path / f"Op.a.1.{START}.output.0.npy", stored)
    stored.tofile(tmp_path / f"Op.a.1.{START}.output.1.{stored.size}.float16.NC1HWC0.bin")
    reasons = ma.pair(tmp_path, {"a": golden, "a:output:1": golden})["reason"]
    assert reasons.str.contains("NC1HWC0.*ass graph=").tolist() == [True, True]
