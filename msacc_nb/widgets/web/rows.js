// Filtering and sorting. Sheet.shown in sheet.py gives Python the same rows.

export const OP_CLASS = "op_class";

export function columnsNeeded(filters, sort) {
  return [...Object.keys(filters).map((name) => (name === OP_CLASS ? "op_type" : name)), sort?.[0]];
}

/** What a column sorts and filters by. A row with a stray NaN or inf is as bad as can be. */
function ranking(store, name) {
  const { numbers, codes } = store.columns.get(name);
  const [worse, broken] = [store.summary.columns[name].worse, store.broken(name)];
  return numbers && worse && broken
    ? numbers.map((value, row) => (broken[row] ? worse * Infinity : value))
    : (numbers ?? codes);
}

function keepMatching(passes, store, words) {
  const sides = [store.columns.get("tensor"), store.aliases].filter((side) => side.values);
  for (const side of sides) side.lower ??= side.values.map((text) => text.toLowerCase());
  for (const word of words) {
    const found = new Uint8Array(passes.length);
    for (const { lower, codes } of sides) {
      const hits = lower.map((text) => text.includes(word));
      for (let row = 0; row < passes.length; row++) found[row] |= hits[codes[row]];
    }
    for (let row = 0; row < passes.length; row++) passes[row] &= found[row];
  }
}

function test(store, name, wanted) {
  const { values } = store.columns.get(name);
  if (!Array.isArray(wanted)) {
    const { min = -Infinity, max = Infinity } = wanted;
    return (value) => value >= min && value <= max;
  }
  const chosen = new Set(values ? wanted.map(String) : wanted);
  const hits = values?.map((text) => chosen.has(text));
  return values ? (code) => hits[code] : (value) => chosen.has(value);
}

export function passing(store, search, filters) {
  const passes = new Uint8Array(store.summary.rowCount).fill(1);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) keepMatching(passes, store, words);
  for (let [name, wanted] of Object.entries(filters)) {
    if (name === OP_CLASS) [name, wanted] = ["op_type", wanted.flatMap((one) => store.summary.classes[one] ?? [])];
    if (!store.has(name)) continue;
    const [values, accepts] = [ranking(store, name), test(store, name, wanted)];
    for (let row = 0; row < passes.length; row++) passes[row] &= accepts(values[row]);
  }
  return passes;
}

/** All rows in order. Ties keep the table's order, and rows with no value come last either way. */
export function sortedRows(store, sort) {
  const rows = new Uint32Array(store.summary.rowCount).map((_, row) => row);
  if (!sort || !store.has(sort[0])) return rows;
  const sign = sort[1] === "descending" ? -1 : 1;
  const keys = new Float64Array(ranking(store, sort[0])).map((value) => sign * value);
  // Sorting numbers with no comparator, then finding each row's place, is several times as quick as sorting rows.
  const [sorted, taken] = [keys.toSorted(), new Uint32Array(keys.length)];
  for (let row = 0; row < keys.length; row++) {
    const place = firstPlace(sorted, keys[row]);
    rows[place + taken[place]++] = row;
  }
  return rows;
}

function firstPlace(sorted, key) {
  const isBlank = Number.isNaN(key);
  let low = 0;
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBlank ? !Number.isNaN(sorted[middle]) : sorted[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}
