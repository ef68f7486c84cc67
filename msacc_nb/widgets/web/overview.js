// The plot of the whole table. A click selects a row, and a drag filters.

import { Chart, draggedRange } from "./chart.js";
import { afterPaint, badge, fill, h, latest, select } from "./dom.js";
import { cell } from "./format.js";
import { thinned } from "./thinning.js";

const PAUSE = 120;
const SUSPECT_RADIUS = 6;
const TITLES = { order: "Execution order", op_type: "By op type", scope: "By scope", heatmap: "By step and rank" };

export function overview(store) {
  const { views, metrics, category, rowCount, lacking } = store.summary;
  const controls = h("div.ma-controls");
  const ring = h("div.ma-ring", { hidden: true });
  const chart = new Chart(store, 220, {
    tooltip,
    click,
    relayout,
    afterplot: markSelected,
    doubleclick: () => brush(),
  });
  let plot = {};

  const metricColumns = () =>
    ["", "_before", "_after"].map((suffix) => store.get("metric") + suffix).filter((name) => store.has(name));

  /** plotly prefers a small mark to a large one, which would make a suspect in a crowd impossible to click. */
  function rowAt(point, { clientX, clientY } = {}) {
    if (plot.rows) return plot.rows[point.pointNumber[0]]?.[point.pointNumber[1]];
    const { left, top } = chart.element.getBoundingClientRect();
    let [row, nearest] = [point.customdata, SUSPECT_RADIUS];
    for (const { x, y, customdata } of chart.plot.data.filter((_, trace) => plot.series?.[trace]?.keep)) {
      customdata.forEach((candidate, place) => {
        const [across, down] = chart.pixelOf(x[place], y[place]) ?? [];
        const distance = Math.hypot(left + across - clientX, top + down - clientY);
        if (distance < nearest) [row, nearest] = [candidate, distance];
      });
    }
    return row;
  }

  function tooltip(point, event) {
    const row = rowAt(point, event);
    if (!(row >= 0)) return null;
    const lines = metricColumns().map((name) =>
      h("div", `${name} `, h("b", cell(store.cell(name, row))), store.broken(name)?.[row] ? " and NaN or inf" : ""),
    );
    const verdict = store.cell(category, row);
    return [h("div.ma-mono", store.cell("tensor", row)), verdict && badge(verdict, store.colourOf(row)), lines];
  }

  function click({ points, event }) {
    const row = rowAt(points[0], event);
    if (row >= 0) store.set({ selected: row });
  }

  function relayout(event) {
    const range = draggedRange(event, "x");
    if (range && plot.series) brush(Math.max(Math.ceil(range[0]), 0), Math.floor(range[1]));
  }

  /** With no range, clears the filter that a drag made. */
  function brush(min, max) {
    const view = store.get("view");
    if (view === "order")
      store.setEntry("filters", "position", min <= max && { min, max: Math.min(max, rowCount - 1) });
    else if (plot.groups) store.setEntry("filters", view, min <= max && plot.groups.slice(min, max + 1));
    redraw();
  }

  function coordinatesOf(row) {
    if (plot.rows) {
      const [{ x0, dx }] = plot.figure.data;
      const line = plot.rows.findIndex((rows) => rows.includes(row));
      return line >= 0 && [x0 + dx * plot.rows[line].indexOf(row), line];
    }
    const home = plot.series?.findLast((one) => one.style.mode === "markers" && one.rows.includes(row));
    const place = home?.rows.indexOf(row);
    return home && [home.x[place], home.y[place]];
  }

  function markSelected() {
    const point = store.passes[store.get("selected")] && coordinatesOf(store.get("selected"));
    const pixel = point && chart.pixelOf(...point);
    ring.hidden = !pixel;
    if (pixel) Object.assign(ring.style, { left: `${pixel[0]}px`, top: `${pixel[1]}px` });
  }

  function pointsFigure() {
    const data = plot.series.map((series) => {
      const places = thinned(series, store.passes, plot);
      const pick = (array) => places.map((place) => array[place]);
      const inert = series.style.mode === "lines" && { hoverinfo: "skip" };
      return { ...series.style, x: pick(series.x), y: pick(series.y), customdata: pick(series.rows), ...inert };
    });
    const { xaxis, yaxis, legend } = plot.layout;
    const { min = 0, max = rowCount - 1 } = store.get("filters").position ?? {};
    const margin = 0.5 + (max - min) / 100;
    const span = store.get("view") === "order" && {
      range: [min - margin, max + margin],
      ...(max - min < 12 && { dtick: 1 }),
    };
    const changes = {
      xaxis: { ...xaxis, ...span },
      yaxis: { ...yaxis, fixedrange: true },
      legend: { ...legend, itemclick: false, itemdoubleclick: false },
    };
    return { data, layout: { ...plot.layout, ...changes } };
  }

  function heatmapFigure() {
    const [trace] = plot.figure.data;
    const z = trace.z.map((line, down) =>
      line.map((value, across) => (store.passes[plot.rows[down][across]] ? value : NaN)),
    );
    return { data: [{ ...trace, z }], layout: { ...plot.figure.layout, dragmode: false } };
  }

  const redraw = latest(async (isStale) => {
    await afterPaint();
    // Drawing thousands of points holds up the next keystroke, so it waits for a pause.
    if (plot.series && rowCount > 1000) await new Promise((resolve) => setTimeout(resolve, PAUSE));
    const next = await store.fetch(`plot/${store.get("view")}/${store.get("metric") ?? ""}`);
    if (isStale()) return;
    plot = next;
    if (plot.problem) chart.say(plot.problem);
    else await chart.draw(plot.series ? pointsFigure() : heatmapFigure());
    markSelected();
    store.load(metricColumns());
  });

  function drawControls() {
    const tab = (view) =>
      h(
        "button",
        { role: "tab", "aria-selected": view === store.get("view"), onclick: () => store.set({ view }) },
        TITLES[view],
      );
    fill(
      controls,
      h("div.ma-tabs", { role: "tablist" }, views.map(tab)),
      lacking && h("span.ma-quiet.ma-clipped", `No row has a value for ${lacking}.`),
      h(
        "span.ma-hint",
        store.get("view") === "heatmap" ? "Click to select" : "Click to select, drag to filter, double-click to reset",
      ),
      select(
        "Metric",
        metrics.map((name) => [name, name]),
        store.get("metric"),
        (metric) => store.set({ metric }),
      ),
    );
  }

  chart.element.append(ring);
  store.onRows((isSortedOnly) => isSortedOnly || redraw());
  store.on(["selected"], markSelected);
  store.on(["view", "metric"], () => (drawControls(), redraw()));
  drawControls();
  // A mapping has no numbers, and beside its table an empty plot would only take room.
  const isPointless = !metrics.length && store.get("_parts").length > 1;
  if (!isPointless) redraw();
  return h("section.ma-overview", { hidden: isPointless }, controls, chart.element);
}
