// The search box, the menus, and a chip for each filter in force.

import { downloadCsv } from "./csv.js";
import { fill, h, menu } from "./dom.js";
import { filterPanel } from "./filters.js";
import { count, number } from "./format.js";

export function toolbar(store) {
  const search = h("input.ma-search", {
    type: "search",
    role: "searchbox",
    "aria-label": "Search tensors",
    placeholder: "Search names and op types",
    oninput: () => store.set({ search: search.value }),
  });
  const tally = h("span.ma-tally.ma-quiet", { role: "status" });
  const chips = h("div.ma-chips");

  function update() {
    const { rowCount } = store.summary;
    if (search.value !== store.get("search")) search.value = store.get("search");
    tally.textContent =
      store.rows.length < rowCount
        ? `${count(store.rows.length)} of ${count(rowCount)} rows`
        : `${count(rowCount)} rows`;
    fill(
      chips,
      Object.entries(store.get("filters")).map(([name, wanted]) =>
        h(
          "button.ma-chip",
          { title: "Remove this filter", onclick: () => store.setEntry("filters", name) },
          h("span.ma-clipped", describe(name, wanted)),
          "×",
        ),
      ),
    );
  }

  store.onRows(update);
  update();
  return h(
    "div.ma-toolbar",
    search,
    tally,
    menu(store, "Filter", () => filterPanel(store)),
    menu(store, "Columns", () => columnPanel(store)),
    h("button", { title: "Save the rows and columns as shown", onclick: () => downloadCsv(store) }, "CSV"),
    chips,
  );
}

function describe(name, wanted) {
  if (Array.isArray(wanted)) return `${name}: ${wanted.map((value) => (value === "" ? "(none)" : value)).join(", ")}`;
  const [min, max] = [wanted.min, wanted.max].map((bound) => (bound === undefined ? "" : number(bound)));
  return min && max ? `${name}: ${min} to ${max}` : min ? `${name} ≥ ${min}` : `${name} ≤ ${max || "inf"}`;
}

function columnPanel(store) {
  const toggle = (name, isOn) => {
    const others = store.get("columns").filter((other) => other !== name);
    store.set({ columns: isOn ? [...others, name] : others });
  };
  const names = Object.keys(store.summary.columns).filter((name) => name !== "tensor");
  return h(
    "div.ma-column-list",
    names.map((name) =>
      h(
        "label",
        h("input", {
          type: "checkbox",
          checked: store.get("columns").includes(name),
          onchange: (event) => toggle(name, event.target.checked),
        }),
        name,
      ),
    ),
  );
}
