"""What a user does with a suspect."""

import json

import ml_dtypes
import numpy as np
import pytest

import msacc_nb as ma
from tests.support.runs import f32, graph, normal, with_errors


@pytest.fixture(scope="module")
def overflowing():
    """A fused op overflows, and so would the sum behind it. The one before them is close."""
    golden = {"x": f32(1, 2), "near": f32(3e4, 1), "act": f32(9e4, 1), "sum": f32(1e5, 1), "out": f32(1, 2)}
    actual = {"x": [1, 2], "near": [3e4, 1], "fused": [np.inf, 1], "sum": [np.inf, 1], "out": [np.nan, 2]}
    ops = graph(x="Data", near="Mul x", fused="Conv2D near", sum="Add fused", out="Div sum")
    ops = ops.assign(origins=[["x"], ["near"], ["conv", "act"], ["sum"], ["out"]])
    actual = {name: np.float16(values) for name, values in actual.items()}
    return ma.compare(actual, golden, graph=ops, mapping={"fused": "act"})


def test_the_precision_list_has_original_names(overflowing, tmp_path):
    assert ma.keep_float32(overflowing, tmp_path / "keep.cfg") == "conv\nact\nsum\n"
    assert (tmp_path / "keep.cfg").read_bytes() == b"conv\nact\nsum\n"
    assert ma.keep_float32(overflowing, at_risk=True) == "conv\nact\nnear\nsum\n"
    mixlist = json.loads(ma.keep_float32(overflowing, option="modify_mixlist"))
    assert mixlist == {"black-list": {"to-add": ["Conv2D", "Add"]}}


def test_the_precision_list_is_empty_if_no_op_is_at_fault():
    assert ma.keep_float32(with_errors({"a": 0})) == ""
    assert ma.keep_float32(with_errors({"a": 0.5, "b": 0.5}, graph(a="Data", b="Relu a"))) == ""


def test_a_name_cannot_add_lines_to_the_precision_list():
    with pytest.raises(ma.DumpError, match="one name on each line"):
        ma.keep_float32(with_errors({"a\nOpType::Conv2D": 0.5}))


def test_headroom_sees_the_values_that_overflowed(overflowing):
    found = ma.headroom(overflowing)
    assert found["op"].tolist() == ["sum", "fused", "near"]
    assert found["headroom"].tolist() == pytest.approx([0.65504, 65504 / 9e4, 65504 / 3e4])
    assert ma.headroom(overflowing, "bfloat16").empty


def test_headroom_passes_over_masks_and_indices():
    golden = {"mask": f32(1, -3.4e38), "half_mask": f32(3, -65504), "ids": np.array([50_000]), "low": f32(1, -50_000)}
    assert ma.headroom(ma.compare(golden, golden))["op"].tolist() == ["low"]


def test_a_reproducer_holds_the_op_and_compares_again(tmp_path):
    x, y = normal(3, 700, 600), normal(4, 5)
    golden = {"x": x, "other": y, "mul": x * 2}
    actual = {name: values.astype(ml_dtypes.bfloat16) for name, values in (golden | {"mul": x * 3}).items()}
    ops = graph(x="Data", other="Data", mul="Muls x").assign(attributes=[{}, {}, {"value": 2.0}])
    folder = ma.write_reproducer(ma.compare(actual, golden, graph=ops), tmp_path / "out")
    np.testing.assert_array_equal(np.load(folder / "actual/input_0.npy"), actual["x"].astype(np.float32))
    np.testing.assert_array_equal(np.load(folder / "golden/output_0.npy"), golden["mul"])
    record = json.loads((folder / "op.json").read_text(encoding="utf-8"))
    assert (record["op_type"], record["kind"], record["attributes"]) == ("Muls", "scale", {"value": 2.0})
    assert record["tensors"]["output_0"]["dtype"] == "bfloat16"
    assert ma.compare(folder / "actual", folder / "golden")["rel_l2_error"][1] == pytest.approx(0.5, abs=1e-3)


def test_a_reproducer_of_a_real_dump_names_no_path(samples, tmp_path):
    table = ma.compare(samples / "mindspore/bn_eps", samples / "mindspore/golden")
    folder = ma.write_reproducer(table, str(tmp_path))
    assert (np.load(folder / "actual/input_6.npy"), np.load(folder / "golden/input_6.npy")) == pytest.approx(
        (0.1, 1e-5)
    )
    assert str(samples) not in (folder / "op.json").read_text(encoding="utf-8")


def test_a_reproducer_overwrites_nothing_and_leaves_nothing_half_done(tmp_path):
    for side, factor in (("a", 2), ("g", 1)):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "y.npy", normal(9) * factor)
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    with pytest.raises(ma.DumpError, match="already holds files"):
        ma.write_reproducer(table, tmp_path)
    with pytest.raises(ma.DumpError, match="inside the dump"):
        ma.write_reproducer(table, tmp_path / "a/out")
    (tmp_path / "g/y.npy").unlink()
    with pytest.raises(ma.DumpError, match="does not exist"):
        ma.write_reproducer(table, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "g"]


def test_a_healthy_op_is_written_only_on_request(tmp_path):
    table = with_errors({"a": 0, "b": 0})
    with pytest.raises(ma.DumpError, match="no suspect"):
        ma.write_reproducer(table, tmp_path)
    assert "a guess" in (ma.write_reproducer(table, tmp_path, op="b") / "op.json").read_text(encoding="utf-8")


def test_the_assertion_fails_with_the_finding():
    golden = {"a": f32(1, 2, 3), "b": f32(4, 5, 7)}
    ma.assert_healthy(golden, golden)
    with pytest.raises(AssertionError, match=r"(?s)1 suspect.*1\. b: scale\. actual ≈ 2\.00 × golden.*Next: "):
        ma.assert_healthy(golden | {"b": golden["b"] * 2}, golden)
    with pytest.raises(AssertionError, match="1 missing from the run"):
        ma.assert_healthy({"a": golden["a"]}, golden)
    ma.assert_healthy({"a": golden["a"]}, golden, allow_missing=True)
    with pytest.raises(AssertionError, match="Nothing could be judged"):
        ma.assert_healthy(ma.compare(golden, golden)[:0])


def test_top_k_by_hand():
    golden = f32([5, 4, 1, 0], [0, 1, 3, 3.5], [2, 2, 0, 1])
    actual = f32([5, 0, 4, 1], [0, 1, 3.6, 3.5], [2, 2.1, 0, 1])
    row = ma.top_k(ma.compare({"h": golden, "y": actual}, {"h": golden, "y": golden}), k=2).iloc[0]
    assert row[["tensor", "samples", "changed", "golden_class", "actual_class"]].tolist() == ["y:output:0", 3, 1, 3, 2]
    assert row[["top1_agreement", "top_k_agreement", "margin"]].tolist() == pytest.approx([2 / 3, 5 / 6, 0.5])


def test_top_k_of_a_large_output_and_of_nan():
    golden = normal(2, 30, 50_000)
    actual = golden.copy()
    actual[1, 29, 7], actual[0, 0] = 99, np.nan
    row = ma.top_k(ma.compare({"y": actual}, {"y": golden})).iloc[0]
    assert row[["samples", "changed"]].tolist() == [60, 2]


def test_a_dump_that_does_not_reproduce_the_failure(tmp_path):
    golden = {"h": normal(4, 8), "y": normal(4, 3)}
    table = ma.compare({name: values.astype(np.float16) for name, values in golden.items()}, golden)
    np.save(tmp_path / "real.npy", golden["y"] * np.nan)
    for undumped in (tmp_path / "real.npy", golden["y"].ravel() * 1.2):
        result = ma.check_reproduction(table, undumped)
        assert not result
        assert "does not reproduce the failure" in str(result)
    assert ma.check_reproduction(table, golden["y"] * 1.0003).reproduces
    with pytest.raises(ma.DumpError, match="No output has 5 elements"):
        ma.check_reproduction(table, np.zeros(5))


def test_a_golden_that_the_device_never_runs_is_not_missed():
    golden = {"x": f32(1, 2), "view": f32(1, 2), "y": f32(2, 4)}
    actual = {"x": golden["x"], "y": golden["y"]}
    table = ma.compare(actual, golden, graph=graph(x="Data", view="Reshape x", y="Mul view"))
    ma.assert_healthy(table)
    assert "missing" not in ma.finding(table)
    with pytest.raises(AssertionError, match="1 missing from the run"):
        ma.assert_healthy(actual, golden, graph=graph(x="Data", view="Relu x", y="Mul view"))
