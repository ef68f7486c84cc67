"""The live widgets, clicked in JupyterLab and Notebook 7."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import msacc_nb as ma
from tests.support.browser import Jupyter, new_page, until
from tests.support.explorer_page import ExplorerPage

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def jupyter(browser, tmp_path_factory):
    with Jupyter(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture
def page(browser, jupyter):
    with new_page(browser, jupyter.url, height=3600) as page:
        yield page
        assert [error for error in page.errors if "blob:" in error] == []  # ours, and not Jupyter's own


@pytest.fixture(scope="module")
def setup(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "table.parquet"
    table.to_parquet(path)
    return f"import msacc_nb as ma, pandas as pd\ntable = pd.read_parquet({str(path)!r})"


def hold_until(gate):
    return f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)"


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_clicks_reach_python_and_python_reaches_the_page(jupyter, page, setup, table, run, app):
    with jupyter.notebook(page, [setup, "w = ma.explore(table); w"], app) as kernel:
        view = ExplorerPage(page)
        view.expect_inspected(run.culprit)
        expect(page.locator("[class^=msacc-static]")).to_be_hidden()

        view.search.fill("layer4")
        expected = table[table["tensor"].str.contains("layer4")]["tensor"].tolist()
        expect(view.rows.first).to_contain_text("layer4")
        view.rows.first.click()
        for _ in range(5):
            view.grid.press("ArrowDown")
        kernel.expect("w.selected.tensor == w.to_frame().tensor.iloc[5]", True)
        assert set(expected) <= set(kernel.run(expression="w.to_frame().tensor.tolist()"))
        view.expect_inspected(kernel.run(expression="w.selected.tensor"))

        view.root.get_by_label("Note").fill("查一下")
        view.root.get_by_label("Note").press("Enter")
        view.button("Dismiss").click()
        kernel.expect("[list(w.notes.values()), len(w.dismissed)]", [["查一下"], 2])

        kernel.run("w.search = ''; w.selected = table.iloc[-1]")
        expect(view.selected).to_have_attribute("aria-rowindex", str(len(table) + 1))
        expect(view.search).to_have_value("")

        view.expect_inspected(table["tensor"].iloc[-1])
        kernel.run("asked = []; w.on_msg(lambda _, request, __: asked.append(request['name']))")
        view.grid.evaluate(
            "e => { for (let i = 0; i < 40; i++) e.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowUp'})) }"
        )
        view.expect_inspected(table["tensor"].iloc[-41])
        assert kernel.run(expression="sum(name.startswith('tensor/') for name in asked)") <= 2


def test_it_paints_while_the_kernel_is_busy_and_again_after_a_reload(jupyter, page, setup, tmp_path):
    gate = tmp_path / "gate"
    with jupyter.notebook(page, [setup, "w = ma.explore(table); w", hold_until(gate)]) as kernel:
        view = ExplorerPage(page)
        try:
            expect(view.selected).to_be_visible()
            expect(view.overview.locator(".ma-ring")).to_be_visible()
        finally:
            gate.touch()
        kernel.run("w.search = 'maxpool'")
        page.evaluate("jupyterapp.commands.execute('docmanager:save')")
        until(lambda: "suspects" in kernel.path.read_text("utf-8"), "the saved notebook")
        assert len(json.dumps(json.loads(kernel.path.read_text("utf-8"))["cells"])) < 30_000
        page.reload()
        expect(view.rows.first).to_contain_text("pool")
        expect(view.overview.locator(".point").first).to_be_attached()


def test_a_box_paints_while_the_kernel_is_busy_and_hides_its_static_view(jupyter, page, setup, tmp_path):
    gate = tmp_path / "gate"
    box = "from ipywidgets import VBox\nw = ma.explore(table)\nbox = VBox([w])\ndisplay(box)"
    with jupyter.notebook(page, [setup, box + "\n" + hold_until(gate)]) as kernel:
        view = ExplorerPage(page)
        try:
            expect(view.selected).to_be_visible()
            expect(view.overview.locator(".ma-ring")).to_be_visible()
            expect(page.locator("[class^=msacc-static]")).to_contain_text("suspect")
            expect(page.locator("[class^=msacc-static]")).to_be_hidden()
        finally:
            gate.touch()
        kernel.run("box.children = []; w.close()")
        expect(view.root).to_have_count(0)
        expect(page.locator("[class^=msacc-static]")).to_be_hidden()


def test_notebook_7_does_not_squeeze_a_tall_explorer(jupyter, page, setup, run):
    with jupyter.notebook(page, [setup, "ma.explore(table)"], "notebook"):
        view = ExplorerPage(page)
        view.expect_inspected(run.culprit)
        view.root.get_by_role("button", name="unmatched").first.click()
        output = page.locator(".jp-mod-outputsScrolled .jp-Cell-outputArea")
        assert output.bounding_box()["height"] > view.root.bounding_box()["height"]


def test_a_click_on_a_bar_shows_that_channel(jupyter, page, setup):
    with jupyter.notebook(page, [setup, "ma.explore(table)"]):
        view = ExplorerPage(page)
        panel = view.inspector.locator(".ma-panel", has_text="By channel")
        place = view.hover(panel.locator(".bars .point").nth(29))
        expect(panel.locator(".hovertext").first).to_be_visible()
        page.mouse.click(*place)
        expect(view.inspector).to_contain_text("Exact values of [0, 29, 0:20, 0:20]")


def test_two_explorers_two_views_and_a_dashboard(jupyter, page, setup):
    cells = [
        setup
        + "\nfrom msacc_nb.widgets import *\nfrom ipywidgets import VBox\ngrid, other = Table(table), Table(table)",
        "VBox([grid, Neighbourhood(grid), Overview(grid, view='heatmap')])",
        "grid",
        "other",
    ]
    with jupyter.notebook(page, cells) as kernel:
        expect(page.locator(".msacc")).to_have_count(5)
        first, graph, plot, second, other = (ExplorerPage(page, number) for number in range(5))
        untouched = other.selected.text_content()
        first.grid.press("Home")
        expect(second.selected).to_have_attribute("aria-rowindex", "2")
        expect(graph.neighbourhood).to_contain_text(kernel.run(expression="table.op[0]"))
        place = plot.hover(plot.overview.locator(".nsewdrag"), 0.9, 0.75)
        expect(plot.overview.locator(".ma-tip")).to_be_visible()
        page.mouse.click(*place)
        kernel.expect("grid.selected.step", 1)
        assert other.selected.text_content() == untouched
        closed = first.grid.element_handle()
        first.grid.press("End")
        kernel.run("grid.close()")
        expect(page.get_by_role("grid")).to_have_count(1)
        closed.evaluate("e => e.dispatchEvent(new Event('scroll'))")  # one can still be queued, and must not raise


def test_inspector_zooms_to_exact_values_and_follows_a_moved_dump(jupyter, page, tmp_path):
    golden = np.zeros((3, 600, 700), np.float32)
    actual = golden.copy()
    actual[1, 300, 350] = 1.25
    for side, array in (("actual", actual), ("golden", golden)):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "x.npy", array)
    ma.compare(tmp_path / "actual", tmp_path / "golden").to_parquet(tmp_path / "result.parquet")
    (tmp_path / "actual").rename(tmp_path / "moved")
    with jupyter.notebook(
        page, [f"import msacc_nb as ma\nma.explore({str(tmp_path / 'result.parquet')!r}, selected='x')"]
    ):
        view = ExplorerPage(page)
        view.inspector.get_by_label("New folder of the actual dump").fill(str(tmp_path / "moved"))
        view.button("Load from here").click()
        expect(view.inspector).to_contain_text("Reduced view:")
        expect(view.inspector.locator(".ma-worst")).to_contain_text("[1, 300, 350]1.25")
        view.drag(view.inspector.locator(".nsewdrag").nth(2), (0.42, 0.4), (0.58, 0.6))
        expect(view.inspector).to_contain_text(re.compile(r"Reduced view of \[0:3, 2\d\d:3\d\d, 2\d\d:4\d\d\]"))
        view.inspector.get_by_label("Index on axis 0").fill("1")
        expect(view.inspector).to_contain_text("Exact values of [1, ")
        view.inspector.get_by_role("button", name="[1, 300, 350]").click()
        expect(view.inspector).to_contain_text("[1, 292:308, 334:366]")
        view.hover(view.inspector.locator(".nsewdrag").first, 16.5 / 32, 8.5 / 16)
        expect(view.inspector.locator(".ma-tip").first).to_have_text("[1, 300, 350]actual 1.25golden 0|error| 1.25")
