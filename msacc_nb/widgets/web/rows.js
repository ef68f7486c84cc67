// Filtering and sorting. Sheet.shown in sheet.py gives Python the same rows.

export const OP_CLASS = "op_class";

export function columnsNeeded(filters, sort) {
  return [...Object.keys(filters).map((name) => (name === OP_CLASS ? "op_type" : name)), sort?.[0]];
}

/** What a column sorts and filters by. A row with a stray NaN or inf is as bad as can be. */
function ranking(store, name) {
  const column = store.columns.get(name);
  const [worse, broken] = [store.summary.columns[name].worse, store.broken(name)];
  if (!(column.numbers && worse && broken)) return column.numbers ?? column.codes;
  return (column.ranking ??= column.numbers.map((value, row) => (broken[row] ? worse * Infinity : value)));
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
  let rows = new Uint32Array(store.summary.rowCount);
  for (let row = 0; row < rows.length; row++) rows[row] = row;
  if (!sort || !store.has(sort[0])) return rows;
  const digits = sortKeys(ranking(store, sort[0]), sort[1] === "descending" ? -1 : 1);
  for (let digit = 0; digit < 4; digit++) rows = sortedByDigit(rows, digits, digit);
  return rows;
}

/** Four 16-bit digits a row, lowest first, that order as the values do. A radix sort is far quicker than comparing. */
function sortKeys(values, sign) {
  const numbers = new Float64Array(values);
  const words = new Int32Array(numbers.buffer);
  for (let row = 0; row < numbers.length; row++) {
    const value = (numbers[row] = sign * numbers[row] + 0); // adding 0 turns -0 into 0
    if (Number.isNaN(value)) words[2 * row] = words[2 * row + 1] = -1;
    else {
      words[2 * row] ^= value < 0 ? -1 : 0;
      words[2 * row + 1] ^= value < 0 ? -1 : 1 << 31;
    }
  }
  return new Uint16Array(numbers.buffer);
}

function sortedByDigit(rows, digits, digit) {
  const [places, sorted] = [new Uint32Array(2 ** 16 + 1), new Uint32Array(rows.length)];
  for (let at = digit; at < digits.length; at += 4) places[digits[at] + 1]++;
  for (let value = 1; value < places.length; value++) places[value] += places[value - 1];
  for (let place = 0; place < rows.length; place++) sorted[places[digits[4 * rows[place] + digit]]++] = rows[place];
  return sorted;
}

/** Those of `rows` that pass. A typed array's own `filter` is several times as slow. */
export function kept(rows, passes) {
  const found = new Uint32Array(rows.length);
  let count = 0;
  for (let place = 0; place < rows.length; place++) if (passes[rows[place]]) found[count++] = rows[place];
  return found.subarray(0, count);
}
