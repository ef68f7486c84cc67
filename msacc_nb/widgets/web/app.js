// Puts together the parts that a widget asks for.

import { h } from "./dom.js";
import { finding } from "./finding.js";
import { grid } from "./grid.js";
import { inspector } from "./inspector.js";
import { neighbourhood } from "./neighbourhood.js";
import { overview } from "./overview.js";
import { Store } from "./store.js";
import { followTheme } from "./theme.js";
import { toolbar } from "./toolbar.js";

const table = (store) => h("section.ma-table", toolbar(store), grid(store));
const PARTS = { finding, overview, table, neighbourhood, inspector };

/** A notebook would take the arrow keys to move between cells, and D D to delete one. It keeps Ctrl+S and Shift+Enter. */
function keepKeys(root, store) {
  const isOurs = (event) => !(event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter"));
  // Notebook 7 acts before the event comes down to us, and heeds this mark only on the focused element itself.
  const mark = (event) =>
    root.contains(event.target) && event.target.toggleAttribute("data-lm-suppress-shortcuts", isOurs(event));
  window.addEventListener("keydown", mark, true);
  store.onClose(() => window.removeEventListener("keydown", mark, true));
  root.addEventListener("keydown", (event) => isOurs(event) && event.stopPropagation());
}

/** Draws into `el`, and returns a function that cleans up. */
export async function mount(el, model, channel) {
  const root = h("div.msacc");
  const store = new Store(model, channel, root);
  followTheme(root, store);
  keepKeys(root, store);
  try {
    await store.open();
    const names = model.get("_parts");
    root.classList.toggle("ma-whole", names.length > 1);
    root.append(
      h(
        "div.ma-parts",
        names.map((name) => PARTS[name](store)),
      ),
    );
    // A notebook owns its outputs and may draw them again, so there the static view is only hidden.
    const twin = `.${model.get("_static")}`;
    if (!channel.isLive) document.querySelector(twin).remove();
    else root.append(h("style", `${twin}, .jp-OutputArea-child:has(> * > ${twin}) { display: none !important; }`));
    // A box outlives a child that is swapped for another, whose finding must not come back above it.
    store.onClose(() => document.querySelectorAll(`${twin}.msacc-of-box`).forEach((one) => (one.hidden = true)));
  } catch (error) {
    root.append(h("p.ma-message", `The table cannot be shown: ${error.message}`));
  }
  el.replaceChildren(root);
  return () => store.close();
}
