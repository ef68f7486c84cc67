// The inspector's controls: which two axes span the picture, and which slice of each other axis.

import { h, select } from "./dom.js";
import { count } from "./format.js";

/** As slicing_text in inspection.py writes it. */
const slicingText = ({ down, across, ranges }) =>
  `${down ?? ""},${across};${ranges.map((span) => span.join(":")).join(",")}`;

/** `current()` gives the view, which can be newer than the controls: they are not rebuilt during a drag. */
export function axisControls(current, show) {
  const { shape, slicing: first } = current();
  const whole = (axis) => [0, shape[axis]];
  const options = shape.map((size, axis) => [String(axis), `axis ${axis} (${count(size)})`]);

  const chooser = (label, own, other) => {
    const choose = (text) => {
      const [axis, { slicing }] = [Number(text), current()];
      const ranges = slicing.ranges.map((span, one) => (one === axis || one === slicing[own] ? whole(one) : span));
      const swapped = axis === slicing[other] && { [other]: slicing[own] };
      show(slicingText({ ...slicing, [own]: axis, ...swapped, ranges }));
    };
    return h("label", h("span.ma-quiet", label), select(label, options, String(first[own]), choose));
  };

  const slider = (axis) => {
    const [start, stop] = first.ranges[axis];
    const words = (index) => (index < 0 ? `all ${count(shape[axis])}` : count(index));
    const index = stop - start === 1 ? start : -1;
    const shown = h("output", words(index));
    const oninput = ({ target: { valueAsNumber: at } }) => {
      const { slicing } = current();
      shown.textContent = words(at);
      show(slicingText({ ...slicing, ranges: slicing.ranges.with(axis, at < 0 ? whole(axis) : [at, at + 1]) }));
    };
    const input = h("input", {
      type: "range",
      min: -1,
      max: shape[axis] - 1,
      "aria-label": `Index on axis ${axis}`,
      value: index,
      oninput,
    });
    return h("label", h("span.ma-quiet", `axis ${axis}`), input, shown);
  };

  const others = [...shape.keys()].filter((axis) => axis !== first.down && axis !== first.across && shape[axis] > 1);
  return [
    first.down !== null && [chooser("Down", "down", "across"), chooser("Across", "across", "down")],
    others.map(slider),
  ];
}

/** The slicing that a drag over the picture asks for. */
export function zoomed({ shape, slicing }, spans) {
  const ranges = slicing.ranges.map((span, axis) => {
    const dragged = axis === slicing.down ? spans.y : axis === slicing.across && spans.x;
    if (!dragged) return span;
    const [first, last] = dragged.map((end) => Math.min(Math.max(Math.round(end), 0), shape[axis] - 1));
    return [first, last + 1];
  });
  return slicingText({ ...slicing, ranges });
}

/** Only this range of one axis. A single index makes no picture, so two other axes span it if there are two. */
export function sliced({ slicing }, axis, start, stop) {
  const ranges = slicing.ranges.with(axis, [start, Math.min(stop, slicing.ranges[axis][1])]);
  const long = [...ranges.keys()].filter((one) => ranges[one][1] - ranges[one][0] > 1);
  const isFlat = long.length > 1 && !(long.includes(slicing.down) && long.includes(slicing.across));
  const [down, across] = isFlat ? long.slice(-2) : [slicing.down, slicing.across];
  return slicingText({ down, across, ranges });
}

/** A slicing so small that each element has a cell, centred on `at`. */
export const closeUp = ({ slicing }, at) => `${slicing.down ?? ""},${slicing.across};@${at.join(",")}`;
