// The selected tensor's values. Python reduces them, and one request is out at a time.

import { Chart, draggedRange } from "./chart.js";
import { afterPaint, fill, h, latest, name, select } from "./dom.js";
import { count, exact, number } from "./format.js";
import { relocationForm } from "./relocation.js";
import { axisControls, closeUp, sliced, zoomed } from "./slicer.js";

const PANEL_HEIGHT = 180;
const ERRORS = [
  ["tensor", "All its error"],
  ["local", "Its own error"],
];

export function inspector(store) {
  const { isLive, take, has } = store.channel;
  const { held = [] } = store.summary; // the rows whose values a report embeds
  const [title, controls, status, notice] = [
    "div.ma-controls",
    "div.ma-controls.ma-slicer",
    "p.ma-status",
    "div.ma-notice",
  ].map((selector) => h(selector));
  const heatmaps = new Chart(store, 250, { tooltip, relayout, doubleclick: showWhole });
  const profile = new Chart(store, PANEL_HEIGHT, isLive ? { click: showBar } : {});
  const [histograms, scatter, cores] = [0, 1, 2].map(() => new Chart(store, PANEL_HEIGHT));
  const [axisChoice, sampleNote, worst] = [h("span"), h("span.ma-hint"), h("div.ma-worst")];
  const panel = (label, extra, content) =>
    h("div.ma-panel", h("div.ma-panel-title", h("span.ma-label", label), extra), content);
  const panels = {
    profile: panel("By channel", [isLive && h("span.ma-hint", "Click a bar to see it alone"), axisChoice], profile.element),
    worst: panel("Worst elements", null, worst),
    histograms: panel("Histograms", sampleNote, histograms.element),
    scatter: panel("Actual against golden", null, scatter.element),
    cores: panel("By core", null, cores.element),
  };
  const body = h(
    "div.ma-inspection",
    { hidden: true },
    controls,
    heatmaps.element,
    status,
    h("div.ma-panels", Object.values(panels)),
  );
  const element = h("section.ma-inspector", title, notice, body);
  let view = null;
  let profileAxis = 0;
  let wanted = ""; // the slicing to show; "" is the whole tensor
  let isLocal = false; // after a replay: against what the model makes of the actual's own inputs

  const holdsLocal = (row) => isLive || has(`local/${row}/`);
  const kind = (row) => (isLocal && holdsLocal(row) ? "local" : "tensor");

  function against(choice) {
    isLocal = choice === "local";
    showWhole();
  }

  function show(slicing) {
    wanted = slicing;
    refresh();
  }

  function showWhole() {
    if (controls.contains(document.activeElement)) document.activeElement.blur();
    show("");
  }

  function showBar({ points: [{ x: start }] }) {
    const [first, second = first + 1] = view.axes[profileAxis].data[0].x;
    show(sliced(view, profileAxis, start, start + second - first));
  }

  function tooltip({ pointNumber: [down, across] = [] }) {
    const sides = view.heatmaps.data.filter((trace) => trace.colorbar);
    const value = (trace, side) =>
      view.digits?.[side]?.[down][across] ?? (side < 2 ? exact : number)(trace.z[down][across]);
    let rest = view.index[down][across];
    const at = view.shape
      .toReversed()
      .map((size) => [rest % size, (rest = Math.floor(rest / size))][0])
      .reverse();
    return [
      h("div.ma-mono", `[${at.join(", ")}]`),
      sides.map((trace, side) => h("div", `${trace.name} `, h("b", value(trace, side)))),
    ];
  }

  function relayout(event) {
    const spans = { x: draggedRange(event, "x"), y: draggedRange(event, "y") };
    if (isLive && (spans.x || spans.y)) show(zoomed(view, spans));
  }

  const build = (row) => (store.cell("change", row) === "removed" ? "before" : "after");

  function drawTitle(row) {
    const canZoom = view?.closeUp && has(`${kind(row)}/${row}/${view.closeUp}`);
    fill(
      title,
      h("span.ma-label", store.summary.kind === "regressions" && row !== null ? `Tensor ${build(row)}` : "Tensor"),
      row !== null && name(view?.local ?? store.cell("tensor", row)),
      view?.hasLocal && holdsLocal(row) && select("Error shown", ERRORS, view.local ? "local" : "tensor", against),
      view && h("span.ma-quiet.ma-shape", `shape ${view.shape.join("×")}`),
      h("span.ma-hint", view && `Drag to ${isLive ? "zoom" : "magnify"}, double-click to reset`),
      canZoom &&
        h("button", { onclick: () => show(view.closeUp) }, view.hasGolden ? "Zoom to worst" : "Zoom to largest"),
      view && wanted && h("button", { onclick: showWhole }, "Whole tensor"),
    );
  }

  function drawProfile(axis) {
    profileAxis = axis;
    const options = view.shape.map((size, one) => [String(one), `axis ${one} (${count(size)})`]);
    fill(
      axisChoice,
      options.length > 1 && select("Channel axis", options, String(axis), (text) => drawProfile(Number(text))),
    );
    return profile.draw(view.axes[axis], { dragmode: false });
  }

  function drawWorst(elements) {
    const line = ({ at, cells }) =>
      h(
        "button.ma-element",
        { disabled: !isLive, onclick: () => show(closeUp(view, at)) },
        [`[${at.join(", ")}]`, ...cells].map((text) => h("span", text)),
      );
    const header = h(
      "div.ma-element.ma-quiet",
      ["at", "actual", "golden", "|error|", "relative"].map((text) => h("span", text)),
    );
    fill(
      worst,
      elements.length
        ? h("div.ma-elements", header, elements.map(line))
        : h("p.ma-message", "Every element equals the golden."),
    );
  }

  function explain(row, { problem, lost }) {
    [view, body.hidden] = [null, true];
    element.setAttribute("aria-busy", false);
    drawTitle(row);
    fill(notice, h("p.ma-message", problem), isLive ? lost?.length && relocationForm(store, lost) : heldTensors());
  }

  function heldTensors() {
    const choice = (row) => h("button", { onclick: () => store.set({ selected: row }) }, name(store.cell("tensor", row)));
    return held.length && h("div.ma-held", h("span.ma-quiet", "Tensors in this report"), held.map(choice));
  }

  function whyNot(row) {
    if (!store.summary.hasValues) return "This table has no tensor values to show.";
    if (isLive) return row === null && "Select a row to see its values.";
    if (has(`tensor/${row}/`)) return false;
    return held.length ? "The report does not hold this tensor's values." : "The report holds no tensor values.";
  }

  const refresh = latest(async (isStale) => {
    const row = store.get("selected");
    if (whyNot(row)) return explain(row, { problem: whyNot(row) });
    element.setAttribute("aria-busy", true);
    if (!view) (drawTitle(row), fill(notice, h("p.ma-message", "Reading the tensor…")));
    let next = await take(`${kind(row)}/${row}/${wanted}`);
    if (next.problem && kind(row) === "local") next = await take(`tensor/${row}/${wanted}`); // it was not replayed
    if (isStale()) return;
    if (next.problem) return explain(row, next);
    [view, body.hidden] = [next, false];
    await drawHeatmaps(row);
    for (const step of laterSteps(row)) {
      await afterPaint();
      if (isStale()) return;
      await step();
    }
  });

  async function drawHeatmaps(row) {
    if (!wanted) drawWorst(view.worst); // the list stays while the user goes through its elements
    panels.worst.hidden = panels.scatter.hidden = !view.hasGolden;
    panels.cores.hidden = !view.hasCores;
    fill(notice);
    // A slider that is being dragged must stay in the page.
    if (isLive && !controls.querySelector("input:active, input:focus-visible"))
      fill(
        controls,
        axisControls(() => view, show),
      );
    await heatmaps.draw(view.heatmaps);
    drawTitle(row);
    const limits = !isLive && view.closeUp && " Other axes and slices need the dumps, and explore() in a notebook.";
    fill(status, view.warning && h("b.ma-warning", `${view.warning} `), h("span.ma-quiet", view.caption, limits));
    sampleNote.textContent = view.sampled ? `of ${count(view.sampled)} random elements` : "";
    element.setAttribute("aria-busy", false);
  }

  function laterSteps(row) {
    const fixed = { dragmode: false };
    const steps = [
      () => drawProfile(view.tellingAxis),
      () => histograms.draw(view.histograms, fixed),
      () => view.hasGolden && scatter.draw(view.againstGolden, fixed),
    ];
    const drawCores = async () => {
      const { figure, problem } = await take(`cores/${row}`);
      await (figure ? cores.draw(figure, fixed) : cores.say(problem));
    };
    return view.hasCores && !wanted ? [...steps, drawCores] : steps;
  }

  store.on(["selected", "_revision"], () => {
    element.setAttribute("aria-busy", true);
    showWhole();
  });
  refresh();
  // A mapping has no values, and beside its table there is no need to say so.
  element.hidden = !store.summary.hasValues && store.get("_parts").length > 1;
  return element;
}
