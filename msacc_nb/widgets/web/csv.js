// Save the rows and columns as shown.

import { h } from "./dom.js";
import { number } from "./format.js";

// As tables/formulas.py has it, so that no spreadsheet runs a name and read_result gets it back.
const FORMULA = /(^|;)(?=['\s]*[=+\-@%])/g;

function field(value) {
  if (typeof value === "number")
    return Number.isNaN(value) ? "" : Number.isFinite(value) ? String(value) : number(value);
  return `"${value.replace(FORMULA, "$1'").replaceAll('"', '""')}"`;
}

export async function downloadCsv(store) {
  const names = store.get("columns").filter((name) => store.has(name));
  await store.load(names);
  const [notes, dismissed] = [store.get("notes"), new Set(store.get("dismissed"))];
  const hasMarks = dismissed.size > 0 || Object.keys(notes).length > 0;
  const lines = [[...names, ...(hasMarks ? ["user_note", "dismissed"] : [])]];
  for (const row of store.rows) {
    const marks = hasMarks ? [notes[row] ?? "", dismissed.has(row) ? "True" : "False"] : [];
    lines.push([...names.map((name) => store.cell(name, row)), ...marks]);
  }
  // Excel takes a file with no byte order mark for the local code page.
  const text = `\ufeff${lines.map((line) => line.map(field).join(",")).join("\r\n")}\r\n`;
  const url = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  h("a", { href: url, download: `${store.summary.kind}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
