// A place for one plotly figure, with a tooltip whose text stays text.

import { fill, h } from "./dom.js";

const CONFIG = {
  displayModeBar: false,
  showTips: false,
  typesetMath: false,
  doubleClick: false,
  showAxisDragHandles: false,
};

async function importPlotly(source) {
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  // It sets these globals, which other outputs on the page may be using.
  const { Plotly: theirs, moduleName } = window;
  await import(url);
  const ours = window.Plotly;
  Object.assign(window, { Plotly: theirs, moduleName });
  URL.revokeObjectURL(url);
  return ours;
}

export class Chart {
  #store;
  #events;
  #height;
  #plotly;
  #isClosed = false;
  #tip = h("div.ma-tip", { hidden: true });
  #message = h("p.ma-message", { hidden: true });
  plot = h("div.ma-plot");

  /** `events` are plotly's, without their prefix. `tooltip(point, event)` replaces plotly's own. */
  constructor(store, height, { tooltip, ...events } = {}) {
    [this.#store, this.#height, this.#events] = [store, height, events];
    this.element = h("div.ma-chart", { "--height": `${height}px` }, this.plot, this.#message, this.#tip);
    if (tooltip) {
      events.hover = ({ points, event }) => this.#showTip(tooltip(points[0], event), event);
      events.unhover = () => (this.#tip.hidden = true);
    }
    store.onResize(this.element, () => {
      const width = this.element.clientWidth;
      if (width && this.plot.layout && width !== this.plot.layout.width) this.#plotly.relayout(this.plot, { width });
    });
    store.onClose(() => ((this.#isClosed = true), this.#plotly?.purge(this.plot)));
  }

  async draw({ data, layout }, changes = {}) {
    this.#plotly = await this.#store.channel.once("plotly", importPlotly);
    if (this.#isClosed) return;
    const isNew = !this.plot.layout;
    const size = { height: this.#height, width: this.element.clientWidth || 600 };
    const quiet = this.#events.hover ? data.map((trace) => ({ hoverinfo: "none", ...trace })) : data;
    this.#message.hidden = this.#tip.hidden = true;
    this.plot.hidden = false;
    // plotly writes into the layout that it is given.
    await this.#plotly.react(this.plot, quiet, structuredClone({ ...layout, ...size, ...changes }), CONFIG);
    if (isNew) for (const [name, listener] of Object.entries(this.#events)) this.plot.on(`plotly_${name}`, listener);
  }

  say(text) {
    this.#message.textContent = text;
    this.#message.hidden = false;
    this.plot.hidden = this.#tip.hidden = true;
  }

  /** Where a point lies in the element, or null if it is out of view. */
  pixelOf(x, y) {
    const { xaxis, yaxis } = this.plot._fullLayout ?? {};
    if (!xaxis || this.plot.hidden) return null;
    const [across, down] = [xaxis.c2p(x), yaxis.c2p(y)];
    return across >= 0 && across <= xaxis._length ? [across + xaxis._offset, down + yaxis._offset] : null;
  }

  #showTip(content, event) {
    this.#tip.hidden = !content || !event;
    if (this.#tip.hidden) return;
    fill(this.#tip, content);
    const box = this.element.getBoundingClientRect();
    const [x, y, { offsetWidth, offsetHeight }] = [event.clientX - box.left, event.clientY - box.top, this.#tip];
    const left = x + 14 + offsetWidth < box.width ? x + 14 : Math.max(x - 14 - offsetWidth, 0);
    Object.assign(this.#tip.style, {
      left: `${left}px`,
      top: `${Math.max(Math.min(y + 10, box.height - offsetHeight), 0)}px`,
    });
  }
}

/** The range that a drag chose on any x or y axis, from plotly's relayout event. */
export function draggedRange(event, letter) {
  const key = Object.keys(event).find((name) => name.startsWith(`${letter}axis`) && name.endsWith(".range[0]"));
  return key && [event[key], event[key.replace("[0]", "[1]")]].sort((a, b) => a - b);
}
