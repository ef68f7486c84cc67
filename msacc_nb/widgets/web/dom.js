// Small builders of elements. Text only ever becomes text nodes, so no name can turn into markup.

const PROPERTIES = new Set(["value", "checked", "disabled", "hidden", "selected"]);

/** h("button.ma-chip", { onclick }, "text", child, [children]) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const settings = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, children);
  for (const [name, value] of Object.entries(settings)) {
    if (name.startsWith("on") || PROPERTIES.has(name)) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return element;
}

/** Replaces the children, passing over false, null and "". */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export function select(label, options, value, onChoose) {
  const items = options.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", { "aria-label": label, onchange: (event) => onChoose(event.target.value) }, items);
}

export function badge(text, colour) {
  return h("span.ma-badge", { "--colour": colour }, text);
}

/** A long name loses its start, since the end tells ops apart. */
export function name(text) {
  const [, op, slot] = text.match(/^(.*?)(:(?:input|output):\d+)?$/s);
  return h("span.ma-name", { title: text }, h("bdi", op, slot && h("span.ma-slot", slot)));
}

/** A button with a panel under it. `build` fills the panel each time it opens. */
export function menu(store, label, build) {
  const panel = h("div.ma-menu-panel", { hidden: true });
  const show = async (isOpen) => {
    button.setAttribute("aria-expanded", isOpen);
    if (isOpen) fill(panel, await build());
    panel.hidden = button.getAttribute("aria-expanded") !== "true";
  };
  const button = h("button", { "aria-expanded": false, onclick: () => show(panel.hidden) }, label);
  const element = h(
    "div.ma-menu",
    { onkeydown: (event) => void (event.key === "Escape" && (show(false), button.focus())) },
    button,
    panel,
  );
  const closeIfOutside = (event) => element.contains(event.target) || show(false);
  document.addEventListener("pointerdown", closeIfOutside, true);
  store.onClose(() => document.removeEventListener("pointerdown", closeIfOutside, true));
  return element;
}

/** Runs `job` one call at a time. Calls made meanwhile become one, so no backlog builds up. */
export function latest(job) {
  let [isRunning, isStale] = [false, false];
  return async () => {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isStale) {
        isStale = false;
        await job(() => isStale);
      }
    } finally {
      isRunning = false;
    }
  };
}

/** Lets the browser paint what is ready before slower drawing starts. */
export function afterPaint() {
  return new Promise((resolve) => (document.hidden ? resolve() : requestAnimationFrame(() => setTimeout(resolve))));
}
