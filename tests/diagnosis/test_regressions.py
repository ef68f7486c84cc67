"""Two builds, several steps and several ranks."""

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from tests.support.runs import dump_at, graph, noisy, normal, suspects, with_errors


def changes(joined):
    return list(zip(joined["op"], joined["change"], strict=True))


@pytest.mark.parametrize("fused", ["fused", "conv"])
def test_a_fused_op_joins_on_its_golden(fused):
    golden = {name: normal(20, 30, seed=seed) for seed, name in enumerate(["x", "conv", "bn", "relu"])}
    before = ma.compare({name: noisy(values, 0.001) for name, values in golden.items()}, golden)
    ops = graph(x="Data", **{fused: "Conv2D x"}).assign(origins=[["x"], ["conv", "bn", "relu"]])
    run = {"x": noisy(golden["x"], 0.001), fused: noisy(golden["relu"], 0.2)}
    after = ma.compare(run, golden, graph=ops, mapping={fused: "relu"})
    joined = ma.regressions(before, after)
    assert changes(joined) == [("x", "same"), ("conv", "removed"), ("bn", "removed"), (fused, "regressed")]
    assert joined["tensor"].is_unique
    last = joined.iloc[-1]
    assert last[["tensor_before", "joined_by", "starts"]].tolist() == ["relu:output:0", "golden_tensor", True]
    assert last[["rel_l2_error_before", "rel_l2_error_after"]].tolist() == pytest.approx([0.001, 0.2], rel=1e-3)
    assert changes(ma.regressions(after, before)) == [
        ("x", "same"),
        ("conv", "added"),
        ("bn", "added"),
        ("relu", "improved"),
    ]


def test_a_regression_starts_once_whatever_the_row_order():
    before = with_errors({"a": 1e-4, "b": 2e-4, "c": 3e-4})
    after = with_errors({"a": 1.4e-4, "b": 0.1, "c": 0.2})
    joined = ma.regressions(before[::-1], after.sample(frac=1, random_state=1))
    assert changes(joined) == [("a", "same"), ("b", "regressed"), ("c", "regressed")]
    assert joined["starts"].tolist() == [False, True, False]


def test_rounding_is_the_same():
    golden = {f"op{i}": normal(size, seed=i) for i, size in enumerate([1, 2, 3, 50, 5000] * 4)}
    exact = ma.compare(golden, golden)
    first, second = (
        ma.compare({name: noisy(x, 2e-4, seed).astype(np.float16) for name, x in golden.items()}, golden)
        for seed in (1, 2)
    )
    for pair in ((first, second), (second, first), (exact, first), (first, exact)):
        assert set(ma.regressions(*pair)["change"]) == {"same"}


def test_a_new_nan_or_an_unreadable_tensor_is_a_regression():
    golden = {"a": [1.0, 2.0], "b": [1.0, 2.0], "c": [1.0, 2.0]}
    before, after = ma.compare(golden, golden), ma.compare({"a": [1.0, np.nan], "b": [1.0, 2.0, 3.0]}, golden)
    assert changes(ma.regressions(before, after)) == [("a", "regressed"), ("b", "regressed"), ("c", "removed")]
    assert changes(ma.regressions(after, before)) == [("a", "improved"), ("b", "improved"), ("c", "added")]


def test_unrelated_tables_are_refused():
    with pytest.raises(ma.DumpError, match="share no tensor"):
        ma.regressions(with_errors({"a": 0}), with_errors({"b": 0}))


def stepped(bad_from):
    golden = {"a": normal(20, 30), "b": normal(20, 30, seed=1)}
    runs = [
        dump_at(golden | {"b": golden["b"] * (1 + 0.1 * step * (step >= bad_from))}, step=step) for step in range(4)
    ]
    return ma.compare(pd.concat(runs), golden)


def test_steps():
    table = stepped(2).sample(frac=1, random_state=0)
    assert ma.first_diverging_step(table) == 2
    assert ma.first_diverging_step(stepped(9)) is None
    assert ma.diagnose(table)["step"].tolist() == [2, 3]
    assert ma.error_over_time(table, "b")["rel_l2_error"].tolist() == pytest.approx([0, 0, 0.2, 0.3])
    assert ma.error_over_time({"old": stepped(9), "new": table}, "b")["build"].tolist() == ["old"] * 4 + ["new"] * 4
    assert ma.regressions(stepped(3), table).query("change != 'same'")[["step", "op"]].values.tolist() == [[2, "b"]]
    with pytest.raises(ma.DumpError, match="no steps"):
        ma.first_diverging_step(with_errors({"a": 0}))


def test_only_the_rank_that_spoils_a_collective_is_blamed():
    parts = [normal(20, 30, seed=rank) for rank in range(4)]
    spoiled = [part * (1.3 if rank == 2 else 1) for rank, part in enumerate(parts)]
    types = {"mm": "MatMul", "sum": "HcomAllReduce"}
    sides = [
        pd.concat(dump_at({"mm": part, "sum": sum(side)}, types, rank=rank) for rank, part in enumerate(side))
        for side in (spoiled, parts)
    ]
    table = ma.compare(*sides)
    assert suspects(table) == ["mm"]
    assert set(table.query("op == 'sum'")["verdict"]) == {"affected"}
    assert ma.differing_ranks(table)[["rank", "op", "ranks_alike"]].values.tolist() == [[2, "mm", 1]]


def test_weights_that_training_has_changed_are_not_new_suspects():
    w, types = normal(20, 30), {"w": "Parameter", "update": "ApplyMomentum", "grad": "MatMul"}
    golden = {"w": w, "grad": normal(20, 30, seed=1), "update": w}
    first = golden | {"grad": golden["grad"] * 1.5, "update": noisy(w, 0.05)}
    second = {name: noisy(values, 0.05) for name, values in golden.items()}
    table = ma.compare(pd.concat([dump_at(first, types, step=0), dump_at(second, types, step=1)]), golden)
    assert ma.diagnose(table)[["op", "step"]].values.tolist() == [["grad", 0]]
    assert set(table.query("step == 1")["verdict"]) == {"affected"}
