import numpy as np
import pytest

from msacc_nb.measuring import loading
from tests.support.ge import Dumped, write_dump, write_golden
from tests.support.tiling import nc1hwc0

HEADER = "Index,N C H W,NPUDump,GroundTruth,AbsoluteError,RelativeError"


def lines(done, name):
    return done.file(name).read_text().splitlines()


def test_the_files_are_msaccucmps(command, chain):
    done = command(chain({"a/b": ([[1, 2], [3, 5]], [[1, 2], [0, 4]])}), "-op", "a/b", "-n", "2")
    endings = [".npy", "_0.csv", "_absolute_error_topn.csv", "_relative_error_topn.csv", "_summary.txt"]
    assert done.names() == [f"a_b_output_0{ending}" for ending in endings]
    every = lines(done, "*_0.csv")
    assert every == [
        HEADER,
        "0,0 0 0 0,1.000000\t,1.000000\t,0.000000\t,0.000000\t",
        "1,0 1 0 0,2.000000\t,2.000000\t,0.000000\t,0.000000\t",
        "2,1 0 0 0,3.000000\t,0.000000\t,3.000000\t,-",
        "3,1 1 0 0,5.000000\t,4.000000\t,1.000000\t,0.250000\t",
    ]
    assert lines(done, "*absolute*") == [HEADER, every[3], every[4]]
    assert lines(done, "*relative*")[1] == every[4]
    assert lines(done, "*summary*") == [
        *("TotalCount:4", "NPUDump:a/b", "GroundTruth:a/b", "Format:N C H W"),
        *("MinAbsoluteError:0.000000", "MaxAbsoluteError:3.000000"),
        *("MinRelativeError:0.000000", "MaxRelativeError:0.250000"),
    ]
    assert np.load(done.file("*.npy")).tolist() == [[1, 2], [3, 5]]


def test_nan_and_inf_are_reported_and_no_element_is_lost(command, chain):
    done = command(chain({"x": ([1, np.nan, 3, np.inf], [1, 2, 0, 4])}), "-op", "x")
    assert [line.split(",")[2] for line in lines(done, "*absolute*")[1:]] == [
        "inf\t",
        "nan\t",
        "3.000000\t",
        "1.000000\t",
    ]
    assert {"MaxAbsoluteError:inf", "MaxRelativeError:inf"} <= set(lines(done, "*summary*"))


@pytest.mark.parametrize(
    ("actual", "golden", "expected"),
    [
        (np.int64([2**53 + 1]), np.int64([2**53]), "0,0 0 0 0,9007199254740993.000000\t,9007199254740992.000000\t,1.0"),
        (np.array([True]), np.array([False]), "0,0 0 0 0,True\t,False\t,1.0"),
        (np.float32(5), np.float32(-5), "0,0 0 0 0,5.000000\t,-5.000000\t,10.0"),
    ],
)
def test_other_types(command, chain, actual, golden, expected):
    assert lines(command(chain({"x": (actual, golden)}), "-op", "x"), "*_0.csv")[1].startswith(expected)


def test_an_nhwc_tensor_is_listed_as_nchw_across_slabs_and_files(command, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "SLAB_ELEMENTS", 7)
    nchw = np.arange(120, dtype="float32").reshape(2, 5, 3, 4)
    nhwc = nchw.transpose(0, 2, 3, 1)
    write_dump(tmp_path / "device", "x", [Dumped(nc1hwc0(nchw), "NC1HWC0", nhwc.shape, axes="NHWC")])
    write_golden(tmp_path / "golden", "x", nhwc)
    command("compare -m device -g golden -op x -ml 30", out="same")
    done = command("compare -m device -g golden -op x -ml 50", out="same")
    assert sorted(path.name for path in done.folder.glob("*0.csv")) == [f"x_output_0_{n}.csv" for n in (0, 100, 50)]
    listed = [line.split(",") for n in (0, 50, 100) for line in lines(done, f"x_output_0_{n}.csv")[1:]]
    assert [(int(row[0]), float(row[2]), float(row[3])) for row in listed] == [(n, n, n) for n in range(120)]
    assert listed[77][1] == "1 1 1 1"
    assert np.array_equal(np.load(done.file("*.npy")), nchw)


def test_an_input_by_the_files_spelling_without_the_long_list(command, tmp_path):
    for side in ("device", "golden"):
        write_dump(tmp_path / side, "a/b.c[0]", [np.float32([1])], [np.float32([7]), np.float32([8])])
    done = command("compare -m device -g golden -op a_b_c[0] -i 1 --ignore_single_op_result")
    assert len(done.names()) == 4 and np.load(done.file("*_input_1.npy")).tolist() == [8]


def test_long_names_are_hashed_and_listed(command, tmp_path):
    name = "n" * 300
    for side in ("device", "golden"):
        write_dump(tmp_path / side, name, [np.float32([1])], name="12345678")
    done = command(f"compare -m device -g golden -op {name}")
    index = {long: short for short, long in (line.split(",") for line in lines(done, "simple_op_mapping.csv"))}
    assert len(index) == 5 and lines(done, index[f"{name}_output_0_summary.txt"])[0] == "TotalCount:1"
