"""Time the explorer and the report in Chromium, and measure their messages and files.

    python benchmarks/frontend.py [--rows 100000] [--elements 10000000]

It needs the `test` extra and a Chromium on PATH. Times are taken inside the page, and end once a frame is painted.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import msacc_nb as ma

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.browser import Jupyter, chromium, new_page

# Does something to the page, then waits until `isDone` holds and one more frame has been painted.
TIMER = """
window.timed = async (act, isDone) => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const start = performance.now();
  await act();
  for (let i = 0; i < 50 && !isDone(); i++) await null;
  while (!isDone()) await new Promise((resolve) => setTimeout(resolve, 2));
  await frame();
  return performance.now() - start;
};
window.$ = (selector) => document.querySelector(selector);
window.dataRows = () => document.querySelectorAll('.ma-body [role=row]');
"""
ACTIONS = {
    "filter": """(turn) => { const before = $('.ma-tally').textContent;
        return timed(() => { $('.ma-search').value = turn % 2 ? '' : 'conv' + (1 + turn % 4 / 2);
                             $('.ma-search').dispatchEvent(new Event('input')); },
                     () => $('.ma-tally').textContent !== before); }""",
    "sort": """(turn) => { const header = () => document.querySelectorAll('[role=columnheader]')[[0, 2, 3][turn >> 1]];
        const before = header().ariaSort;
        return timed(() => header().click(), () => header().ariaSort !== before); }""",
    "select": """(turn) => { const row = dataRows()[turn + 6];
        return timed(() => row.click(), () => row.ariaSelected === 'true'); }""",
}
RUN_LAST_CELL = """() => { const notebook = jupyterapp.shell.currentWidget.content;
    notebook.activeCellIndex = notebook.widgets.length - 1;
    notebook.activeCell.model.sharedModel.setSource('widget = ma.explore(table); widget');
    return timed(() => void jupyterapp.commands.execute('notebook:run-cell'), () => dataRows().length); }"""
INSPECT = """(row) => timed(() => dataRows()[row].click(),
    () => $('.ma-inspector').ariaBusy === 'false' && $('.ma-inspector .ma-name').title.startsWith('big' + row))"""


def long_table(rows: int, folder: Path) -> pd.DataFrame:
    """The example's comparison, repeated under new names. No two numbers are equal, so nothing compresses unfairly."""
    example = ma.example(folder=folder / "example")
    seed = ma.compare(example.actual, example.golden, graph=example.graph, progress=False)
    table = seed.iloc[np.arange(rows) % len(seed)].reset_index(drop=True)
    blocks = [f"model/block{row // len(seed)}/" for row in range(rows)]
    for name in ("tensor", "op", "golden_tensor"):
        table[name] = [block + cell for block, cell in zip(blocks, table[name], strict=True)]
    for name in ("upstream", "origins"):
        table[name] = [[block + one for one in cell] for block, cell in zip(blocks, table[name], strict=True)]
    random = np.random.default_rng(0)
    for name in table.select_dtypes(float).columns.difference(["rtol", "atol", "noise", "elements"]):
        table[name] *= 1 - random.random(rows) * (1e-4 if name == "cosine" else 0.5)
    table.loc[(table["verdict"] == "suspect") & (table.index > 1000), "verdict"] = "affected"
    return table.assign(order=np.arange(rows))


def large_tensors(elements: int, folder: Path) -> pd.DataFrame:
    random = np.random.default_rng(0)
    for side in ("actual", "golden"):
        (folder / side).mkdir()
    matrix = (elements // 4096, 4096)
    shapes = [(8,), matrix, (elements // 200_704, 64, 56, 56), (elements,), (elements // 4, 4), matrix]
    for number, shape in enumerate(shapes):
        golden = random.standard_normal(shape, np.float32)
        actual = golden.astype(np.float16)
        if number == len(shapes) - 1:
            actual[golden > 0.5] = np.nan
        np.save(folder / "golden" / f"big{number}.npy", golden)
        np.save(folder / "actual" / f"big{number}.npy", actual)
    return ma.compare(folder / "actual", folder / "golden", progress=False)


def time_actions(page, where: str) -> None:
    page.locator(".ma-overview .point").first.wait_for()
    for name, script in ACTIONS.items():
        times = []
        for turn in range(6):
            page.wait_for_timeout(700)  # a person's pace, so that the last action's plots are finished
            times.append(page.evaluate(script, turn))
        report(f"{where}: {name}, median (worst)", f"{statistics.median(times):.0f} ms ({max(times):.0f})", "100 ms")


def report(what: str, figure: str, goal: str = "") -> None:
    print(f"| {what} | {figure} | {goal} |", flush=True)


def live(browser, jupyter: Jupyter, stored: Path, measure) -> int:
    """Returns the size of the largest message."""
    sizes = [0]
    with new_page(browser, jupyter.url) as page:
        page.add_init_script(TIMER)
        page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: sizes.append(len(frame))))
        setup = f"import msacc_nb as ma, pandas as pd\ntable = pd.read_pickle({str(stored)!r})\n"
        setup += "ma.explore; ma.metrics(*ma.load_pair(table.iloc[0]));  # as after compare()"
        with jupyter.notebook(page, [setup, "ready = True"]) as kernel:
            kernel.expect("'ready' in globals()", True)
            measure(page, page.evaluate(RUN_LAST_CELL))
    return max(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--elements", type=int, default=10_000_000)
    arguments = parser.parse_args()
    rows = f"{arguments.rows:,} rows"

    def measure_rows(page, first_paint: float) -> None:
        report(f"live, {rows}: run the cell to first paint", f"{first_paint:.0f} ms", "2,000 ms")
        time_actions(page, "live")

    def measure_inspector(page, _: float) -> None:
        page.locator(".ma-overview .point").first.wait_for()
        for row, shape in list(enumerate(tensors["shape"]))[1:]:
            page.wait_for_timeout(1500)
            what = f"{list(shape)}" + " with NaNs" * bool(tensors["actual_nan"][row])
            report(f"inspector: click to first view of {what}", f"{page.evaluate(INSPECT, row):.0f} ms", "300 ms")

    print("| Measure | Result | Goal |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Jupyter(scratch) as jupyter, chromium() as browser:
        folder = Path(scratch)
        table, tensors = long_table(arguments.rows, folder), large_tensors(arguments.elements, folder)
        table.to_pickle(folder / "rows.pkl")
        tensors.to_pickle(folder / "tensors.pkl")
        largest = live(browser, jupyter, folder / "rows.pkl", measure_rows)
        largest = max(largest, live(browser, jupyter, folder / "tensors.pkl", measure_inspector))
        report("largest message", f"{largest / 1e6:.2f} MB", "2 MB")
        for part in (table.head(44), table.head(5000), table):
            start = time.perf_counter()
            path = ma.to_html(part, folder / "report.html")
            size = f"{path.stat().st_size / 1e6:.1f} MB"
            report(
                f"report, {len(part):,} rows: size (time to write)",
                f"{size} ({time.perf_counter() - start:.1f} s)",
                "8 MB",
            )
        with new_page(browser, "file:") as page:
            page.add_init_script(TIMER + "window.painted = timed(() => {}, () => dataRows().length);")
            page.goto(path.as_uri())
            report(f"report, {rows}: open to first paint", f"{page.evaluate('painted'):.0f} ms", "5,000 ms")
            time_actions(page, "report")


if __name__ == "__main__":
    main()
