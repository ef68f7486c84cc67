// Numbers as text.

export const count = (number) => number.toLocaleString("en-US");

/** Rounded for display, though never to 0, nor from just under 1 to 1. */
export function number(value, digits = 3) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return String(value);
  if (size < 1e-3 || size >= 1e7) return value.toExponential(digits - 1).replace("e+", "e");
  const nines = size < 1 ? Math.floor(-Math.log10(1 - size)) : 0;
  if (nines >= 9) return value < 0 ? "-0.999999999" : "0.999999999";
  return value.toPrecision(Math.min(Math.max(digits, nines + 2, Math.ceil(Math.log10(size))), 10));
}

/** The fewest digits that identify a value of a tensor. */
export function exact(value) {
  if (!Number.isFinite(value)) return number(value);
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

export function cell(value) {
  return typeof value !== "number" ? (value ?? "") : Number.isNaN(value) ? "" : number(value);
}
