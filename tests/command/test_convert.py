import json
import uuid

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from benchmarks.parity import dumps
from msacc_nb.measuring import loading
from tests.support import tiling
from tests.support.ge import START, Dumped, graph_op, write_dump, write_graph
from tests.support.overflow import new_record, old_record, write_record

X = np.arange(1, 241, dtype="float16").reshape(2, 20, 3, 2)
FILE = f"Op.net_op.0.1.{START}"
GROUPED = X.reshape(4, 10, 3, 2)


@pytest.fixture
def dump(tmp_path):
    return lambda *outputs, **options: write_dump(tmp_path / "device", "net/op", outputs, **options)


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("", f"{FILE}.output.0.npy"),
        ("-t bin", f"{FILE}.output.0.384.float16.NC1HWC0.bin"),
        ("-t msnpy", f"Op.op.0.1.{START}.output.0.NC1HWC0.npy"),
        ("-f NCHW", f"{FILE}.output.0.2x20x3x2.npy"),
        ("-f NHWC -t bin", f"{FILE}.output.0.2_3_2_20.float16.NHWC.bin"),
    ],
)
def test_names(command, dump, flags, name):
    dump(Dumped(tiling.nc1hwc0(X), "NC1HWC0", X.shape))
    assert command(f"convert -d device {flags}").names() == [name]


@pytest.mark.parametrize(
    ("dumped", "flags", "expected"),
    [
        (Dumped(tiling.nc1hwc0(X), "NC1HWC0", X.shape), "", tiling.nc1hwc0(X)),
        (Dumped(tiling.nc1hwc0(X), "NC1HWC0", X.shape), "-f NHWC", X.transpose(0, 2, 3, 1)),
        (Dumped(tiling.nc1hwc0(X), "NC1HWC0"), "-f NHWC -s 2,3,2,20", X.transpose(0, 2, 3, 1)),
        (Dumped(tiling.nc1hwc0(X[:, :16]), "NC1HWC0"), "-f NCHW", X[:, :16]),
        (Dumped(tiling.fractal_nz(X), "FRACTAL_NZ"), "-f ND -s 2,20,3,2", X),
        (Dumped(tiling.fractal_z(X), "FRACTAL_Z", X.shape), "-f HWCN", X.transpose(2, 3, 1, 0)),
        (Dumped(tiling.fractal_z(GROUPED, groups=2), "FRACTAL_Z", GROUPED.shape, groups=2), "-f NCHW", GROUPED),
        (Dumped(X, "NCHW"), "-f HWCN", X.transpose(2, 3, 1, 0)),
        (Dumped(X.astype(ml_dtypes.bfloat16)), "", X),
        (Dumped(np.uint8([0xF1, 0x07]), dtype=28, stored_shape=(3,)), "", [1, -1, 7]),
        (Dumped(np.uint8([0x08, 0x10, 0xEF]), dtype=33), "", [1, 2, -np.inf]),
        (Dumped(np.float32(3)), "", 3),
        (Dumped(np.zeros((0, 4), "float32")), "", np.zeros((0, 4))),
    ],
)
def test_values(command, dump, monkeypatch, dumped, flags, expected):
    monkeypatch.setattr(loading, "SLAB_ELEMENTS", 50)
    dump(dumped)
    assert np.array_equal(np.load(command(f"convert -d device {flags}").file("*.npy")), expected)


@pytest.mark.parametrize(("shape", "groups"), [((32, 1, 1, 1), 32), ((32, 16, 1, 1), 2), ((20, 18, 3, 2), 1)])
def test_tiling_keeps_every_groups_weights(command, dump, monkeypatch, shape, groups):
    monkeypatch.setattr(tiling, "PADDING", 0)
    weights = np.arange(1, 1 + np.prod(shape), dtype="float32").reshape(shape)
    dump(Dumped(weights, "NCHW", shape, groups=groups))
    tiles = np.load(command("convert -d device -f FRACTAL_Z").file("*.npy"))
    assert np.array_equal(tiles, tiling.fractal_z(weights, groups=groups))


def test_the_old_container_and_pt(command, dump):
    torch = pytest.importorskip("torch")
    dump(X, old=True)
    assert np.array_equal(torch.load(command("convert -d device -v 1 -t pt").file(f"{FILE}.output.0.pt")).numpy(), X)


@pytest.mark.parametrize("kind", ["npy", "msnpy", "bin"])
def test_converted_files_read_as_a_dump(command, dump, kind):
    dump(X.astype(ml_dtypes.bfloat16))
    row = ma.read_dump(command(f"convert -d device -t {kind}").folder).iloc[0]
    assert ma.load_tensor(row).ravel().tolist() == X.ravel().tolist()


def test_a_flat_tiled_bin_takes_its_shape_from_the_graph(command, dump, tmp_path):
    stored = tiling.nc1hwc0(X)
    dump(Dumped(stored, "NC1HWC0", X.shape))
    op = graph_op("net_op", outputs=[{"origin_shape": list(X.shape), "origin_format": "NCHW"}])
    op["output_desc"][0] |= {"layout": "NC1HWC0", "shape": {"dim": stored.shape}}
    graph = write_graph(tmp_path / "graph.json", [op])
    table = ma.compare(command("convert -d device -t bin").folder, {"net_op": X}, graph=graph)
    assert table["max_abs_error"].tolist() == [0]


def test_buffers_and_long_names(command, tmp_path):
    dumps.buffers(tmp_path)
    done = command("convert -d device")
    assert (done.file("*.l1buffer.0.bin").read_bytes(), done.file("*.space.0.bin").read_bytes()) == (b"one", b"log\0")
    short, long = done.file("mapping.csv").read_text().strip().split(",")
    assert short == f"{uuid.uuid3(uuid.NAMESPACE_DNS, long).hex}.npy" and np.load(done.file(short)).tolist() == [1]


def test_failures_are_listed_and_the_rest_is_converted(command, dump, tmp_path):
    mixed = dump(X, Dumped(tiling.fractal_nz(X), "FRACTAL_NZ"))
    cut = write_dump(tmp_path / "device", "cut", [X], number=1)
    cut.write_bytes(b"\x40")
    (tmp_path / "device/notes.txt").write_text("litter")
    done = command("convert -d device -f ND")
    assert done.code == 2 and "-s" in done.err
    assert done.file("convert_failed_file_list.txt").read_text().splitlines() == [str(cut), f"{mixed},output:1"]
    assert np.array_equal(np.load(done.file("*.npy")), X)


def test_a_list_of_files_and_one_tensor(command, dump):
    first, second = dump(X, inputs=[X, X]), dump(X, inputs=[X, X + 1], number=1)
    done = command(f"convert -d {first},{second} -f ND -i 1")
    assert len(done.names()) == 2 and np.array_equal(np.load(done.file(f"{second.name}.input.1.*")), X + 1)
    assert command(f"convert -d {first} -f ND -o 5").code == command(f"convert -d {first} -f SIDEWAYS").code == 2


def test_overflow_summary(command, tmp_path):
    write_dump(tmp_path / "device", "op", [np.float32([1, 4])], number=7)
    write_record(tmp_path / "device", old_record(task=7, core=32))
    done = command("overflow -d device")
    *lines, meaning = done.file("overflow_summary_*.txt").read_text().splitlines()
    assert lines == [
        "=================================================[1]==================================================",
        "[Op] op",
        " [AI Core][TaskId:7][StreamId:1][Status:32]",
        f" [timestamp:{START + 8}]",
        f" Op.op.7.1.{START + 7}.output.0.npy",
        " -[Format: ND] [Shape: (2,)] [Dtype: float32] [Max: 4.0] [Min: 1.0] [Mean: 2.5]",
    ]
    assert "floating-point" in meaning
    record = f"Opdebug.Node_OpDebug.99.1.{START + 8}.output.0.json"
    assert json.loads(done.file(record).read_text())["AI Core"]["pc_start"] == "0xabc0"
    assert command("convert -d device").file(record).read_text() == done.file(record).read_text()


def test_overflow_where_msaccucmp_goes_wrong(command, tmp_path):
    """A zero status, another spelling, a name with no stream, and a task dumped twice."""
    folder = tmp_path / "device"
    write_record(folder, new_record([0, 0, 0, 0]), time=START)
    write_dump(folder, "op", [np.float32([1])], name=f"Op.op.7.{START + 1}")
    write_dump(folder, "op", [np.float32([np.inf])], name=f"Op.op.7.{START + 500}")
    write_record(folder, new_record(32), name=f"OpDebug.Node_Opdebug.99.1.{START + 501}")
    done = command("overflow -d device")
    assert done.code == 0 and "[Max: inf]" in done.out and "1 clear" in done.out


def test_overflow_blames_context_0_and_thread_0(command, tmp_path):
    for op, ids in (("other", "5.1"), ("culprit", "0.0")):
        write_dump(tmp_path / "device", op, [np.float32([1])], name=f"Op.{op}.7.1.{START}.4.{ids}.0")
    write_record(tmp_path / "device", new_record(32, context=0, thread=0))
    assert "[Op] culprit" in command("overflow -d device").out


def test_files_of_one_name_in_two_folders_do_not_replace_each_other(command, tmp_path):
    for rank in (0, 1):
        write_dump(tmp_path / f"device/rank{rank}", "op", [np.float32([rank])], number=7)
        write_record(tmp_path / f"device/rank{rank}", new_record(32))
    done = command("overflow -d device -n 2")
    assert sorted(np.load(path)[0] for path in done.folder.rglob("*.npy")) == [0, 1]
    assert "folder of its own" in command("convert -d device/rank0,device/rank1").err


def test_no_overflow_records(command, dump):
    dump(X)
    done = command("overflow -d device")
    assert done.code == 0 and "no overflow record" in done.out


def test_the_real_misdecoded_record_is_called_suspect(command, samples):
    assert "[suspect]" in command(f"overflow -d {samples / 'ascend/overflow'}").out
