import gc
import json
import shutil
import weakref
from types import SimpleNamespace

import ipywidgets
import numpy as np
import pandas as pd
import pytest
import traitlets
from IPython.core.formatters import DisplayFormatter

import msacc_nb as ma
from msacc_nb.widgets import Explorer, Finding, Inspector, Key, Neighbourhood, Overview, Table, component, link
from msacc_nb.widgets.delivery import parcel_of
from tests.support.tables import HOSTILE, LONG, long_table, unpack


def ask(widget, name, **details):
    """What the browser gets for a request."""
    sent = []
    widget.send = lambda header, buffers: sent.extend(buffers)
    widget._handle_custom_msg({"name": name, **details}, [])
    assert max(map(len, sent)) < 2e6
    return unpack(b"".join(sent))


def test_it_is_a_widget_that_opens_on_the_top_suspect(table, run):
    widget = ma.explore(table)
    assert ipywidgets.VBox([widget]).children == (widget,)
    assert widget.row["op"] == run.culprit
    pd.testing.assert_frame_equal(widget.to_frame(), table)


def test_selection_takes_every_spelling_and_keeps_a_key(table):
    widget, row = ma.explore(table), table.query("step == 1 and io == 'output'").iloc[5]
    key = Key(row["scope"], 1, 0, row["tensor"])
    for spelling in (row, key, list(key), key[1:], table.loc[[row.name]], next(table.loc[[row.name]].itertuples())):
        widget.selected = None
        widget.selected = spelling
        assert widget.selected == key
    other = table.query("io == 'output'").iloc[9]
    for name in (other["tensor"], other["op"]):
        widget.selected = key
        widget.selected = name
        assert widget.selected == key._replace(tensor=other["tensor"])  # still in step 1
    with pytest.raises(ma.DumpError, match="Did you mean"):
        widget.selected = other["tensor"] + "x"


def test_selection_goes_by_key_whatever_the_order_and_index(table):
    shuffled = table.sample(frac=1, random_state=1).set_index("tensor")
    first, second = Table(table), Table(shuffled)
    traitlets.link((first, "selected"), (second, "selected"))
    first.set_state({"selected": 40})  # as the browser sends it
    assert (second.row.name, second.row["step"]) == (table["tensor"][40], table["step"][40])


def test_a_click_on_a_repeated_key_stays_on_its_row(table):
    widget = Table(pd.concat([table, table.assign(cosine=0.0)]))
    widget.set_state({"selected": len(table) + 3})
    assert (widget.get_state()["selected"], widget.row["cosine"]) == (len(table) + 3, 0)


def test_components_share_selection_filters_and_notes(table):
    grid = Table(table)
    others = [kind(grid) for kind in (Finding, Overview, Neighbourhood, Inspector, Explorer)]
    subset = Table(table.query("step == 1")[["scope", "step", "rank", "tensor"]])
    link(grid, subset)
    others[1].filters = {"verdict": "suspect"}
    others[2].notes = {table["tensor"][0]: "look"}
    for widget in (grid, *others):
        assert widget.to_frame()["verdict"].tolist() == ["suspect", "suspect"]
        assert list(widget.notes.values()) == ["look"]
    grid.selected = table.iloc[0]
    assert (subset.selected, subset.row) == (grid.selected, None)


@pytest.mark.parametrize(
    ("settings", "query"),
    [
        ({"search": "CONV2d :output"}, "op_type == 'Conv2D' and io == 'output'"),
        ({"filters": {"step": 1, "op_type": ["Add", "Cast"]}}, "step == 1 and op_type in ['Add', 'Cast']"),
        ({"filters": {"rel_l2_error": {"min": 1e-3, "max": 0.05}}}, "1e-3 <= rel_l2_error <= 0.05"),
        ({"filters": {"op_class": "cast"}}, "op_type == 'Cast'"),
    ],
)
def test_to_frame_is_what_pandas_would_select(table, settings, query):
    expected = table.query(query)
    assert 0 < len(expected) < len(table)
    pd.testing.assert_frame_equal(ma.explore(table, **settings).to_frame(), expected)


def test_a_stray_nan_sorts_and_filters_as_the_worst(awkward):
    assert awkward.query("op == 'nan'")["rel_l2_error"].item() == 0
    for sort in (("rel_l2_error", "descending"), ("cosine", "ascending")):
        shown = ma.explore(awkward, sort=sort).to_frame()
        assert (shown["op"].iloc[0], shown["status"].iloc[-1] != "compared") == ("nan", True)
    assert set(ma.explore(awkward, filters={"rel_l2_error": {"min": 0.1}}).to_frame()["op"]) == {"nan", HOSTILE}


def test_names_sort_naturally_and_a_long_one_is_found(awkward):
    shown = ma.explore(long_table(12).iloc[::-1], sort="tensor").to_frame()
    assert shown.index.tolist() == list(range(12))
    assert ma.explore(awkward, search=LONG).to_frame()["op"].tolist() == [LONG]


@pytest.mark.parametrize(
    "settings",
    [
        {"filters": {"nope": [1]}},
        {"filters": {"op": {"min": 1}}},
        {"sort": ("op", "up")},
        {"metric": "op"},
        {"selected": 3},
    ],
)
def test_bad_settings_are_refused(table, settings):
    with pytest.raises(ma.DumpError):
        ma.explore(table, **settings)


def test_notes_and_dismissals_survive_parquet(table, tmp_path):
    widget = ma.explore(table)
    widget.set_state({"notes": {"3": "seen before"}, "dismissed": [3]})
    widget.annotated().to_parquet(tmp_path / "result.parquet")
    again = ma.explore(pd.read_parquet(tmp_path / "result.parquet"))
    key = Key(*table.loc[3, ["scope", "step", "rank", "tensor"]])
    assert (again.notes, again.dismissed) == ({key: "seen before"}, {key})


def test_arrays_are_the_selected_pair(awkward):
    actual, golden = ma.explore(awkward, selected="ints").arrays()
    assert (actual.tolist(), golden.tolist()) == ([2**53 + 1, 7], [2**53, 7])


def test_gaps_are_explained_and_never_look_like_a_pass(awkward):
    found = ask(ma.explore(awkward.query("verdict in ['ok', 'unknown']")), "summary")["finding"]
    gaps = {share["name"]: share["examples"][0] for share in found["shares"] if "examples" in share}
    assert found["tone"] == "warning"
    assert (gaps["unmatched"]["name"], "shapes differ" in gaps["error"]["reason"]) == ("lonely:output:0", True)


def test_edges_stay_within_a_step(table):
    edges = ask(ma.explore(table), "edges")
    for row, upstream in enumerate(table["upstream"]):
        sources = table.iloc[edges["sources"][edges["starts"][row] : edges["starts"][row + 1]]]
        assert sources["tensor"].tolist() == [name for name in upstream if name in set(table["tensor"])]
        assert set(sources["step"]) <= {table["step"][row]}


def test_moved_dumps_give_a_message_and_can_be_found_again(tmp_path):
    run = ma.example(folder=tmp_path / "old")
    widget = ma.explore(ma.compare(run.actual, run.golden, graph=run.graph))
    shutil.move(run.actual, tmp_path / "new")
    assert ask(widget, "tensor/3/")["lost"] == ["actual"]
    assert "does not exist" in ask(widget, "relocate", actual=str(tmp_path / "nowhere"))["problem"]
    assert ask(widget, "relocate", actual=str(tmp_path / "new")) == {}
    assert ask(widget, "tensor/3/")["shape"] == list(widget.to_frame()["shape"][3])


def other_tables(run, table):
    yield ma.read_dump(run.actual)
    yield ma.read_mapping(run.graph)
    yield ma.read_graph(run.graph)
    yield ma.pair(run.actual, run.golden, graph=run.graph)
    yield ma.regressions(table.query("step == 0"), table.query("step == 0").assign(rel_l2_error=0.5))
    yield ma.diagnose(table)
    yield table[["tensor", "cosine"]]
    yield table.assign(rel_l2_error=np.nan, cosine=np.nan)
    yield table.astype({"rel_l2_error": "Float64", "tensor": "string", "verdict": "string"})
    yield table.astype({"op_type": "category", "verdict": "category"})
    yield pd.concat([table, table])
    yield table.head(0)
    yield pd.DataFrame()


def test_every_kind_of_table_gives_every_parcel(run, table, tmp_path):
    for one in other_tables(run, table):
        widget = ma.explore(one)
        contents = widget._contents
        summary = contents.get("summary")
        names = ["aliases", "edges", *(f"column/{name}" for name in summary["columns"])]
        names += [f"plot/{view}/{metric}" for view in summary["views"] for metric in summary["metrics"][:2]]
        assert all(unpack(parcel_of(contents, name)) for name in names + ["tensor/0/"] * bool(len(one)))
        assert summary["rowCount"] == len(widget.to_frame()) == len(one)
        assert ma.to_html(one.head(30), tmp_path / "report.html").stat().st_size > 1e6


def test_a_saved_notebook_holds_the_finding_but_no_data_or_library(table, run, monkeypatch):
    outputs, sizes = [], []
    monkeypatch.setattr(component, "display", lambda bundle, **_: outputs.append(bundle))
    widget = ma.explore(table)
    widget.send = lambda header, buffers: sizes.extend(map(len, buffers))
    widget._ipython_display_()
    static, view = outputs
    assert all(part in static["text/html"] for part in (run.culprit, "2 suspects", "data:image/svg+xml"))
    assert "application/vnd.jupyter.widget-view+json" in view
    assert len(json.dumps([outputs, widget.get_state()])) < 30_000
    assert max(sizes) < 2e6 < sum(sizes) * 2


def test_a_box_leaves_one_static_view_for_each_table(table, awkward, run, monkeypatch):
    outputs, shell = [], SimpleNamespace(display_formatter=DisplayFormatter())
    monkeypatch.setattr(component, "get_ipython", lambda: shell)
    monkeypatch.setattr(component, "display", lambda bundle, **_: outputs.append(bundle["text/html"]))
    grid, closed = Table(table), Table(table)
    box = ipywidgets.VBox([ipywidgets.Label(), ipywidgets.Tab([grid, Overview(grid)]), Finding(awkward), closed])
    closed.close()
    for one in (box, ipywidgets.HBox([ipywidgets.Label()])):
        assert "application/vnd.jupyter.widget-view+json" in shell.display_formatter.format(one)[0]
    assert [run.culprit in html for html in outputs] == [True, False]
    assert "Table" in repr(box) and len(outputs) == 2
    assert not shell.display_formatter.ipython_display_formatter.type_printers


def test_the_step_comes_before_the_metrics(table):
    assert ma.explore(table).columns[:4] == ["tensor", "verdict", "step", "rel_l2_error"]


def test_a_dump_of_statistics_plots_them(table):
    statistics = table[["tensor", "op", "dtype", "shape"]]
    assert [ma.explore(statistics.assign(l2_norm=norm)).metric for norm in (2.0, np.nan)] == ["l2_norm", "elements"]


def test_one_huge_error_does_not_wash_out_the_others():
    table = long_table(20, suspects=[3, 4])
    table.loc[[3, 4], "rel_l2_error"] = 9999, 1
    assert ask(ma.explore(table), "summary")["severity"][4] == 255


def test_a_column_vector_is_profiled_along_its_length():
    table = ma.compare({"x": np.full((8, 1), 2.0)}, {"x": np.ones((8, 1))})
    assert ask(ma.explore(table), "tensor/0/")["tellingAxis"] == 0


def test_what_was_sent_at_the_start_is_not_sent_again_until_a_second_display(table, monkeypatch):
    names = []
    monkeypatch.setattr(component, "get_ipython", object)
    monkeypatch.setattr(component, "display", lambda *_, **__: None)
    monkeypatch.setattr(Table, "send", lambda _, header, buffers: names.append(header["name"]))
    widget, counts = Table(table), []
    for _ in range(3):
        counts.append(names.count("summary"))
        widget._ipython_display_()
    assert counts == [1, 1, 2]


def test_ops_that_the_device_never_runs_are_a_harmless_gap():
    ones = {name: [1.0] for name in ("a", "constant", "crashed")}
    table = ma.compare({"a": [1.0]}, ones)
    table["relation"] = np.where(table["op"] == "constant", "not-run", "")
    widget = ma.explore(table)
    shares = {share["name"]: share["filters"] for share in ask(widget, "summary")["finding"]["shares"]}
    for name, op in (("not-run", "constant"), ("missing", "crashed")):
        widget.filters = shares[name]
        assert widget.to_frame()["op"].tolist() == [op]
    found = ask(ma.explore(table[table["op"] != "crashed"]), "summary")["finding"]
    assert found["tone"] == "good"
    assert "harmless" in found["remarks"][-1]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integers_are_listed_as_integers(dtype):
    table = ma.compare({"x": np.array([10, 10], dtype)}, {"x": np.array([9, 14], dtype)})
    assert ask(ma.explore(table), "tensor/0/")["worst"][0]["cells"][:3] == ["10", "14", "4"]


def test_closing_frees_the_table(table):
    widget = ma.explore(table)
    other, held = Table(widget), weakref.ref(widget._sheet)
    widget.close()
    assert len(other.to_frame()) == len(table)
    other.close()
    gc.collect()
    assert held() is None
