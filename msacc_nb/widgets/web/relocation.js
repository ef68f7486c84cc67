// Ask where dumps that have moved are now.

import { h } from "./dom.js";

export function relocationForm(store, sides) {
  const inputs = sides.map((side) =>
    h("input", { "aria-label": `New folder of the ${side} dump`, placeholder: `New folder of the ${side} dump` }),
  );
  const outcome = h("p.ma-warning", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    const folders = Object.fromEntries(sides.map((side, place) => [side, inputs[place].value.trim()]));
    outcome.textContent = (await store.channel.take("relocate", folders)).problem ?? "";
  };
  return h("form.ma-relocate", { onsubmit }, inputs, h("button", "Load from here"), outcome);
}
