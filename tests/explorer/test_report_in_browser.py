"""The report, opened from a file with the network blocked."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import msacc_nb as ma
from tests.support.browser import new_page
from tests.support.explorer_page import ExplorerPage
from tests.support.stacks import fused, stack
from tests.support.tables import CHINESE, HOSTILE, LONG, long_table

pytestmark = pytest.mark.browser


@pytest.fixture
def show(browser, tmp_path):
    with ExitStack() as stack:
        page = stack.enter_context(new_page(browser, "file:", width=940, height=2200))

        def show(table):
            page.goto(ma.to_html(table, tmp_path / "report.html").as_uri())
            expect(page.get_by_role("grid")).to_be_visible()
            return ExplorerPage(page)

        yield show
        assert (page.errors, page.blocked) == ([], [])


def test_a_views_parts_are_listed(show):
    golden = stack(layers=3)
    view = show(ma.compare(fused(golden | {"layers.1.up": golden["layers.1.gate"]}), golden))
    view.expect_inspected("layers.1.both")
    for words in ("concat([t0", "t0layers.1.gate:output:0", "t1layers.1.up:output:0"):
        expect(view.neighbourhood).to_contain_text(words)


def test_plot_table_and_graph_select_each_other(show, table, run):
    view = show(table)
    expect(view.page.get_by_text(run.culprit).first).to_be_visible()  # no hidden copy comes first
    expect(view.selected).to_contain_text(run.culprit)
    view.expect_inspected(run.culprit)
    expect(view.inspector).to_contain_text("Other axes and slices need")
    view.button("Zoom to worst").click()
    expect(view.inspector).to_contain_text("Exact values")

    view.click_mark(view.overview.locator(".scatterlayer .trace").last.locator(".point").last)
    suspects = table.index[table["verdict"] == "suspect"]
    expect(view.selected).to_have_attribute("aria-rowindex", str(suspects[-1] + 2))
    view.neighbourhood.get_by_role("group", name="Producers").get_by_role("button").first.click()
    producer = table.query("step == 1 and op == @run.culprit and io == 'input'")["upstream"].iloc[0][0]
    expect(view.selected).to_contain_text(producer)
    expect(view.inspector).to_contain_text("does not hold this tensor's values")
    view.inspector.get_by_role("button", name=run.culprit).first.click()
    expect(view.inspector.locator(".ma-worst")).to_be_visible()

    ring = view.overview.locator(".ma-ring")
    before = ring.get_attribute("style")
    view.grid.press("End")
    expect(view.selected).to_have_attribute("aria-rowindex", str(len(table) + 1))
    expect(ring).not_to_have_attribute("style", before)


def test_filters_and_sorting_agree_with_python(show, table):
    view, widget = show(table), ma.explore(table)

    def check(**settings):
        for name, value in settings.items():
            setattr(widget, name, value)
        expected = widget.to_frame()["tensor"].tolist()
        view.expect_row_count(len(expected))
        expect(view.rows.first).to_contain_text(expected[0])
        assert view.names() == expected[: len(view.names())]

    view.search.fill("BN2 layer")  # a fused op's original name
    check(search="BN2 layer")
    view.grid.get_by_role("columnheader", name="rel_l2_error").click()
    check(sort=("rel_l2_error", "descending"))
    view.search.fill("")
    for name in ("cosine", "verdict", "tensor"):
        view.grid.get_by_role("columnheader", name=name).click()
        check(search="", sort=(name, "ascending"))
    view.button("Filter").click()
    view.root.get_by_role("group", name="step").get_by_role("checkbox").last.check()
    view.root.get_by_label("at most").fill("0.02")
    check(search="", filters={"step": [1], "rel_l2_error": {"max": 0.02}})
    view.root.get_by_role("group", name="op_class").get_by_label("cast").check()
    check(filters=widget.filters | {"op_class": ["cast"]})


def test_sorting_agrees_with_python_on_signs_zeros_ties_and_blanks(show):
    values = [0.0, np.nan, -0.0, 1 + 2e-16, 1.0, -np.inf, 1e-300, -1e-300, np.inf, -2.5, 0.0, -2.25, np.nan, 1e300]
    widget = ma.explore(long_table(len(values)).assign(mine=values), columns=["mine"])
    view = show(widget)
    for direction in ("ascending", "descending"):
        header = view.grid.get_by_role("columnheader", name="mine")
        header.click()
        expect(header).to_have_attribute("aria-sort", direction)
        widget.sort = ("mine", direction)
        assert view.names() == widget.to_frame()["tensor"].tolist()


def test_brushing_filters_the_table(show):
    view = show(long_table(101))
    view.drag(view.overview.locator(".nsewdrag"), (0.3, 0.5), (0.5, 0.5))
    expect(view.root.locator(".ma-chip")).to_contain_text("position: 30 to")
    assert view.names()[0] == "layer30:output:0"
    view.page.mouse.dblclick(*view.hover(view.overview.locator(".nsewdrag"), 0.5, 0.03))
    view.expect_row_count(101)
    view.root.get_by_role("tab", name="By op type").click()
    expect(view.overview.locator(".xtick")).to_have_count(3)
    view.drag(view.overview.locator(".nsewdrag"), (0.4, 0.5), (0.6, 0.5))
    expect(view.root.locator(".ma-chip")).to_have_text(
        f"op_type: {view.overview.locator('.xtick').nth(1).text_content()}×"
    )
    view.root.locator(".ma-chip").click()
    view.expect_row_count(101)


def test_a_healthy_table_with_a_gap_and_an_argument(show):
    table = long_table(40).assign(step=np.arange(40) // 20, status="compared", value="0.1", golden_value="1e-12")
    table.loc[3, ["status", "verdict", "rel_l2_error", "cosine"]] = "missing", "unknown", np.nan, np.nan
    view = show(table)
    assert view.row("layer3:").get_by_text("unknown").evaluate("e => e.scrollWidth <= e.clientWidth")
    view.rows.first.click()
    expect(view.neighbourhood).to_contain_text("0.1 · golden 1e-12")
    view.search.fill("no such name")
    view.root.get_by_role("tab", name="By step and rank").click()
    expect(view.overview.locator(".ytick text").first).to_contain_text("step")
    expect(view.overview.locator(".xtick text").first).to_have_text("0")


def test_a_kernel_case_shows_error_by_core(show):
    table = ma.compare({"x": np.r_[np.ones(48), np.zeros(16)]}, {"x": np.ones(64)})
    panel = show(table.assign(blockdim=4)).inspector.locator(".ma-panel", has_text="By core")
    expect(panel.locator(".bars .point")).to_have_count(4)


def test_awkward_names_and_numbers_show_as_they_are(show, awkward):
    view = show(ma.explore(awkward, notes={"tiny": HOSTILE}, selected="ints"))
    assert {f"{name}:output:0" for name in (HOSTILE, CHINESE, LONG)} <= set(view.names())
    expect(view.inspector.locator(".ma-worst")).to_contain_text("90071992547409939007199254740992")
    expect(view.row("tiny")).to_contain_text("1.00e-8")
    expect(view.row("lonely").get_by_role("gridcell").nth(2)).to_have_text("unmatched")
    expect(view.root.locator(".ma-finding .ma-note")).to_have_text(HOSTILE)
    view.row("nan").click()
    expect(view.inspector).to_contain_text("1 NaN, 1 inf; the first is at [1]")
    view.root.get_by_role("button", name="1 error").click()
    expect(view.root.locator(".ma-gap")).to_contain_text("shapes differ")
    view.root.get_by_role("button", name="1 error").click()
    view.search.fill(HOSTILE)
    expect(view.overview.locator(".scatterlayer .point")).to_have_count(1)
    view.hover(view.overview.locator(".scatterlayer .point"))
    expect(view.overview.locator(".ma-tip")).to_contain_text(HOSTILE)
    assert view.page.evaluate("window.hacked ?? window.Plotly") is None
    assert view.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_csv_export_reads_back(show, awkward):
    view = show(awkward)
    view.button("Columns").click()
    view.root.get_by_label("rmse").check()
    with view.page.expect_download() as download:
        view.button("CSV").click()
    saved = pd.read_csv(download.value.path())
    assert saved["tensor"].tolist() == awkward["tensor"].str.replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(saved[["rmse", "max_abs_error"]], awkward[["rmse", "max_abs_error"]], rtol=1e-14)


def test_a_long_table_draws_only_what_is_in_view(show):
    view = show(long_table(30_000, suspects=[29_000]))
    expect(view.selected).to_contain_text("layer29000:")
    expect(view.overview.locator(".ma-ring")).to_be_visible()
    assert view.rows.count() < 40
    assert view.overview.locator(".point").count() < 2100


def test_other_kinds_of_table(show, run, table, tmp_path):
    expect(show(table.head(0)).root).to_contain_text("The table has no rows")
    expect(show(long_table(3).assign(rel_l2_error=np.nan, cosine=np.nan)).overview).to_contain_text(
        "No row has a value"
    )
    expect(show(ma.read_dump(run.actual)).inspector).to_contain_text("holds no tensor values")
    expect(show(long_table(1).assign(cosine=1 - 1e-15)).rows).to_contain_text("0.999999999")
    mapping = ma.read_mapping(run.graph).dropna(ignore_index=True)
    view = show(mapping)
    view.row(mapping["tensor"][3]).click()
    expect(view.neighbourhood).to_contain_text(mapping["golden_tensor"][3])
    healthy = ma.example("healthy", steps=2, inputs=True, folder=tmp_path / "healthy")
    view = show(ma.regressions(ma.compare(healthy.actual, healthy.golden, graph=healthy.graph), table))
    expect(view.overview.locator(".legend")).to_contain_text("before")
    expect(view.root.locator(".ma-lead").first).to_contain_text(run.culprit)
    view.expect_inspected(run.culprit)
    expect(view.inspector).to_contain_text("Tensor after")
    expect(view.neighbourhood.get_by_role("group", name="Producers")).to_be_visible()


def test_no_number_is_cut_by_the_edge_and_a_button_leads_to_the_rest(show, table):
    view = show(table)
    cut = """grid => [...grid.querySelectorAll('[role=columnheader]')].filter(cell => {
        const [{left, right}, edge] = [cell.getBoundingClientRect(), grid.getBoundingClientRect().right];
        return left < edge - 9 && right > edge + 1;
    }).length"""
    for width in (940, 990, 1040):
        view.page.set_viewport_size({"width": width, "height": 2200})
        view.page.wait_for_function(f"grid => !({cut})(grid)", arg=view.grid.element_handle())
    hidden = view.grid.get_by_role("columnheader", name="op_type")
    expect(hidden).not_to_be_in_viewport(ratio=0.5)
    view.button("Scroll to the right").click()
    expect(hidden).to_be_in_viewport(ratio=0.99)


def test_an_op_of_many_tensors_shows_the_selected_and_the_flagged(show):
    names = [*(f"norm:input:{slot}" for slot in range(9)), "norm:output:0"]
    view = show(ma.explore(long_table(10, suspects=[7]).assign(tensor=names), selected=names[-1]))
    tensors = view.neighbourhood.get_by_role("group", name="Tensors of this op").get_by_role("button")
    expect(tensors).to_contain_text(["input 0", "input 7", "output 0", "7 more"])


def test_with_scripts_off_it_says_how_to_get_more(browser, table, run, tmp_path):
    with new_page(browser, "file:", java_script_enabled=False) as page:
        page.goto(ma.to_html(table, tmp_path / "report.html").as_uri())
        expect(page.get_by_text(run.culprit).first).to_be_visible()
        expect(page.locator("noscript p")).to_be_visible()


def test_a_dismissed_suspect_makes_way_for_the_next(show):
    table = long_table(10, suspects=range(6)).assign(score=np.arange(10.0, 0, -1), dismissed=np.arange(10) == 0)
    table["op_type"] = list("ABCDEFGHIJ")  # else like layers would share a card
    assert ma.explore(table).selected.tensor == "layer1:output:0"
    view = show(table)
    expect(view.selected).to_contain_text("layer1:")
    expect(view.root.locator(".ma-lead")).to_have_count(4)
    view.button("Dismiss").first.click()
    expect(view.root.locator(".ma-lead")).to_have_count(5)


def test_a_replayed_tensor_shows_its_own_error(show, tmp_path):
    run = ma.example(folder=tmp_path)
    view = show(ma.replay(run.actual, run.model, graph=run.graph))
    view.expect_inspected(run.culprit)
    expect(view.inspector).not_to_contain_text("replayed")
    view.inspector.get_by_label("Error shown").select_option(label="Its own error")
    expect(view.inspector).to_contain_text("replayed")
