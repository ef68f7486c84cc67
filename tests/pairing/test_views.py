"""Views: read as NumPy would make them, stored whole, and given back as `mapping=`."""

import gc
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from msacc_nb.core import LayoutError
from msacc_nb.core.expressions import concat, parse, source
from tests.support.runs import passes
from tests.support.stacks import as_parts, fused, goldens, renamed, stack

GOLDEN = stack(layers=3)
PORT = renamed(fused(stack(layers=3, dtype="float16"), groups=4))
SAME = ["tensor", "golden_tensor", "status", "rel_l2_error", "verdict"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_any_stretch_of_any_expression_is_numpys(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4)))
    first = array = np.random.default_rng(0).integers(-3, 4, shape).astype(float)
    view = source(0, shape)
    for _ in range(data.draw(st.integers(1, 5))):
        axis = data.draw(st.integers(0, array.ndim - 1))
        start = data.draw(st.integers(0, array.shape[axis] - 1))
        order, before = data.draw(st.permutations(range(array.ndim))), (slice(None),) * axis
        change = data.draw(
            st.sampled_from(
                [
                    lambda x: x[(*before, slice(start, None))],  # noqa: B023
                    lambda x: x.transpose(*order),  # noqa: B023
                    lambda x: x.reshape(-1, x.shape[axis]),  # noqa: B023
                    lambda x: concat([-x, x[(*before, slice(start + 1))]], axis),  # noqa: B023
                    lambda x: (x + x[(*before, slice(1))]) * x,  # noqa: B023
                ]
            )
        )
        array, view = change(array), change(view)
    start = data.draw(st.integers(0, array.size - 1))
    stop = data.draw(st.integers(start + 1, array.size))
    read = parse(str(view), (shape,)).read_flat(start, stop, lambda _, box: first[box.slices].copy())
    np.testing.assert_array_equal(read, array.ravel()[start:stop])


@pytest.mark.parametrize(
    "text", ["__import__('os').getcwd()", "t0.sum()", "t1", "t0[::2]", "t0[0]", "t0.reshape(5)", "t0 +", "(" * 999]
)
def test_a_view_is_never_run_as_code(text):
    with pytest.raises(LayoutError, match="does not fit"):
        parse(text, ((2, 3),))


def saved(folder, run):
    folder.mkdir(parents=True)
    for number, (name, value) in enumerate(run.items()):
        np.save(folder / f"{name.replace('/', '_')}.0.{1000 + number}.npy", value)
    return folder


def test_a_list_of_goldens_is_their_concatenation(small_blocks):
    small_blocks(16)
    q, k = np.arange(60.0).reshape(5, 12), -np.arange(20.0).reshape(5, 4)
    actual = {"qk": np.hstack([q, k])[None], "rows": np.vstack([k, k]), "sum": 2 * k}
    mapping = {"qk": ["q", "k"], "rows": ["k", "k:output:0"], "sum": "k + k"}
    assert ma.pair(actual, {"q": q, "k": k}, mapping=mapping)["status"].tolist() == ["compared"] * 3
    table = ma.compare(actual, {"q": q, "k": k}, mapping=mapping)
    assert table["max_abs_error"].tolist() == [0, 0, 0]
    np.testing.assert_array_equal(
        ma.load_pair(table.iloc[0], window=np.s_[:, 1:3, 10:14])[1], actual["qk"][:, 1:3, 10:14]
    )
    wrong = ma.compare(actual, {"q": q, "k": k}, mapping=mapping | {"qk": ["k", "q"], "rows": ["k", "x"]})
    assert wrong["verdict"][0] == "suspect"
    assert "x:output:0, which the dump lacks" in wrong["reason"][1]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_pairs_are_saved_edited_and_given_back(tmp_path, suffix):
    actual = as_parts([{name: x[:, cut] for name, x in PORT.items()} for cut in (np.s_[:7], np.s_[7:8])], "step")
    first, pairs = ma.compare(actual, GOLDEN), ma.pair(actual, GOLDEN, by_value=True)
    path = tmp_path / f"pairs.{suffix}"
    getattr(pairs, {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[suffix])(path)
    again = ma.compare(actual, GOLDEN, mapping=path, by_value=False)
    pd.testing.assert_frame_equal(again[SAME], first[SAME])
    pairs.loc[pairs["op"] == "block/1/both", "golden_tensor"] = "layers.1.up | layers.1.gate"
    edited = ma.compare(actual, GOLDEN, mapping=pairs)
    assert set(edited["op"][edited["rel_l2_error"] > 0.01]) == {"block/1/both"}


@pytest.mark.parametrize("separator", [";", "\t"])
def test_pairs_as_a_spreadsheet_saves_them(tmp_path, separator):
    actual = as_parts([{name: x[:, cut] for name, x in PORT.items()} for cut in (np.s_[:7], np.s_[7:8])], "step")
    first = ma.compare(actual, GOLDEN)
    text = first.astype({"step": float}).rename(columns=str.upper).to_csv(sep=separator, lineterminator="\r\n")
    (tmp_path / "pairs.csv").write_text(f"Pairs of the port\r\n\r\n{text}\r\n", "utf-8-sig", newline="")
    again = ma.compare(actual, GOLDEN, mapping=tmp_path / "pairs.csv", by_value=False)
    pd.testing.assert_frame_equal(again[SAME], first[SAME])


def test_two_columns_of_the_pairs_are_enough():
    first = ma.compare(PORT, GOLDEN)
    again = ma.compare(PORT, GOLDEN, mapping=first[["tensor", "golden_tensor"]])
    pd.testing.assert_frame_equal(again[SAME], first[SAME])


def test_a_damaged_view_costs_its_row():
    pairs = ma.pair(PORT, GOLDEN, by_value=True)
    pairs.loc[pairs["op"] == "block/0/both", "golden_view"] = "concat([t0, t1"
    row = ma.compare(PORT, GOLDEN, mapping=pairs).set_index("op").loc["block/0/both"]
    assert row["status"] == "error"
    assert "Mend its line in mapping=" in row["reason"]


def test_views_of_arrays_last_as_long_as_their_rows():
    run = stack(layers=3, seed=7)
    due = fused(run)["layers.1.both"]
    table = ma.compare(fused(run), run).query("op == 'layers.1.both'")
    del run
    gc.collect()
    np.testing.assert_array_equal(ma.load_pair(table)[1], due)


def test_a_stored_result_loads_its_views_after_a_move_and_notices_a_change(tmp_path):
    actual, golden = saved(tmp_path / "a", PORT), saved(tmp_path / "g", GOLDEN)
    ma.write_result(ma.compare(actual, golden), tmp_path / "result.csv")
    moved = shutil.move(golden, tmp_path / "elsewhere")
    table = ma.relocate(ma.read_result(tmp_path / "result.csv"), golden=moved)
    row = table[table["op"] == "block_2_both"]
    np.testing.assert_array_equal(ma.load_pair(row)[1], fused(GOLDEN, 4)["layers.2.both"])
    np.save(next(moved.glob("layers.2.up.*")), GOLDEN["layers.1.up"])
    with pytest.raises(ma.DumpError, match="has changed since"):
        ma.load_pair(row)


def test_a_damaged_part_is_an_error_that_names_its_file(tmp_path):
    golden = saved(tmp_path / "g", GOLDEN)
    part = next(golden.glob("layers.2.up.*"))
    part.write_bytes(part.read_bytes()[:-50])
    table = ma.compare(saved(tmp_path / "a", PORT), golden)
    assert part.name in table.set_index("op").loc["block_2_both", "reason"]
    assert not passes(table)


@pytest.mark.slow
def test_views_are_measured_in_other_processes(tmp_path):
    dumps = saved(tmp_path / "a", PORT), saved(tmp_path / "g", GOLDEN)
    with ProcessPoolExecutor(1) as pool:
        table = ma.compare(*dumps, executor=pool)
    assert goldens(table)["block_0_both"].count("|") == 1
    assert passes(table)
