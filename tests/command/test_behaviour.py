"""Exit codes, errors, safe writing, and the flags that msaccucmp lacks."""

import os
import subprocess
import sys

import numpy as np
import pytest

import msacc_nb as ma
from tests.support.ge import graph_op, write_dump, write_golden, write_graph
from tests.support.graphs import named

GOOD = ([1.0, 2.0, 3.0], [1.0, 2.0, 3.0])
SCALED = ([2.0, 4.0, 6.0], [1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("second", "flags", "code", "words"),
    [
        (GOOD, "--check", 0, "Check passed: 2 of 2"),
        (SCALED, "", 0, "1 suspect"),
        (SCALED, "--check", 1, "1 tensor suspect"),
        (([np.nan], [1.0]), "--check", 1, "1 tensor suspect"),
        (([1.0], [1.0, 2.0]), "--check --min_coverage 0", 1, "unreadable or of another shape"),
        ((None, [1.0]), "--check", 1, "only 1 of 2"),
        (([1.0], None), "--check", 1, "only 1 of 2"),
        ((None, [1.0]), "--min-coverage 50%", 0, "Check passed"),
        ((None, [1.0]), "--min_coverage 0.51", 1, "floor of 51%"),
        (SCALED, "--check --ops a", 0, "Check passed: 1 of 1"),
        (SCALED, "--check --sensitivity 1e-9", 0, "Check passed"),
    ],
)
def test_check(command, chain, second, flags, code, words):
    done = command(f"{chain({'a': GOOD, 'b': second})} {flags}")
    assert (done.code, words in done.out) == (code, True), done.out


@pytest.mark.parametrize("flags", ["-op b", "-s 1", "-r 1,1,1"])
def test_a_chosen_op_is_not_blamed_for_what_it_inherits(command, chain, flags):
    done = command(f"{chain({'a': SCALED, 'b': SCALED})} {flags} --check")
    assert "1 of 1 compared, no suspects" in done.out
    assert done.code == 1 and "1 tensor broken by an earlier op" in done.out


def test_weights_do_not_count_against_coverage(command, tmp_path):
    run = ma.example("healthy", inputs=True, folder=tmp_path / "run")
    assert command(f"compare -m {run.actual} -g {run.golden} -f {run.graph} --min_coverage 1").code == 0


def test_what_the_device_never_runs_does_not_count_against_coverage(command, chain, tmp_path):
    undumped = (None, GOOD[1])
    types = {"weight": "Const", "view": "Reshape"}
    line = chain({"weight": undumped, "a": GOOD, "view": undumped, "b": GOOD}, types)
    write_golden(tmp_path / "golden", "removed", np.float32(GOOD[1]))
    assert "Check passed: 2 of 2" in command(f"{line} --check").out
    write_graph(tmp_path / "graph.json", [graph_op("of_another_model")])
    assert "only 2 of 5" in command(f"{line} --check").out


@pytest.mark.parametrize(("has_golden", "words"), [(True, "passed: 2 of 2"), (False, "only 1 of 3")])
def test_a_group_is_covered_by_its_result(command, chain, tmp_path, has_golden, words):
    line = chain({"a": GOOD, "split": (None, GOOD[1] if has_golden else None)})
    for number, name in enumerate(("first", "last"), 1):
        write_dump(tmp_path / "device", name, [np.float32(GOOD[0])], number=number)
    ops = [graph_op("first", "Op", ["a"], ["split"]), graph_op("last", "Op", ["first"], ["split"], [named("split")])]
    write_graph(tmp_path / "graph.json", [graph_op("a"), *ops])
    assert words in command(f"{line} --check").out


def test_a_saved_result_is_a_baseline(command, chain):
    line = chain({"a": GOOD, "b": ([1.0, 2.0, 3.1], [1.0, 2.0, 3.0])})
    assert command(f"{line} --check --save good.parquet").code == 1
    assert command(f"{line} --check --baseline good.parquet").code == 0


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("-m absent", 3, "absent does not exist"),
        ("-f absent.json", 3, "absent.json does not exist"),
        ("-c absent", 3, "not a folder"),
        ("--baseline absent.csv", 3, "absent.csv does not exist"),
        ("-m old.h5", 2, ".h5"),
        ("-alg Unknown", 2, "names no metric"),
        ("-a nonsense", 2, "NAME:key=value"),
        ("-r 1,99,1", 2, "from 0 to 0"),
        ("-s 99", 2, "no op with id"),
        ("-op absent", 2, "holds no tensor"),
        ("-op a -i 0", 2, "no input 0"),
        ("--save table.txt", 2, ".parquet or .csv"),
        ("--save device/table.csv", 2, "never written to"),
        ("--checkpoint golden/done", 2, "never written to"),
        ("--rtol -1", 2, "rtol"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, chain, flags, code, words):
    done = command(f"{chain({'a': GOOD})} {flags}")
    assert (done.code, done.err.count("\n"), words in done.err) == (code, 1, True), done.err
    assert not done.folder.exists()


@pytest.mark.parametrize("flags", ["-n 3", "-o 0", "-r 1,2", "-r 1,2,1 -s 1", "-op a -map", "-op a -n 0", "-max -1"])
def test_senseless_flags_are_usage_errors(command, chain, flags):
    done = command(f"{chain({'a': GOOD})} {flags}")
    assert done.code == 2 and "usage:" in done.err


@pytest.mark.parametrize("out", ["device", "golden/results", "graph.json"])
def test_nothing_is_written_into_a_dump_or_over_a_file(command, chain, tmp_path, out):
    line = chain({"a": GOOD})
    before = sorted(tmp_path.rglob("*"))
    assert command(line, out=out).code == 2
    assert sorted(tmp_path.rglob("*")) == before


def test_advice_names_flags_and_not_arguments(command, chain):
    chain({"a": ([1.0], None), "b": (None, [1.0])})
    done = command("compare -m device -g golden")
    assert done.code == 2 and "pass -f" in done.err and "graph=" not in done.err


def test_runs_within_one_second_keep_their_own_files(command, chain):
    line = chain({"a": GOOD})
    assert len([command(line, out="same") for _ in range(3)][-1].names()) == 3


def test_control_characters_in_names_do_not_reach_the_terminal(command, chain):
    out = command(chain({"a\x1b[2J": SCALED})).out
    assert "\x1b" not in out and r"a\x1b[2J" in out


def test_a_checkpoint_is_kept(command, chain, tmp_path):
    line = f"{chain({'a': SCALED})} --checkpoint done"
    assert command(line).rows() == command(line).rows()
    assert (tmp_path / "done").stat().st_size


@pytest.mark.slow
def test_a_dask_scheduler_does_the_work(command, chain):
    distributed = pytest.importorskip("distributed")
    line = chain({"a": GOOD, "b": SCALED})
    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        assert command(line, "--scheduler", cluster.scheduler_address).rows() == command(line).rows()
        assert cluster.scheduler.n_tasks > 0


def test_report_from_dumps_and_from_a_result_whose_dumps_moved(command, chain, tmp_path):
    chain({"a": GOOD, "faulty_op": SCALED})
    done = command("report -m device -g golden -f graph.json --save table.csv --title Nightly")
    page = done.file("report_*.html").read_text("utf-8")
    assert (done.code, "faulty_op" in page, "Nightly" in page, str(tmp_path) in page) == (0, True, True, False)
    (tmp_path / "device").rename(tmp_path / "moved")
    assert command("report table.csv -m moved --check --save again.parquet", out="page.html").code == 1
    assert "faulty_op" in (tmp_path / "page.html").read_text("utf-8")
    assert ma.load_tensor(ma.read_result("again.parquet").iloc[1]).tolist() == [2, 4, 6]
    assert command("report -m moved").code == 2


def test_report_from_msaccucmps_csv(command, chain):
    result = command(chain({"a": GOOD, "faulty_op": SCALED})).file("*")
    done = command(f"report {result}")
    assert "1. faulty_op" in done.out and "faulty_op" in done.file("*.html").read_text("utf-8")


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "msacc_nb", "compare", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "--fusion_rule_file" in done.stdout
    assert "argparse" in done.stderr and not any(name in done.stderr for name in ("numpy", "pandas", "numba"))


@pytest.mark.parametrize("flag", ["-out", "--save"])
def test_a_folder_that_cannot_be_written_exits_3_before_any_work(command, chain, tmp_path, monkeypatch, flag):
    line, locked = chain({"a": GOOD}), tmp_path / "locked"
    locked.mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: path != locked)  # root may write anywhere
    done = command(line, out="locked") if flag == "-out" else command(line, flag, locked / "table.csv")
    assert (done.code, done.out) == (3, "")
    assert f"{locked} is not a folder that you can write to. Pass another with {flag}." in done.err
