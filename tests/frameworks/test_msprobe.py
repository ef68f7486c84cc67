"""The trees, variants and damage that the real samples lack."""

import json

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.errors import DumpError
from msacc_nb.readers.msprobe.names import parse_call, parse_leaf
from tests.support.msprobe import call, write_process, write_pt

X = np.float32([[1, -2, 3], [4, 5, -6]])
CHAIN = {"Torch.neg.0.forward": call([X], -X), "Torch.abs.0.forward": call([-X], abs(X))}


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("name", "op_type", "key"),
    [
        ("Tensor.__add__.12.backward.input.0", "__add__", "0"),
        ("Primitive.matmul.MatMul.0.forward.output.0", "MatMul", "0"),
        ("Cell.layers.0.forward_net.Dense.forward.3.parameters.weight", "Dense", "weight"),
        ("Module.h.0.output.dense.Linear.forward.0.input.1.0", "Linear", "1.0"),
        ("Module.fc.Linear.parameters_grad.weight", "Linear", "weight"),
        ("Module.fc.Linear.parameters_grad.2.weight", "Linear", "weight"),
    ],
)
def test_names(name, op_type, key):
    leaf = parse_leaf(name)
    assert (parse_call(leaf.call).op_type, leaf.key, leaf.name) == (op_type, key, name)


def test_an_argument_of_one_run_shifts_no_other(tmp_path):
    write_process(tmp_path / "a", {"Torch.f.0.forward": call([[X, 2 * X], None, 3 * X], X, alpha=4 * X, mask=5 * X)})
    write_process(tmp_path / "g", {"Torch.f.0.forward": call([[X, 2 * X, X], X, 3 * X], X, mask=5 * X)})
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    compared = table[table.status == "compared"]
    assert [name.partition("forward.")[2] for name in compared.msprobe_name] == [
        "input.0.0",
        "input.2",
        "input.0.1",
        "input.mask",
        "output.0",
    ]
    assert set(compared.max_abs_error) == {0}


def test_ranks_steps_and_data_loaders(tmp_path):
    for place in ("step2/rank0", "step2/rank1", "step10/rank0", "step2/proc77"):
        write_process(tmp_path / place, CHAIN, "statistics")
    table = ma.read_dump(tmp_path)
    assert "'proc77': a process with no rank" in ma.finding(ma.compare(table, table))
    places = table[["scope", "step", "rank"]].drop_duplicates()
    assert places.values.tolist() == [["", 2, 0], ["", 2, 1], ["", 10, 0]]
    (tmp_path / "step2/rank0/dump.json").write_text("{")
    assert len(ma.read_dump(tmp_path, rank=1, op="*abs*")) == 2


def test_several_processes_pair_in_order_of_id(tmp_path):
    for run, ids in (("a", (99, 100)), ("g", (7, 8))):
        for factor, pid in enumerate(ids, 1):
            write_process(tmp_path / f"{run}/step0/proc{pid}", {"Torch.ones.0.forward": call([], factor * X)})
    assert ma.compare(tmp_path / "a", tmp_path / "g").max_abs_error.tolist() == [0, 0]


def test_mindspore_eager_widens_bfloat16(tmp_path):
    write_process(tmp_path, {"Mint.neg.0.forward": call([], X)}, suffix="npy")
    edit(
        tmp_path / "dump.json",
        lambda content: content["data"]["Mint.neg.0.forward"]["output"][0].update(
            type="mindspore.Tensor", dtype="BFloat16"
        ),
    )
    row = ma.read_dump(tmp_path).iloc[0]
    assert (row["dtype"], ma.load_tensor(row).astype(float).tolist()) == ("bfloat16", X.tolist())


def test_megatron_parents_old_stacks_and_flags(tmp_path):
    module = "Module.m.M.forward.0"
    write_process(
        tmp_path,
        {**CHAIN, module: call([X], -X)},
        parents={"Torch.neg.0.forward": [module, 0], "megatron_micro_step_number": 4},
    )
    (tmp_path / "stack.json").write_text(json.dumps({module: ["File a, b.py, line 3, in f, \n m(x)"]}))
    edit(tmp_path / "dump.json", lambda content: content["data"][module].update(is_recompute=False))
    dump = ma.read_dump(tmp_path)
    assert (dump.parent[0], len(dump)) == (module, 6)
    assert dump.loc[5, ["source", "upstream"]].tolist() == ["a, b.py:3: m(x)", ["Torch.neg.0.forward:output:0"]]


def test_a_module_is_blamed_for_what_happens_between_its_calls(tmp_path):
    values = np.random.default_rng(0).normal(size=(8, 32)).astype("float32")
    for run, scale in (("a", 1.5), ("g", 1)):
        calls = {
            "Module.block.act.ReLU.forward.0": call([values], values.clip(0)),
            "Module.block.Block.forward.0": call([values], values + scale * values.clip(0)),
        }
        write_process(
            tmp_path / run, calls, parents={"Module.block.act.ReLU.forward.0": "Module.block.Block.forward.0"}
        )
    assert ma.diagnose(ma.compare(tmp_path / "a", tmp_path / "g")).op.tolist() == ["Module.block.Block.forward.0"]


def test_uninitialised_memory_is_no_suspect(tmp_path):
    for run, litter in (("a", 1e9 * X), ("g", 0 * X)):
        write_process(
            tmp_path / run, {"Torch.empty.0.forward": call([6], litter), "Tensor.copy_.0.forward": call([litter, X], X)}
        )
    assert ma.diagnose(ma.compare(tmp_path / "a", tmp_path / "g")).empty


@pytest.mark.parametrize("damage", ["cut", "gone", "entry"])
def test_damage_costs_one_row(tmp_path, damage):
    actual, golden = write_process(tmp_path / "a", CHAIN), write_process(tmp_path / "g", CHAIN)
    path = actual / "dump_tensor_data/Torch.neg.0.forward.output.0.pt"
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-30])
    elif damage == "gone":
        path.unlink()
    else:
        path = actual / "dump.json"
        edit(path, lambda content: content["data"]["Torch.neg.0.forward"]["output"][0].update(shape="?"))
    table = ma.compare(actual, golden)
    assert table.status.tolist() == ["compared", "error", "compared", "compared"]
    assert str(path) in table.reason[1]


@pytest.mark.parametrize("name", ["dump.json", "stack.json", "construct.json"])
@pytest.mark.parametrize("content", ['{"data": {"Torch', "[]"])
def test_a_damaged_index_is_named(tmp_path, name, content):
    (write_process(tmp_path, CHAIN) / name).write_text(content)
    with pytest.raises(DumpError, match=name):
        ma.read_dump(tmp_path)


def test_sorted_keys_are_refused_where_nothing_else_gives_the_order(tmp_path):
    path = write_process(tmp_path, {f"Torch.{name}.0.forward": call([X], X) for name in "dcba"}) / "dump.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    with pytest.raises(DumpError, match="sorted keys"):
        ma.read_dump(tmp_path)


def test_files_that_a_crash_left_unlisted(tmp_path):
    write_process(tmp_path, CHAIN)
    write_pt(tmp_path / "dump_tensor_data/Torch.cos.0.forward.input.0.pt", X)
    assert ma.read_dump(tmp_path).tensor.tolist()[4:] == ["Torch.cos.0.forward:input:0"]
    (tmp_path / "dump.json").write_text('{"task": "ten')
    with pytest.raises(DumpError, match=r"pass .*dump_tensor_data"):
        ma.read_dump(tmp_path)
    assert ma.read_dump(tmp_path / "dump_tensor_data").error.tolist() == [""] * 5


def test_the_index_alone_gives_statistics(tmp_path):
    write_process(tmp_path / "g", CHAIN)
    (tmp_path / "sent.json").write_text((tmp_path / "g/dump.json").read_text())
    assert set(ma.compare(tmp_path / "sent.json", tmp_path / "g").basis) == {"statistics"}


def test_a_file_name_cannot_leave_the_dump(tmp_path):
    write_pt(tmp_path / "outside.pt", X)
    folder = write_process(tmp_path / "a", CHAIN)
    edit(
        folder / "dump.json",
        lambda content: content["data"]["Torch.neg.0.forward"]["output"][0].update(data_name="../../outside.pt"),
    )
    assert all(path.startswith(str(folder)) and ".." not in path for path in ma.read_dump(folder).path)


def test_another_tools_dump_json_is_left_alone(tmp_path):
    (tmp_path / "dump.json").write_text('{"common_dump_settings": {}}')
    np.save(tmp_path / "x.npy", X)
    assert ma.read_dump(tmp_path).op.tolist() == ["x"]


RESULT = """NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape,Cosine,EucDist,MaxAbsErr,\
NPU max,NPU min,Bench max,Bench min,Bench l2norm,Result
Torch.a.0.forward.output.0,Torch.a.0.forward.output.0,half,float,[4],[4],N/A,N/A,N/A, inf,0,9e4,0,9e4,error
Torch.b.0.forward.output.0,Torch.b.0.forward.output.0,float32,float32,[4],[4],1.0,0.0,0.0, inf,0,1, -inf,inf,pass
Torch.c.0.forward.output.0,Torch.c.0.forward.output.0,float32,float32,[4],[5],shape unmatched,,,1,0,1,0,1,error
Torch.d.0.forward.output.0,N/A,float32,N/A,[4],N/A,N/A,N/A,N/A,1,0,N/A,N/A,N/A,warning
Torch.e.0.forward.output.0,Torch.f.0.forward.output.0,float32,float32,[4],[4],0.9,1.0,0.5,1,0,1,0,4,pass
"""


def test_result_rows_without_numbers_never_pass(tmp_path):
    path = tmp_path / "compare_result_rank3_20250101000000.csv"
    path.write_text(RESULT)
    table = ma.read_result(path)
    assert table.status.tolist() == ["compared", "compared", "error", "unmatched", "compared"]
    assert table.max_abs_error.tolist()[:2] == [np.inf, np.inf]
    assert "ok" not in set(table.verdict[:4])
    assert table.loc[4, ["rank", "golden_tensor", "rel_l2_error"]].tolist() == [3, "Torch.f.0.forward:output:0", 0.25]


def test_sorted_keys_at_api_level_follow_the_data(tmp_path):
    calls = {
        "Torch.neg.0.forward": call([X], -X),
        "Torch.exp.0.forward": call([-X], np.exp(-X)),
        "Torch.neg.1.forward": call([np.exp(-X)], -np.exp(-X)),
        "Torch.abs.0.forward": call([-np.exp(-X)], np.exp(-X) + 1),
    }
    path = write_process(tmp_path, calls, "statistics") / "dump.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    first, second, third, fourth = calls
    (tmp_path / "stack.json").write_text(json.dumps({0: [[first, third], []], 1: [[second], []], 2: [[fourth], []]}))
    assert ma.read_dump(tmp_path).op.unique().tolist() == list(calls)


def test_a_gradient_masked_out_of_sight_is_not_taken_for_a_copy(tmp_path):
    """An in-place ReLU's backward record holds its incoming gradient twice. Rounding flips one of its gates."""
    for run, dtype, closed in (("a", "f2", 3), ("g", "f4", 2)):
        incoming = np.random.default_rng(0).normal(size=(32, 32)).astype(dtype)
        incoming[0, :3] = 1
        masked = incoming.copy()
        masked[0, :closed] = 0
        calls = {
            "Functional.relu.0.backward": {"input": [incoming], "output": [incoming]},
            "Torch.neg.0.backward": {"input": [masked], "output": [-masked]},
        }
        write_process(tmp_path / run, calls)
    table = ma.compare(tmp_path / "a", tmp_path / "g").set_index("tensor")
    assert list(table.loc["Torch.neg.0.backward:input:0", "upstream"]) == []


@pytest.mark.parametrize(("second", "is_linked"), [(X.T, True), (X * [[0], [1]], False)])
def test_equal_extremes_link_a_transpose_but_not_a_masked_copy(second, is_linked, tmp_path):
    second = np.ascontiguousarray(second, "f4")
    write_process(tmp_path, {"Torch.neg.0.forward": call([-X], X), "Torch.abs.0.forward": call([second], abs(second))})
    table = ma.compare(tmp_path, tmp_path).set_index("tensor")
    assert list(table.loc["Torch.abs.0.forward:input:0", "upstream"]) == ["Torch.neg.0.forward:output:0"] * is_linked


def test_backward_calls_take_their_hierarchy_from_the_forward_ones(tmp_path):
    inner, outer = "Module.block.fc.Linear.{}.0", "Module.block.Block.{}.0"
    parents = {
        inner.format("forward"): outer.format("forward"),
        outer.format("forward"): None,
        # What msprobe writes once an in-place module's backward pass has begun.
        inner.format("backward"): "Module.block.relu.ReLU.backward.0",
        outer.format("backward"): "Module.block.relu.ReLU.backward.0",
    }
    calls = {name: call([X + 2 * number], X + 2 * number + 1) for number, name in enumerate(parents)}
    write_process(tmp_path, calls, parents=parents)
    table = ma.compare(tmp_path, tmp_path).set_index("tensor")
    assert table.loc[f"{inner.format('backward')}:output:0", "parent"] == outer.format("backward")
    assert f"{inner.format('backward')}:output:0" in table.loc[f"{outer.format('backward')}:output:0", "upstream"]


def result_of(path, pairs):
    """A tensor-mode result, from (actual, golden) arrays by msprobe's name."""
    rows = []
    for name, pair in pairs.items():
        a, g = (side.astype(float).ravel() for side in pair)
        row = {"Cosine": round(a @ g / np.linalg.norm(a) / np.linalg.norm(g), 6)}
        row |= {"EucDist": np.linalg.norm(a - g), "MaxAbsErr": abs(a - g).max()}
        for side, array, wide in zip(("NPU", "Bench"), pair, (a, g), strict=True):
            with np.errstate(over="ignore"):
                figures = np.array([wide.max(), wide.min(), wide.mean(), np.linalg.norm(wide)]).astype(array.dtype)
            cells = (name, f"torch.{array.dtype}", list(array.shape), *figures.tolist())
            columns = ("Name", "Dtype", "Tensor Shape", "max", "min", "mean", "l2norm")
            row |= {f"{side} {column}": cell for column, cell in zip(columns, cells, strict=True)}
        rows.append(row)
    pd.DataFrame(rows).to_csv(path, index=False)
    return ma.read_result(path)


@pytest.mark.parametrize(("diagonal", "verdict"), [(1, "ok"), (2, "suspect")])
def test_a_result_s_mask_equals_its_cast_only_in_the_same_places(diagonal, verdict, tmp_path):
    pair = [np.triu(np.full((8, 8), np.finfo(dtype).min), k) for dtype, k in (("f2", diagonal), ("f4", 1))]
    assert result_of(tmp_path / "r.csv", {"Torch.where.0.forward.output.0": pair}).verdict.item() == verdict


def test_a_result_shows_a_wrong_factor_in_a_small_gradient_once(tmp_path):
    x, incoming, inner = np.random.default_rng(0).normal(size=(3, 4096)).astype("f4") * np.float32(
        [[1], [1e-3], [1e-3]]
    )
    values = {
        "Module.block.fc.Linear.forward.0.input.0": (x, x),
        "Module.block.fc.Linear.backward.0.input.0": (incoming, incoming),
        "Module.block.fc.Linear.backward.0.output.0": (1.5 * inner, inner),
        "Module.block.Block.backward.0.input.0": (incoming, incoming),
        "Module.block.Block.backward.0.output.0": (1.5 * inner + incoming / 2, inner + incoming / 2),
    }
    table = result_of(tmp_path / "r.csv", {name: (a.astype("f2"), g) for name, (a, g) in values.items()})
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [["Module.block.fc.Linear.backward.0", "scale"]]
