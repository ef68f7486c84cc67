// The table. Only the rows in view exist in the page.

import { badge, fill, h, latest, name } from "./dom.js";
import { cell } from "./format.js";

const ROW_HEIGHT = 26;
const SPARE_ROWS = 4;
const PADDING = 8; // of a cell; the next column's can show, and leaves room for the button that scrolls to it
const WIDE = new Set([
  "reason",
  "evidence",
  "error",
  "golden_tensor",
  "origins",
  "upstream",
  "source",
  "op",
  "path",
  "golden_path",
  "inputs",
]);
const CATEGORY = /^(verdict(_before|_after)?|change|status|relation)$/;

let gridCount = 0;

export function grid(store) {
  const id = `ma-grid-${++gridCount}`;
  const head = h("div.ma-row.ma-head", { role: "row", "aria-rowindex": 1 });
  const body = h("div.ma-body", { role: "rowgroup" });
  const empty = h("p.ma-message");
  const element = h(
    "div.ma-grid",
    { role: "grid", "aria-label": "Tensors", tabindex: 0, "--row": `${ROW_HEIGHT}px`, onscroll: paint, onkeydown },
    head,
    body,
  );
  const more = h(
    "button.ma-more",
    { title: "More columns", "aria-label": "Scroll to the right", tabindex: -1, hidden: true, onclick: turnPage },
    "›",
  );
  const drawn = new Map(); // by place in the order shown
  let names = [];

  const pageSize = () => Math.max(Math.floor(element.clientHeight / ROW_HEIGHT) - 1, 1);

  function leastWidth(column) {
    const { numeric, worse } = store.summary.columns[column];
    const longest = numeric
      ? 0
      : store.columns
          .get(column)
          .values.slice(0, 500)
          .reduce((most, text) => Math.max(most, text.length), 0);
    const title = column.length * 6.2 + 28;
    if (column === "tensor") return Math.min(Math.max(longest * 7.3 + 24, 160), 270);
    if (CATEGORY.test(column)) return Math.max(title, Math.max(longest, 8) * 7 + 30); // a badge
    if (WIDE.has(column)) return 200;
    const digits = worse < 0 ? 100 : numeric && (worse || column.length > 4) ? 84 : 0;
    return Math.max(title, Math.min(longest * 7 + 26, 170), digits);
  }

  /** Cut by the edge, 3.56e-4 would read as 3.56. So the names take whatever room the last whole column leaves. */
  function fitColumns() {
    const widths = names.map((column) => Math.round(leastWidth(column)));
    let [room, fitting] = [element.clientWidth - PADDING, 0];
    while (widths[fitting] <= room) room -= widths[fitting++];
    if (fitting > 0 && fitting < names.length) {
      // Text ends in an ellipsis, so its column can shrink to fit.
      if (WIDE.has(names[fitting]) && room > 120) widths[fitting] = room;
      else widths[0] += room;
    }
    const growth = (column) => (fitting < names.length ? 0 : column === "tensor" ? 3 : WIDE.has(column) ? 2 : 0);
    const track = (column, place) =>
      growth(column) ? `minmax(${widths[place]}px, ${growth(column)}fr)` : `${widths[place]}px`;
    element.style.setProperty("--widths", names.map(track).join(" "));
  }

  /** Brings the first column that is out of view next to the names. */
  function turnPage() {
    const { right } = element.getBoundingClientRect();
    const [first, ...others] = [...head.children].map((child) => child.getBoundingClientRect());
    const next = others.find((box) => box.right > right + 1) ?? others.at(-1);
    element.scrollLeft += Math.max(next.left - first.right, 40);
  }

  function header(column) {
    const { numeric, worse } = store.summary.columns[column];
    const [sorted, direction] = store.get("sort") ?? [];
    const turns = worse > 0 ? ["descending", "ascending"] : ["ascending", "descending"]; // the worst first
    const next = turns[sorted === column ? turns.indexOf(direction) + 1 : 0];
    return h(
      "div",
      {
        role: "columnheader",
        "aria-sort": sorted === column ? direction : "none",
        "data-numeric": numeric,
        onclick: () => store.set({ sort: next ? [column, next] : null }),
      },
      h("button.ma-plain", { title: `Sort by ${column}` }, column),
    );
  }

  function gridCell(column, row) {
    const value = store.cell(column, row);
    const { numeric, worse } = store.summary.columns[column];
    const settings = { role: "gridcell", "data-numeric": numeric };
    if (column === "tensor") {
      const [label, note] = [store.cell("label", row), store.get("notes")[row]];
      return h(
        "div.ma-first",
        settings,
        name(value),
        label && h("span.ma-tag", label),
        note && h("span.ma-tag.ma-has-note", { title: note }, "note"),
      );
    }
    if (column === "golden_tensor" || column === "op") return h("div.ma-first", settings, name(cell(value)));
    // Beside a verdict, a green badge would read as a pass.
    if (column === "status" && value === "compared" && store.has("verdict")) return h("div.ma-quiet", settings, value);
    if (CATEGORY.test(column) && value) {
      const isDismissed = column === store.summary.category && store.get("dismissed").includes(row);
      return h(
        "div",
        settings,
        isDismissed
          ? badge("dismissed", "var(--ma-muted)")
          : badge(value, store.summary.colours[value] ?? "var(--ma-muted)"),
      );
    }
    // The status column can be out of view, and a blank would not say why there is no figure.
    const status = column === store.summary.mainColumn && Number.isNaN(value) && store.cell("status", row);
    if (status && status !== "compared") return h("div.ma-quiet", settings, status);
    const isBroken = worse && store.broken(column)?.[row] && Math.abs(value) !== Infinity;
    const title = isBroken
      ? "There is NaN or inf that the golden lacks. The figure covers the other elements."
      : cell(value) && String(value);
    const weight = column === store.summary.mainColumn ? 1 : worse && !/^local_|_before$/.test(column) ? 0.3 : 0;
    const shade = (weight * store.summary.severity[row]) / 255;
    return h(
      "div",
      { ...settings, title, "--shade": shade, "data-broken": Boolean(isBroken) },
      cell(value) || (isBroken && "NaN"),
    );
  }

  function paint() {
    const isAtEnd = element.scrollLeft + element.clientWidth > element.scrollWidth - 2;
    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const stop = Math.min(first + Math.max(pageSize(), 14) + 2 * SPARE_ROWS + 1, store.rows.length);
    for (const [place, item] of drawn) if (place < first || place >= stop) (item.remove(), drawn.delete(place));
    for (let place = stop - 1; place >= first; place--) {
      if (drawn.has(place)) continue;
      const row = store.rows[place];
      const settings = {
        role: "row",
        id: `${id}-${row}`,
        "aria-rowindex": place + 2,
        "--place": place,
        onclick: () => store.set({ selected: row }),
      };
      drawn.set(
        place,
        h(
          "div.ma-row",
          settings,
          names.map((column) => gridCell(column, row)),
        ),
      );
      body.insertBefore(drawn.get(place), drawn.get(place + 1) ?? null);
    }
    for (const [place, item] of drawn) item.setAttribute("aria-selected", store.rows[place] === store.get("selected"));
    more.hidden = isAtEnd;
  }

  function repaint() {
    const focused = [...head.children].findIndex((child) => child.contains(document.activeElement));
    fill(head, names.map(header));
    head.children[focused]?.firstChild.focus({ preventScroll: true });
    fitColumns();
    element.setAttribute("aria-rowcount", store.rows.length + 1);
    body.style.height = `${store.rows.length * ROW_HEIGHT}px`;
    empty.hidden = store.rows.length > 0;
    empty.textContent = store.summary.rowCount ? "No row passes the search and filters." : "The table has no rows.";
    body.replaceChildren();
    drawn.clear();
    paint();
  }

  /** Scrolls a selected row that is out of view to the middle, or if it is near, just into view. */
  function reveal(mustCentre) {
    const place = store.rows.indexOf(store.get("selected"));
    const [most, least] = [place * ROW_HEIGHT, (place + 2) * ROW_HEIGHT - element.clientHeight];
    if (place >= 0 && element.clientHeight && (element.scrollTop > most || element.scrollTop < least)) {
      const isFar = Math.abs(element.scrollTop - most) > 2 * element.clientHeight;
      const centred = (place - Math.floor(pageSize() / 2)) * ROW_HEIGHT;
      element.scrollTop = isFar || mustCentre ? centred : Math.min(Math.max(element.scrollTop, least), most);
    }
    if (place >= 0) element.setAttribute("aria-activedescendant", `${id}-${store.get("selected")}`);
    paint();
  }

  function onkeydown(event) {
    const moves = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: pageSize(),
      PageUp: -pageSize(),
      End: Infinity,
      Home: -Infinity,
    };
    if (!(event.key in moves) || !store.rows.length) return;
    event.preventDefault();
    const place = store.rows.indexOf(store.get("selected")) + moves[event.key];
    store.set({ selected: store.rows[Math.min(Math.max(place, 0), store.rows.length - 1)] });
  }

  const chooseColumns = () =>
    (names = store.get("columns").filter((column) => store.has(column) && store.columns.has(column)));
  const loadColumns = latest(async () => {
    await store.load([...store.get("columns"), "label"]);
    chooseColumns();
    repaint();
  });

  let wasHidden = true;
  store.onResize(element, () => {
    fitColumns();
    // A notebook detaches cells that are out of view, which resets their scrolling.
    if (wasHidden) reveal(true);
    else paint();
    wasHidden = !element.clientHeight;
  });
  store.onRows(() => ((element.scrollTop = 0), repaint()));
  store.on(["selected"], () => reveal(false));
  store.on(["notes", "dismissed"], repaint);
  store.on(["columns"], loadColumns);
  chooseColumns();
  repaint();
  if (store.has("label")) loadColumns();
  return h(
    "div.ma-grid-frame",
    { "--rows": Math.min(Math.max(store.summary.rowCount, 3), 13), "--row": `${ROW_HEIGHT}px` },
    element,
    more,
    empty,
  );
}
