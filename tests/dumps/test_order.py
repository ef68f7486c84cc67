"""Files that do not record when their op ran."""

import os
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import msacc_nb as ma
from msacc_nb.cli import main
from tests.support.ge import START, graph_op, write_graph
from tests.support.layer import NAMES, chain, saved
from tests.support.msprobe import write_pt

FAULTY, GOLDEN = chain(faulty="o_proj"), chain("float32")
SHUFFLED = [NAMES[position] for position in (6, 2, 7, 0, 4, 1, 5, 3)]
QUICK = 1e-5


def outcome(table):
    return set(table["ordered_by"].dropna()), ma.diagnose(table).query("op != '(order unknown)'")["op"].tolist()


def renamed(names):
    return [dict(zip(names, run.values(), strict=True)) for run in (FAULTY, GOLDEN)]


def test_a_leading_counter_outranks_times(tmp_path):
    names = [f"{number}_{name}" for number, name in enumerate(NAMES, 7)]
    actual, golden = renamed(names)
    table = ma.compare(saved(tmp_path / "a", actual, names[::-1], gap=1), saved(tmp_path / "g", golden))
    assert outcome(table) == ({"counter"}, [names[4]])


@pytest.mark.parametrize("pattern", ["t{0:03d}-{1}", "{1}_{0}", "op{0}", "h.{2}.step.{3}"])
def test_other_numbers_give_the_order_where_nothing_else_does(tmp_path, pattern):
    names = [pattern.format(number, name, *divmod(number, 3)) for number, name in enumerate(NAMES, 7)]
    table = ma.compare(*(saved(tmp_path / side, run) for side, run in zip("ag", renamed(names), strict=True)))
    assert outcome(table) == ({"numbers"}, [names[4]])
    assert "numbers in the files' names" in ma.finding(table)


@pytest.mark.parametrize("pattern", ["grad_layer{0}", "ln{2}_layer{1}"])
def test_numbers_that_count_something_else_yield(tmp_path, pattern):
    names = [pattern.format(9 - number, *divmod(number, 2)) for number in range(8)]
    actual, golden = renamed(names)
    table = ma.compare(saved(tmp_path / "a", actual, gap=1), saved(tmp_path / "g", golden, gap=1))
    assert outcome(table) == ({"times"}, [names[4]])
    assert outcome(ma.compare(saved(tmp_path / "a", actual), golden)) == ({"golden"}, [names[4]])


def test_one_file_with_no_number_leaves_the_others_their_order(tmp_path):
    names = [*(f"{number}_{name}" for number, name in enumerate(NAMES[:-1])), "logits"]
    table = ma.compare(*(saved(tmp_path / side, run) for side, run in zip("ag", renamed(names), strict=True)))
    assert outcome(table) == ({"numbers", "unknown"}, ["4_o_proj"])


def test_the_golden_gives_the_order(tmp_path):
    actual = saved(tmp_path / "a", {**FAULTY, "extra": FAULTY["act"]}, [*SHUFFLED, "extra"], gap=1)
    timed = saved(tmp_path / "g", {f"{name}.0.{START + n}": GOLDEN[name] for n, name in enumerate(NAMES)})
    for golden in (GOLDEN, timed):
        table = ma.compare(actual, golden)
        assert outcome(table) == ({"golden"}, ["o_proj"])
        assert table["op"].tolist() == [*NAMES, "extra"]
    (actual / "attn.npy").unlink()
    assert ma.compare(actual, GOLDEN)["op"].tolist() == [*NAMES, "extra"]


def test_a_graph_gives_the_order(tmp_path):
    inputs = {name: [f"{before}:0"] for before, name in pairwise(NAMES)}
    graph = write_graph(tmp_path / "g.json", [graph_op(name, inputs=inputs.get(name, ())) for name in SHUFFLED])
    for option in ("graph", "golden_graph"):
        table = ma.compare(saved(tmp_path / "a", FAULTY), saved(tmp_path / "g", GOLDEN), **{option: graph})
        assert (outcome(table), table["op"].tolist()) == (({"graph"}, ["o_proj"]), NAMES)


@pytest.mark.parametrize("gaps", [(1, 0), (0, 1), (1, 1), (QUICK, QUICK), (1, QUICK)])
def test_credible_times_give_the_order(tmp_path, gaps):
    table = ma.compare(saved(tmp_path / "a", FAULTY, gap=gaps[0]), saved(tmp_path / "g", GOLDEN, gap=gaps[1]))
    assert outcome(table) == ({"times"}, ["o_proj"])
    assert "times of writing" in ma.finding(table)


def test_files_saved_in_a_loop_keep_their_order_whatever_their_format(tmp_path):
    for side, run in (("a", FAULTY), ("g", GOLDEN)):
        (tmp_path / side).mkdir()
        for number, (name, value) in enumerate(run.items()):
            (np.save if number % 2 else write_pt)(tmp_path / side / (name + ".pt" * (1 - number % 2)), value)
    table = ma.compare(tmp_path / "a", tmp_path / "g")
    is_listed_as_written = [name.partition(".")[0] for name in os.listdir(tmp_path / "a")] in (NAMES, NAMES[::-1])
    assert outcome(table) == (({"unknown"}, []) if is_listed_as_written else ({"times"}, ["o_proj"]))


UNKNOWN = {
    "one time": ((None, 0), (None, 0)),
    "copied by name": ((sorted(NAMES), 1), (sorted(NAMES), 1)),
    "and one touched": (([*sorted(NAMES)[1:], min(NAMES)], 1), (sorted(NAMES), 1)),
    "by several threads": tuple(([sorted(NAMES)[int(n)] for n in order], 1) for order in ("10325476", "02143657")),
    "a quick copy": ((SHUFFLED, QUICK), (None, 0)),
    "the sides disagree": ((SHUFFLED, 1), (None, 1)),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_with_no_order_nobody_is_blamed_and_the_run_fails(tmp_path, capsys, case):
    actual, golden = saved(tmp_path / "a", FAULTY, *UNKNOWN[case][0]), saved(tmp_path / "g", GOLDEN, *UNKNOWN[case][1])
    table = ma.compare(actual, golden)
    for judged in (table, ma.judge(table, sensitivity=50)):
        assert outcome(judged) == ({"unknown"}, [])
    assert set(table.query("verdict == 'affected'")["op"]) == set(NAMES[4:])
    with pytest.raises(AssertionError, match=r"order of execution is unknown.*number the files"):
        ma.assert_healthy(table)
    assert main(["compare", "-m", str(actual), "-g", str(golden), "-out", str(tmp_path / "out"), "--check"]) == 1
    assert "4 tensors off, in an unknown order" in capsys.readouterr().out
    ma.assert_healthy(saved(tmp_path / "ok", chain(), *UNKNOWN[case][0]), golden)
    assert ma.diagnose(ma.compare({name: actual / f"{name}.npy" for name in NAMES}, golden))["op"].item() == "o_proj"


def test_a_copy_in_the_folders_own_order_is_not_believed(tmp_path):
    for side, run in (("a", FAULTY), ("g", GOLDEN)):
        listed = [name.removesuffix(".npy") for name in os.listdir(saved(tmp_path / side, run))]
        saved(tmp_path / side, run, listed, gap=QUICK)
    assert outcome(ma.compare(tmp_path / "a", tmp_path / "g")) == ({"unknown"}, [])


def test_times_that_put_layers_out_of_turn_are_not_believed(tmp_path):
    names = [f"h.{layer}.{name}" for layer in range(4) for name in ("up", "down")]
    order = [names[position] for position in (6, 2, 7, 0, 4, 1, 5, 3)]
    assert set(ma.read_dump(saved(tmp_path / "a", chain(names=names), order, gap=1))["ordered_by"]) == {"unknown"}
    assert ma.read_dump(saved(tmp_path / "b", chain(names=names), gap=1))["op"].tolist() == names


def test_neither_a_safetensors_file_nor_one_time_in_all_names_is_an_order(tmp_path):
    for side, run in (("a", FAULTY), ("g", GOLDEN)):
        save_file(run, tmp_path / f"{side}.safetensors")
        saved(tmp_path / side, {f"{name}.0.{START}": value for name, value in run.items()})
    for suffix in (".safetensors", ""):
        assert outcome(ma.compare(tmp_path / f"a{suffix}", tmp_path / f"g{suffix}")) == ({"unknown"}, [])


def test_what_any_order_would_blame_is_blamed(tmp_path):
    table = ma.compare(saved(tmp_path / "a", chain(faulty="down")), saved(tmp_path / "g", GOLDEN))
    assert outcome(table) == ({"unknown"}, ["down"])
    for side, run in (("a2", FAULTY), ("g2", GOLDEN)):
        inputs = {f"{name}.input.0": run[before] for before, name in pairwise(NAMES)}
        saved(tmp_path / side, run | inputs)
    assert outcome(ma.compare(tmp_path / "a2", tmp_path / "g2")) == ({"unknown"}, ["o_proj"])


def test_a_fault_that_fades_does_not_pass_for_error_that_builds_up(tmp_path):
    noise = np.random.default_rng(1).normal(size=(16, 32))
    errors = dict(zip(NAMES, (0, 0.1, 0.04, 0.015, 0.006, 0.002, 0.001, 0), strict=True))
    actual = {name: (GOLDEN[name] + error * noise).astype("float16") for name, error in errors.items()}
    assert (
        ma.compare(saved(tmp_path / "a", actual), saved(tmp_path / "g", GOLDEN)).set_index("op").verdict["norm"] != "ok"
    )


@given(names=st.permutations(NAMES), faulty=st.sampled_from(NAMES))
def test_no_naming_makes_an_innocent_op_the_suspect(tmp_path_factory, names, faulty):
    home = tmp_path_factory.getbasetemp()
    actual, golden = chain(faulty=faulty, names=names), chain("float32", names=names)
    table = ma.compare(saved(home / "named-a", actual), saved(home / "named-g", golden))
    assert set(ma.diagnose(table)["op"]) <= {faulty, "(order unknown)"}
    assert set(table.query("verdict != 'ok'")["op"]) == set(names[names.index(faulty) :])
