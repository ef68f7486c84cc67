import multiprocessing
import os
import signal
import sqlite3
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.core.metrics import FACTS, METRICS
from msacc_nb.measuring import progress, schedule, tasks
from tests.support import tiling
from tests.support.ge import Dumped, write_dump, write_golden

NUMBERS = [*METRICS, *FACTS]


@pytest.fixture
def run(tmp_path):
    rng = np.random.default_rng(1)
    for number in range(8):
        golden = rng.standard_normal((2, 20, 3 + number, 5), np.float32)
        actual = golden.astype("f2")
        if number == 5:
            actual[1, 17, 2, 3], actual[1, 3, 7, 0] = np.nan, np.inf
            actual[0, :4], golden[0, :4] = -np.inf, -1e30
        write_dump(
            tmp_path / "a", f"op{number}", [Dumped(tiling.nc1hwc0(actual), "NC1HWC0", actual.shape)], number=number
        )
        write_golden(tmp_path / "g", f"op{number}", np.asfortranarray(golden) if number % 2 else golden, number=number)
    return tmp_path / "a", tmp_path / "g"


def test_results_do_not_depend_on_the_blocks(run, small_blocks):
    expected = ma.compare(*run)[NUMBERS]
    assert expected["first_nonfinite"][5] == np.ravel_multi_index((1, 3, 7, 0), (2, 20, 8, 5))
    for elements in (16, 100, 512):
        small_blocks(elements)
        pd.testing.assert_frame_equal(ma.compare(*run)[NUMBERS], expected, rtol=1e-9, atol=1e-14)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 5), st.integers(0, 99))
def test_results_are_identical_for_any_threads_and_row_order(run, small_blocks, threads, seed):
    small_blocks(128)
    shuffled = [ma.read_dump(side).sample(frac=1, random_state=seed) for side in run]
    with ThreadPoolExecutor(threads) as pool:
        pd.testing.assert_frame_equal(ma.compare(*shuffled, executor=pool), ma.compare(*run), check_exact=True)


def test_tensors_held_between_the_passes_give_what_shared_ones_do(run, small_blocks, monkeypatch):
    small_blocks(128)
    monkeypatch.setattr(schedule, "_JOBS_TO_GO_ROUND", 100)
    shared = ma.compare(*run)
    monkeypatch.setattr(schedule, "_JOBS_TO_GO_ROUND", 0)
    monkeypatch.setattr(tasks._Passes, "_read_again", None)
    pd.testing.assert_frame_equal(ma.compare(*run), shared, check_exact=True)


class Counting(ThreadPoolExecutor):
    """Counts its tasks, and can be interrupted after some."""

    def __init__(self, interrupt_after=None):
        super().__init__(1)
        self.tasks, self.interrupt_after = [], interrupt_after

    def submit(self, function, *arguments):
        if len(self.tasks) == self.interrupt_after:
            raise KeyboardInterrupt
        self.tasks.append(arguments[0])
        return super().submit(function, *arguments)

    @property
    def jobs(self):
        return sum(map(len, self.tasks))


def test_small_tensors_are_batched_and_a_large_one_is_shared_out(run, small_blocks):
    with Counting() as pool:
        ma.compare(*run, executor=pool)
    assert (len(pool.tasks), pool.jobs) == (1, 8)
    small_blocks(64)
    with Counting() as pool:
        ma.compare(*run, op="op7", executor=pool)
    assert len(pool.tasks) > 8


@pytest.mark.slow
def test_a_process_pool_leaves_dict_arrays_at_home(run):
    goldens = {row.op: ma.load_tensor(row) for row in ma.read_dump(run[1]).itertuples()}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for golden in (run[1], goldens):
            pd.testing.assert_frame_equal(ma.compare(run[0], golden, executor=pool)[NUMBERS], ma.compare(*run)[NUMBERS])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # distributed warns about the worker that we kill
def test_dask_gives_the_same_table_though_a_worker_is_killed(run, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(schedule, "PART_ELEMENTS", 1 << 13)  # a task for each tensor
    expected = ma.compare(*run)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        executor, victims = client.get_executor(), list(client.run(os.getpid).values())[:1]
        submit, submitted = executor.submit, []

        def submit_then_kill(*arguments):
            submitted.append(submit(*arguments))
            if len(submitted) == 6:
                os.kill(victims.pop(), signal.SIGKILL)
            return submitted[-1]

        executor.submit = submit_then_kill
        pd.testing.assert_frame_equal(ma.compare(*run, executor=executor), expected, check_exact=True)
    assert not victims


def test_an_interrupted_comparison_resumes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "PART_ELEMENTS", 1 << 13)
    monkeypatch.setattr(schedule, "_CLUSTER_TASKS_IN_FLIGHT", 1)
    checkpoint = tmp_path / "state" / "run.db"
    with Counting(interrupt_after=5) as pool, pytest.raises(KeyboardInterrupt):
        ma.compare(*run, executor=pool, checkpoint=checkpoint)

    def redone(**options):
        with Counting() as pool:
            table = ma.compare(*run, executor=pool, checkpoint=checkpoint, **options)
        pd.testing.assert_frame_equal(table, ma.compare(*run, **options), check_exact=True)
        return pool.jobs

    assert (redone(), redone(), redone(rtol=0.5)) == (3, 0, 8)
    path = next(run[1].iterdir())
    before = path.stat()
    np.save(path, np.load(path) * 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert redone() == 1


def test_a_checkpoint_overwrites_nothing_and_stays_out_of_the_dump(run, tmp_path):
    notes, database = tmp_path / "notes.txt", tmp_path / "other.db"
    notes.write_text("keep me")
    connection = sqlite3.connect(database)
    connection.execute("CREATE TABLE t (x)")
    connection.close()
    for path in (notes, database, run[0] / "run.db", run[0] / "deeper" / "run.db"):
        with pytest.raises(ma.DumpError, match="checkpoint"):
            ma.compare(*run, checkpoint=path)
    assert notes.read_text() == "keep me"
    assert len(list(run[0].iterdir())) == 8


def test_a_bar_shows_only_on_a_long_run(run, capsys, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 1e9)
    ma.compare(*run)
    assert "Comparing" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    ma.compare(*run)
    assert "Comparing" in capsys.readouterr().err


@pytest.mark.slow
def test_memory_does_not_grow_with_the_tensor(tmp_path, run):
    ma.compare(*run)
    for name, last in (("a.npy", 1), ("g.npy", 0)):
        array = np.lib.format.open_memmap(tmp_path / name, "w+", np.float32, (1 << 26,))
        array[0], array[-1] = 1, last
        del array
    tracemalloc.start()
    table = ma.compare(tmp_path / "a.npy", tmp_path / "g.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.iloc[0][["max_abs_error", "differing", "verdict"]].tolist() == [1, 1, "suspect"]
    assert peak < 128 << 20  # each file is twice that


def test_extra_metrics(run):
    def peak(actual, golden):
        return np.nanmax(golden)

    table = ma.compare(*run, extra_metrics=[peak])
    assert table["peak"][:5].tolist() == table["golden_max"][:5].tolist()
    failing = ma.compare(*run, extra_metrics={"broken": lambda actual, golden: 1 / 0})
    assert failing["broken"].isna().all()
    assert "broken raised ZeroDivisionError" in failing["reason"][0]
    with pytest.raises(ma.DumpError, match="'cosine' is taken"):
        ma.compare(*run, extra_metrics={"cosine": peak})
