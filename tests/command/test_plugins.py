import py_compile

import numpy as np
import pytest

from benchmarks.parity import dumps
from tests.support.ge import Dumped

PAIR = {"x": (np.float16([[1, 2], [3, 5]]), [[1, 2], [0, 4]])}
WITH_IMPORTS = """
from algorithm_manager.algorithm_parameter import AlgorithmParameter
from cmp_utils import log, utils, utils_type
from cmp_utils.constant.const_manager import ConstManager
import my_helper

def compare(mine, golden, args: AlgorithmParameter):
    assert args.shape_type == utils_type.ShapeType.Tensor and args.shape_type.value == 3
    assert mine.dtype == golden.dtype == "float32" and args.ground_truth_dump_file.endswith(".npy")
    return utils.format_value(mine[2] * my_helper.FACTOR), ConstManager.NAN
"""


@pytest.fixture
def plugin(tmp_path):
    def write(name, text):
        path = tmp_path / "mine" / ("algorithm" if name.startswith("alg") else "format_convert") / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_a_custom_metric_is_part_of_all_and_gets_its_options(command, chain, plugin):
    plugin("alg_Mine", dumps.PLUGIN)
    done = command(f"{chain(PAIR)} -c mine -a Mine:factor=2")
    assert done.table()[0][-3:] == ["MeanRelativeError", "Mine", "CompareFailReason"]
    assert done.rows()["x:output:0"]["Mine"] == "8.000"


def test_bytecode_that_imports_msaccucmp_overrides_a_built_in(command, chain, plugin, tmp_path):
    source = plugin("alg_CosineSimilarity", WITH_IMPORTS)
    py_compile.compile(source, source.with_suffix(".pyc"))
    source.unlink()
    (tmp_path / "mine/my_helper.py").write_text("FACTOR = -2")
    row = command(f"{chain(PAIR)} -c mine -alg 0").rows()["x:output:0"]
    assert (row["CosineSimilarity"], row["CompareFailReason"]) == ("-6.000000", "[x] NaN")


@pytest.mark.parametrize("body", ["return 1 / 0", "return 1.0, ''", "return None"])
def test_a_failing_metric_costs_one_cell(command, chain, plugin, body):
    plugin("alg_Bad", f"def compare(a, g, args):\n    a[:] = 0\n    {body}")
    plugin("alg_Sum", "def compare(a, g, args):\n    return f'={a.sum()}', ''")
    row = command(f"{chain(PAIR)} -c mine").rows()["x:output:0"]
    assert (row["Bad"], row["Sum"], row["MaxAbsoluteError"]) == ("NaN", "'=11.0", "3.000000")
    assert "Failed to execute 'compare' in 'Bad'" in row["CompareFailReason"]


@pytest.mark.parametrize(("text", "words"), [("import absent_module", "cannot be loaded"), ("x = 1", "no function")])
def test_a_plugin_that_cannot_load_is_named(command, chain, plugin, text, words):
    plugin("alg_Bad", text)
    done = command(f"{chain(PAIR)} -c mine")
    assert done.code == 2 and "alg_Bad.py" in done.err and words in done.err


def test_a_converter_teaches_a_layout_with_no_formula(command, chain, plugin):
    golden = np.arange(6, dtype="float32").reshape(2, 3)
    stored = np.pad(golden.T, ((0, 1), (0, 0)), constant_values=7)
    line = chain({"x": (Dumped(stored, "FRACTAL_ZN_LSTM", golden.shape), golden), "y": ([1.0], [1.0])})
    assert command(line).rows()["x:output:0"]["MaxAbsoluteError"] == "NaN"
    plugin("convert_FRACTAL_ZN_LSTM_to_ND", "def convert(a, b, array):\n    return array.reshape(a).T")
    assert command(f"{line} -c mine").rows()["x:output:0"]["MaxAbsoluteError"] == "0.000000"
    assert np.load(command("convert -d device -f ND -c mine").file("Op.x.*.2x3.npy")).tolist() == golden.tolist()


def test_a_converter_overrides_a_built_in_and_its_failure_costs_its_rows(command, tmp_path, plugin):
    dumps.network(tmp_path)
    line = "compare -m device -g golden -f graph.json"
    rows = command(f"{line} -c format").rows()
    assert float(rows["net/conv:output:0"]["RelativeEuclideanDistance"]) == pytest.approx(1, abs=1e-3)
    assert rows["net/conv:output:0"]["Address"] == "8192"
    plugin("convert_NC1HWC0_to_NCHW", "def convert(a, b, array):\n    return None")
    rows = command(f"{line} -c mine").rows()
    assert "convert_NC1HWC0_to_NCHW.py failed" in rows["net/conv:output:0"]["CompareFailReason"]
    assert rows["nhwc:output:0"]["CosineSimilarity"] == "1.000000"
