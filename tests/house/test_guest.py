"""The library leaves the process as it found it."""

import copy
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.containers import memory
from tests.support.runs import normal


def arrays(seed, factor=1):
    golden = {"a": normal(64, 64, seed=seed), "b": normal(64, 64, seed=seed + 1)}
    return {"a": golden["a"] + 1e-7, "b": golden["b"] * factor}, golden


@pytest.fixture
def kept():
    """Counts the arrays kept since the test began. Reference counts alone must free them."""
    gc.collect()
    before = set(memory._live)
    gc.disable()
    yield lambda: len(set(memory._live) - before)
    gc.enable()


@pytest.mark.slow
def test_it_runs_where_no_cache_can_be_written(tmp_path):
    package = shutil.copytree(Path(ma.__file__).parent, tmp_path / "msacc_nb", ignore=shutil.ignore_patterns("__py*"))
    for path in (package / "core/__pycache__", tmp_path / "home"):
        path.touch()  # a file in place of a folder stops root too
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    code = "import msacc_nb as ma; print(ma.__file__, ma.compare({'x': [2.0]}, {'x': [1.0]})['rel_l2_error'][0])"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [str(package / "__init__.py"), "1.0"], done.stderr
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="caps are read on Linux only")
@pytest.mark.parametrize(("gigabytes", "pool"), [(64, "None"), (4, "None"), (2, "system")])
def test_only_a_tight_cap_changes_arrows_allocator(gigabytes, pool):
    code = f"import os, resource as r; r.setrlimit(r.RLIMIT_AS, ({gigabytes} << 30,) * 2); import msacc_nb"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ARROW")}
    code += "; print(os.environ.get('ARROW_DEFAULT_MEMORY_POOL'))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == pool


@pytest.mark.parametrize("is_on", [True, False])
def test_the_users_functions_find_the_collector_as_the_user_set_it(is_on):
    seen = []
    (gc.enable if is_on else gc.disable)()
    try:
        table = ma.compare(
            *arrays(1),
            rename=lambda name: seen.append(gc.isenabled()) or name,
            extra_metrics={"collects": lambda a, g: gc.isenabled()},
        )
        assert {*seen, *table["collects"], gc.isenabled()} == {is_on}
    finally:
        gc.enable()


@pytest.mark.parametrize("factor", [1, 2, np.nan])
def test_arrays_go_with_their_table(kept, factor):
    table = ma.compare(*arrays(10, factor))
    assert kept() >= 3
    ma.finding(table), ma.load_pair(table.iloc[1])
    del table
    assert kept() == 0


def test_a_loop_of_checks_does_not_grow():
    ma.assert_healthy(*arrays(0))
    tracemalloc.start()
    for seed in range(20):
        ma.assert_healthy(*[{"x": normal(500, 500, seed=seed)}] * 2)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 5e6  # the arrays are 20 MB


KEEPERS = {
    "row": lambda table: table.iloc[1],
    "record": lambda table: table.to_dict("records")[1],
    "tuple": lambda table: list(table.itertuples())[1],
    "iterated": lambda table: list(table.iterrows())[1][1],
    "deep copy": lambda table: copy.deepcopy(table.iloc[1].to_dict()),
    "query": lambda table: table.query("op == 'b'").copy(),
    "indexed": lambda table: table.set_index("tensor").loc["b:output:0"],
    "joined": lambda table: pd.concat([table, table]).tail(1),
    "judged": lambda table: ma.judge(table.drop(columns="excess")).tail(1),
    "regressions": lambda table: ma.regressions(table, table).tail(1),
    "unpickled": lambda table: ma.judge(pickle.loads(pickle.dumps(table.drop(columns="excess")))).tail(1),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_whatever_is_taken_from_a_table_still_loads(keeper):
    row = KEEPERS[keeper](ma.compare(*arrays(20, 2)))
    gc.collect()
    actual, golden = ma.load_pair(row)
    np.testing.assert_array_equal(golden, normal(64, 64, seed=21))
    np.testing.assert_array_equal(actual, golden * 2)


def test_tensor_tables_missing_rows_and_widgets_keep_their_arrays(tmp_path):
    np.save(tmp_path / "first.npy", [1.0])
    table = ma.compare(ma.read_dump({"first": tmp_path / "first.npy", "a": [3.0]}), {"a": [2.0], "absent": [4.0]})
    widget = ma.explore(ma.compare(*arrays(30, 2)))
    gc.collect()
    assert ma.load_pair(table.iloc[1]) == ([3.0], [2.0])
    assert memory.recall(table["golden_path"][2]).view(float) == [4.0]
    assert widget.arrays()[0].shape == (64, 64)
    widget.close()
