// The Filter menu: a list of values for each facet, and a range on any metric.

import { h, select } from "./dom.js";
import { count } from "./format.js";
import { OP_CLASS } from "./rows.js";

const MOST_VALUES = 1000;

export async function filterPanel(store) {
  const { category, facets, classes } = store.summary;
  const names = [...new Set([category, ...facets])].filter(Boolean);
  await store.load(names);
  const lists = names.map((name) => facet(store, name, tally(store.columns.get(name))));
  const opClasses = Object.keys(classes).map((name) => [name]);
  if (opClasses.length) lists.splice(2, 0, facet(store, OP_CLASS, opClasses));
  return [range(store), h("div.ma-facets", lists)];
}

/** [value, how many rows have it], in order. */
function tally({ numbers, codes, values }) {
  const counts = new Map();
  for (const key of numbers ?? codes) if (!Number.isNaN(key)) counts.set(key, (counts.get(key) ?? 0) + 1);
  return [...counts].sort(([a], [b]) => a - b).map(([key, total]) => [values ? values[key] : key, total]);
}

function facet(store, name, entries) {
  const chosen = () => (Array.isArray(store.get("filters")[name]) ? store.get("filters")[name] : []);
  const toggle = (value, isOn) =>
    store.setEntry("filters", name, isOn ? [...chosen(), value] : chosen().filter((other) => other !== value));
  const item = ([value, total]) =>
    h(
      "label",
      { title: value },
      h("input", {
        type: "checkbox",
        checked: chosen().includes(value),
        onchange: (event) => toggle(value, event.target.checked),
      }),
      h("span.ma-clipped", String(value) || "(none)"),
      total && h("span.ma-quiet", count(total)),
    );
  return h(
    "div.ma-facet",
    { role: "group", "aria-label": name },
    h("div.ma-label", name.replace("_", " ")),
    h("div", entries.slice(0, MOST_VALUES).map(item)),
  );
}

function range(store) {
  const names = Object.keys(store.summary.columns).filter((name) => store.summary.columns[name].numeric);
  let name = store.summary.mainColumn ?? names[0];
  const apply = () => {
    const typed = Object.entries(bounds).filter(([, input]) => input.value.trim());
    for (const input of Object.values(bounds))
      input.setAttribute("aria-invalid", !Number.isFinite(Number(input.value)));
    const valid = typed.map(([end, input]) => [end, Number(input.value)]).filter(([, bound]) => Number.isFinite(bound));
    store.setEntry("filters", name, Object.fromEntries(valid));
  };
  const bound = (label) =>
    h("input", { "aria-label": label, placeholder: label, inputmode: "decimal", oninput: apply });
  const bounds = { min: bound("at least"), max: bound("at most") };
  const choose = (chosen) => {
    name = chosen;
    for (const [end, input] of Object.entries(bounds)) input.value = store.get("filters")[name]?.[end] ?? "";
  };
  choose(name);
  return h(
    "div.ma-range",
    select(
      "Column to limit",
      names.map((one) => [one, one]),
      name,
      choose,
    ),
    bounds.min,
    bounds.max,
  );
}
