"""Dumps and results that msprobe itself wrote."""

import json
import shutil

import numpy as np
import pytest

import msacc_nb as ma

NORM = "Functional.layer_norm.0.forward"
LOSS = "Functional.cross_entropy.0.forward:output:0"


@pytest.fixture(scope="module")
def runs(samples):
    return samples / "msprobe"


def by_name(table):
    return table.set_index("tensor", drop=False)


def result(runs, name, suffix="csv"):
    (path,) = (runs / "compare" / name).glob(f"*.{suffix}")
    return ma.read_result(path)


@pytest.mark.parametrize(
    ("run", "loss"),
    [("fp32_tensor", 1.5213773250579834), ("fp32_eps_tensor", 1.506432056427002), ("bf16_tensor", 1.5234375)],
)
def test_tensor_dumps(runs, run, loss):
    dump = by_name(ma.read_dump(runs / run))
    assert (dump.op.nunique(), dump.path.notna().sum(), dump.value.notna().sum(), len(dump)) == (19, 55, 2, 57)
    assert float(ma.load_tensor(dump.loc[LOSS])) == loss
    for _, row in dump[dump.path.notna()].iterrows():
        values = ma.load_tensor(row).astype(float)
        assert (values.min(), values.max(), values.shape) == (row["min"], row["max"], row["shape"])


@pytest.mark.parametrize(("run", "loss"), [("fp32_stats", 1.357528805732727), ("bf16_stats", 1.359375)])
def test_statistics_dumps(runs, run, loss):
    dump = ma.read_dump(runs / run)
    assert dump.step.tolist() == [0] * 57 + [1] * 57
    assert dump.path.isna().all()
    assert by_name(dump[dump.step == 1])["mean"][LOSS] == loss


def test_hierarchy_stacks_and_edges(runs):
    rows = by_name(ma.pair(runs / "fp32_eps_tensor", runs / "fp32_tensor"))
    output = rows.loc[f"{NORM}:output:0"]
    assert (output.parent, output.op_type) == ("Module.norm.LayerNorm.forward.0", "layer_norm")
    assert output.source == "example/project/run.py:15: return self.fc2(F.gelu(self.norm(self.fc1(x))))"
    assert rows.source["Functional.layer_norm.0.backward:output:0"] == output.source
    assert rows.loc[f"{NORM}:input:4", ["label", "value", "golden_value"]].tolist() == ["epsilon", "0.1", "1e-05"]
    assert rows.upstream["Module.norm.LayerNorm.forward.0:output:0"] == [output.tensor]
    assert rows.upstream["Functional.gelu.0.forward:input:0"] == ["Module.norm.LayerNorm.forward.0:output:0"]
    assert output.tensor in rows.upstream["Functional.layer_norm.0.backward:output:0"]
    gradient = rows.loc["Module.fc1.Linear.parameters_grad.0:output:100"]
    assert (gradient.msprobe_name, gradient.upstream) == (
        f"{gradient.op}.weight",
        ["Functional.linear.0.backward:output:2"],
    )


@pytest.mark.parametrize(
    ("run", "name", "cosine", "distance", "largest", "relative"),
    [
        ("fp32_eps_tensor", "eps_vs_fp32_tensor", 0.99991, 1.294764047271469, 0.30589723587, 0.126049205661),
        ("bf16_tensor", "bf16_vs_fp32_tensor", 0.999995, 0.036389272689830374, 0.011047840118, 0.664059758186),
    ],
)
def test_our_metrics_are_msprobes(runs, run, name, cosine, distance, largest, relative):
    ours, theirs = by_name(ma.compare(runs / run, runs / "fp32_tensor")), by_name(result(runs, name))
    for table in (ours, theirs):
        row = table.loc[f"{NORM}:output:0"]
        found = [row.cosine, row.rmse * 128**0.5, row.max_abs_error, row.max_rel_error]
        assert found == pytest.approx([cosine, distance, largest, relative], rel=1e-6)
    np.testing.assert_allclose(ours.rel_l2_error, theirs.rel_l2_error[ours.index], rtol=1e-5, atol=1e-11)


@pytest.mark.parametrize(
    ("actual", "golden"),
    [
        ("fp32_eps_tensor", "fp32_tensor"),
        ("fp32_eps_md5", "fp32_md5"),
        ("fp32_eps_tensor", "fp32_stats"),
        ("fp32_eps_md5", "fp32_stats"),
    ],
)
def test_the_epsilon_is_traced_in_every_mode(runs, actual, golden):
    assert ma.diagnose(ma.compare(runs / actual, runs / golden)).op[0] == NORM


@pytest.mark.parametrize(
    ("actual", "golden"), [("bf16_tensor", "fp32_tensor"), ("bf16_stats", "fp32_stats"), ("bf16_tensor", "fp32_md5")]
)
def test_healthy_bfloat16_has_no_suspect(runs, actual, golden):
    table = ma.compare(runs / actual, runs / golden)
    assert set(table.status) == {"compared"}
    assert ma.diagnose(table).empty


@pytest.mark.parametrize("run", ["fp32_eps_tensor", "bf16_tensor"])
def test_statistics_bound_the_true_errors(runs, run):
    true = ma.compare(runs / run, runs / "fp32_tensor")
    bounds = ma.compare(ma.read_dump(runs / run).assign(path=None), runs / "fp32_stats", step=0)
    for name in ("rel_l2_error", "max_abs_error", "rmse"):
        assert (bounds[name] <= true[name] * (1 + 1e-9)).all()
        assert (bounds[name] > 0).sum() > 30


def test_checksums(runs):
    same = ma.compare(runs / "fp32_tensor", runs / "fp32_md5")
    assert ((same.basis == "checksum") & (same.differing == 0)).sum() == 55
    table = ma.compare(runs / "fp32_eps_md5", runs / "fp32_md5")
    differing = table[table.differing > 0]
    assert len(differing) == 35
    assert differing.iloc[1][["tensor", "checksum", "golden_checksum"]].tolist() == [
        f"{NORM}:output:0",
        "5e675b44",
        "39cba150",
    ]
    assert "ok" not in set(differing.verdict)


def test_edge_values(runs):
    dump = by_name(ma.read_dump(runs / "edge_tensor"))
    assert (dump.op.nunique(), dump.value.isna().sum(), dump.path.notna().sum()) == (5, 12, 11)
    assert ma.load_tensor(dump.loc["Torch.mul.0.forward:output:0"]).tolist() == [[1, np.inf], [4, 0]]
    np.testing.assert_array_equal(ma.load_tensor(dump.loc["Torch.sub.0.forward:output:0"]), [[0, np.nan], [0, 0]])
    assert ma.load_tensor(dump.loc["Torch.gt.0.forward:output:0"]).dtype == bool
    assert dump.op_attributes["Torch.sum.0.forward:output:0"] == '{"dtype": "torch.float32"}'
    assert dump["shape"]["Torch.abs.0.forward:output:0"] == (0, 2)
    assert set(ma.compare(dump, dump).verdict) == {"ok"}


@pytest.mark.parametrize(
    "level", ["step0", "step0/proc11277", "step0/proc11277/dump.json", "step0/proc11277/dump_tensor_data"]
)
def test_any_level(runs, level):
    assert ma.read_dump(runs / "fp32_tensor" / level).equals(ma.read_dump(runs / "fp32_tensor"))


def test_one_file(runs):
    dump = ma.read_dump(runs / f"fp32_tensor/step0/proc11277/dump_tensor_data/{NORM}.output.0.pt")
    assert dump[["tensor", "step"]].values.tolist() == [[f"{NORM}:output:0", 0]]


@pytest.mark.parametrize(
    ("name", "suffix", "errors", "suspects"),
    [
        ("eps_vs_fp32_tensor", "csv", 3, [NORM]),
        ("eps_vs_fp32_md5", "csv", 35, [NORM]),
        ("bf16_vs_fp32_tensor", "csv", 54, []),
        ("bf16_vs_fp32_stats", "csv", 54, []),
        ("bf16_vs_fp32_stats", "xlsx", 54, []),
    ],
)
def test_results(runs, name, suffix, errors, suspects):
    table = result(runs, name, suffix)
    assert table.msprobe_result.value_counts().to_dict() == {"error": errors, "pass": 58 - errors}
    assert table.status.value_counts().to_dict() == {"compared": 57, "unmatched": 1}
    assert ma.diagnose(table).op.tolist() == suspects
    assert by_name(table).upstream["Module.norm.LayerNorm.forward.0:output:0"] == [f"{NORM}:output:0"]
    assert by_name(table).edges[f"{NORM}:output:0"] == "inputs"
    if suspects:
        first = [f"{NORM}.input.4", f"{NORM}.output.0", "Module.norm.LayerNorm.forward.0.output.0"]
        assert table[table.msprobe_result == "error"].msprobe_name.tolist()[:3] == first


def test_details_of_results(runs):
    tensors = result(runs, "bf16_vs_fp32_tensor")
    lowest = tensors.loc[tensors.cosine.idxmin()]
    assert (lowest.tensor, lowest.cosine) == ("Functional.linear.1.backward:output:0", 0.998638247876)
    statistics = result(runs, "bf16_vs_fp32_stats")
    assert statistics.max_rel_error.isna().all()
    warned = statistics[statistics.msprobe_message.str.contains("warning")].tensor.tolist()
    assert warned == ["Functional.gelu.0.forward:output:0", "Functional.linear.1.backward:output:0"]
    np.testing.assert_allclose(
        result(runs, "bf16_vs_fp32_stats", "xlsx").rel_l2_error, statistics.rel_l2_error, rtol=1e-6
    )


def test_the_2023_layout(runs):
    table = result(runs, "legacy_2023")
    assert table[["cosine", "msprobe_result", "verdict"]].values.tolist() == [[1, "Yes", "ok"]] * 8
    assert table.loc[3, ["tensor", "op_type", "shape"]].tolist() == [
        "Functional_linear_0_forward:output:0",
        "linear",
        (3, 3),
    ]


@pytest.fixture
def faulty(runs, tmp_path):
    """A copy, so the files' times say nothing."""
    (process,) = (runs / "fp32_eps_tensor/step0").iterdir()
    for path in sorted(path for path in process.rglob("*") if path.is_file()):
        copy = tmp_path / path.relative_to(process)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)
    return tmp_path


def forward_calls(table):
    return table.query("direction == 'forward'").op.unique().tolist()


@pytest.mark.parametrize("pattern", ["dump.json", "*.json"])
def test_the_order_outlasts_sorted_keys(runs, faulty, pattern):
    for path in faulty.glob(pattern):
        path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    table = ma.compare(faulty, runs / "fp32_tensor")
    assert forward_calls(table) == forward_calls(ma.read_dump(runs / "fp32_tensor"))
    assert ma.diagnose(table).op.tolist() == [NORM]


def test_construct_json_orders_the_files_of_a_cut_index(runs, faulty):
    (faulty / "dump.json").write_text('{"task": "ten')
    table = ma.compare(faulty / "dump_tensor_data", runs / "fp32_tensor").query("status == 'compared'")
    assert forward_calls(table) == forward_calls(ma.read_dump(runs / "fp32_tensor"))
    assert ma.diagnose(table).op.tolist() == [NORM]
    (faulty / "construct.json").write_text('{"Functi')
    assert len(ma.read_dump(faulty / "dump_tensor_data")) == 55
