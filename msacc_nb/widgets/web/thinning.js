// Which points of a series to draw. `thinned` in plots/points.py does the same for a figure that never changes.

/** Places in the series: those whose rows pass, or if they are many, the lowest and highest of each bucket. */
export function thinned({ rows, x, y, keep }, passes, { buckets, marks }) {
  const places = [];
  for (let place = 0; place < rows.length; place++) if (passes[rows[place]]) places.push(place);
  if (places.length <= (keep ? marks : 2 * buckets)) return places;
  const start = x[places[0]];
  const scale = buckets / (x[places.at(-1)] - start || 1);
  const [lowest, highest] = [new Int32Array(buckets).fill(-1), new Int32Array(buckets).fill(-1)];
  for (const place of places) {
    const bucket = Math.min(Math.floor((x[place] - start) * scale), buckets - 1);
    if (lowest[bucket] < 0 || y[place] < y[lowest[bucket]]) lowest[bucket] = place;
    if (highest[bucket] < 0 || y[place] > y[highest[bucket]]) highest[bucket] = place;
  }
  return [...new Set([...lowest, ...highest])].filter((place) => place >= 0).sort((a, b) => a - b);
}
