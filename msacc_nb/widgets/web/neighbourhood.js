// The selected op between its producers and consumers, what else is known of it, and the user's note.

import { badge, fill, h, latest, name } from "./dom.js";
import { cell } from "./format.js";

const MOST_PARTS = 8;
const MOST_NODES = 3;
const EDGE_DOUBTS = {
  order: "No graph: these edges follow execution order.",
  bridged: "Ops that were not dumped lie between these.",
};

export function neighbourhood(store) {
  const content = h("div.ma-neighbours");
  const save = () => store.setEntry("notes", noteRow, note.value.trim());
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Add a note to this row",
    onchange: save,
    hidden: true,
  });
  let noteRow = null;
  let expanded = null;

  function node(row, label) {
    const value =
      store.summary.mainColumn &&
      (store.broken(store.summary.mainColumn)?.[row] ? "NaN, inf" : cell(store.cell(store.summary.mainColumn, row)));
    const settings = {
      "--colour": store.colourOf(row),
      "aria-current": row === store.get("selected"),
      onclick: () => store.set({ selected: row }),
    };
    return h(
      "button.ma-node",
      { ...settings, title: store.cell(store.summary.category, row) },
      label,
      value && h("span.ma-quiet", value),
    );
  }

  /** The selected row and the worst, in their own order. */
  function telling(rows) {
    const weight = (row) => (row === store.get("selected") ? 256 : store.summary.severity[row]);
    const kept = rows.toSorted((a, b) => weight(b) - weight(a)).slice(0, MOST_NODES);
    return rows.filter((row) => kept.includes(row));
  }

  function nodes(title, rows, label) {
    const shown = expanded === title || rows.length <= MOST_NODES + 1 ? rows.slice(0, 500) : telling(rows);
    const more =
      shown.length < rows.length &&
      expanded !== title &&
      h("button.ma-subtle", { onclick: () => ((expanded = title), draw()) }, `${rows.length - shown.length} more`);
    return (
      rows.length &&
      h(
        "div.ma-nodes",
        { role: "group", "aria-label": title },
        shown.map((row) => node(row, label(row))),
        more,
      )
    );
  }

  const byOp = (row) => name(store.cell("tensor", row).replace(/:output:0$/, ""));
  const bySlot = (row) => {
    const slot =
      store
        .cell("tensor", row)
        .match(/:(input|output):(\d+)$/)
        ?.slice(1)
        .join(" ") ?? "output";
    // Where fusion changed, a table of regressions has the op's tensor twice.
    const tag = store.cell("label", row) || (store.cell("change", row) === "removed" && "removed");
    return h("span.ma-clipped", slot, tag && h("span.ma-tag", tag));
  };

  const draw = latest(async (isStale) => {
    const row = store.get("selected");
    if (row === null)
      return fill(content, h("p.ma-message", "Select a row to see its op, with what feeds it and what it feeds."));
    const [edges] = await Promise.all([store.fetch("edges"), store.load(store.summary.details)]);
    if (isStale()) return;
    const { members, producers, consumers } = around(edges, row);
    const text = (column) => cell(store.cell(column, row));
    const verdict = store.cell(store.summary.category, row);
    const hadFocus = content.contains(document.activeElement);
    fill(
      content,
      nodes("Producers", producers, byOp),
      producers.length && h("div.ma-arrow"),
      h(
        "div.ma-op",
        { "--colour": store.colourOf(row) },
        h(
          "div.ma-op-title",
          h("b.ma-clipped", text("op_type") || "op"),
          verdict && badge(verdict, store.colourOf(row)),
        ),
        h("div.ma-mono", text("op") || text("tensor")),
        nodes("Tensors of this op", members, bySlot),
      ),
      consumers.length && h("div.ma-arrow"),
      nodes("Consumers", consumers, byOp),
      producers.length && EDGE_DOUBTS[text("edges")] && h("p.ma-quiet", EDGE_DOUBTS[text("edges")]),
      h(
        "div.ma-facts",
        facts(text).map(([label, value]) => [h("span.ma-quiet", label), h("span", value)]),
      ),
    );
    if (hadFocus) content.querySelector("[aria-current=true]")?.focus({ preventScroll: true });
  });

  function showNote() {
    // A click on a plot moves the selection but not the focus, so typed text has not been saved yet.
    const [isTyping, row] = [document.activeElement === note, store.get("selected")];
    if (isTyping && row !== noteRow) note.blur();
    noteRow = row;
    note.hidden = row === null;
    note.value = store.get("notes")[row] ?? "";
  }

  store.on(["selected"], () => ((expanded = null), draw(), showNote()));
  store.on(["notes"], showNote);
  draw();
  showNote();
  return h("section.ma-neighbourhood", content, note);
}

/** The rows of the same op, those that feed it, and one row of each op that it feeds. */
function around({ ops, starts, sources }, row) {
  if (!ops) return { members: [row], producers: [], consumers: [] };
  const [members, producers, consumers] = [[], new Set(), new Map()];
  for (let other = 0; other < ops.length; other++) {
    const isMember = ops[other] === ops[row];
    if (isMember) members.push(other);
    for (let edge = starts[other]; edge < starts[other + 1]; edge++) {
      const isFedByOp = ops[sources[edge]] === ops[row];
      if (isMember && !isFedByOp) producers.add(sources[edge]);
      if (!isMember && isFedByOp && !consumers.has(ops[other])) consumers.set(ops[other], other);
    }
  }
  return { members, producers: [...producers], consumers: [...consumers.values()] };
}

/** A view, and a line for each tensor that it calls t0, t1 and so on. */
function viewed(label, view, names) {
  if (!view) return [];
  const parts = names.split(/ [|+*] /).map((name, number) => [`t${number}`, name]);
  const rest = parts.length > MOST_PARTS ? [["…", `${parts.length - MOST_PARTS} more`]] : [];
  return [[label, view], ...parts.slice(0, MOST_PARTS), ...rest];
}

function facts(text) {
  const joined = (...parts) => parts.filter(Boolean).join(" · ");
  const labelled = (column) => text(column) && `${column} ${text(column)}`;
  const origins = text("origins") !== text("op") && text("origins");
  const entries = [
    ["Problem", text("error")],
    ["Reason", text("reason")],
    ["Evidence", text("evidence")],
    ["Value", joined(text("value"), text("golden_value") && `golden ${text("golden_value")}`)],
    ["Tensor", joined(text("dtype"), text("shape"), text("layout"))],
    ["Run", joined(text("scope"), labelled("step"), labelled("rank"))],
    ...viewed("Compared as", text("view"), text("parts") || text("tensor")),
    ...(text("golden_view")
      ? viewed("Golden", joined(text("golden_view"), text("golden_dtype")), text("golden_tensor"))
      : [["Golden", joined(text("golden_tensor"), text("golden_dtype"))]]),
    [origins && origins.includes(", ") ? "Fuses" : "Origin", origins],
    ["Basis", text("basis") !== "values" && text("basis")],
    ["Source", text("source")],
  ];
  return entries.filter(([, value]) => value);
}
