// Fetches parcels, from the kernel or from the report itself, and starts the modules that come in one.
// Every widget stores a copy of this file, so all else belongs in another.

const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

function interleave(planes, bytes, size) {
  for (let byte = 0, from = 0; byte < size; byte++) {
    for (let to = byte; to < bytes.length; to += size) bytes[to] = planes[from++];
  }
}

/** Undoes parcels.py. */
async function unpack(parts) {
  const buffer = await new Response(
    new Blob(parts).stream().pipeThrough(new DecompressionStream("gzip")),
  ).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const content = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, length)));
  const revive = (value) => {
    if (!ARRAYS[value.$array]) {
      for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
        if (value[key] && typeof value[key] === "object") value[key] = revive(value[key]);
      }
      return value;
    }
    const [lines, width] = value.shape;
    const flat = new ARRAYS[value.$array](lines * (width ?? 1));
    interleave(new Uint8Array(buffer, 8 + length + value.start), new Uint8Array(flat.buffer), flat.BYTES_PER_ELEMENT);
    return width ? Array.from({ length: lines }, (_, line) => flat.subarray(line * width, (line + 1) * width)) : flat;
  };
  return typeof content === "string" ? content : revive(content);
}

/** A blob has no folder to resolve "./name.js" against, so each import is pointed at another blob. */
function importApp(sources) {
  const urls = {};
  const linked = (name) => sources[name].replace(/from "\.\/(\w+\.js)"/g, (_, other) => `from "${urlOf(other)}"`);
  const urlOf = (name) => (urls[name] ??= URL.createObjectURL(new Blob([linked(name)], { type: "text/javascript" })));
  const css = Object.keys(sources)
    .filter((name) => name.endsWith(".css"))
    .map((name) => sources[name]);
  document.head.append(Object.assign(document.createElement("style"), { textContent: css.join("\n") }));
  return import(urlOf("app.js"));
}

/** One copy a page. Any widget can supply it, since the one that asked first may have lost its kernel. */
function once(name, channel, parcel, load) {
  const entry = ((globalThis.msaccNb ??= {})[name] ??= {});
  entry.loaded ??= new Promise(
    (resolve) => (entry.supply = (content) => ((entry.supply = null), resolve(load(content)))),
  );
  if (entry.supply) channel.take(parcel).then((content) => entry.supply?.(content));
  return entry.loaded;
}

async function start(el, model, channel) {
  const app = await once(model.get("_version"), channel, "code", importApp);
  return app.mount(el, model, { ...channel, once: (name, load) => once(name, channel, name, load) });
}

function kernelChannel(model) {
  const [pushed, waiting, partial, kept] = [new Map(), new Map(), new Map(), new Map()];
  model.on("msg:custom", ({ name, part, parts, pushed: isPushed }, [bytes]) => {
    const received = part ? partial.get(name) : [];
    if (!received) return; // its start came before this page listened
    partial.set(name, received);
    if (received.push(bytes) < parts) return;
    partial.delete(name);
    const isLoaded = kept.has(name) || globalThis.msaccNb?.[name]?.supply === null;
    if (waiting.has(name)) waiting.get(name).resolve(unpack(received));
    else if (isPushed && !isLoaded) pushed.set(name, received);
    waiting.delete(name);
  });
  const take = (name, details) => {
    const received = pushed.get(name);
    if (pushed.delete(name)) return unpack(received);
    if (!waiting.has(name)) {
      const entry = {};
      entry.promise = new Promise((resolve) => (entry.resolve = resolve));
      waiting.set(name, entry);
      model.send({ name, ...details });
    }
    return waiting.get(name).promise;
  };
  return { isLive: true, has: () => true, take, kept };
}

export function showReport(el, state) {
  const scripts = new Map([...document.querySelectorAll("[data-parcel]")].map((one) => [one.dataset.parcel, one]));
  const take = async (name) => {
    if (!scripts.has(name)) return { problem: "The report does not hold this view." };
    const text = atob(scripts.get(name).textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return unpack([bytes]);
  };
  const events = new EventTarget();
  const model = {
    get: (name) => state[name],
    set: (name, value) => ((state[name] = value), events.dispatchEvent(new Event(`change:${name}`))),
    on: (name, listener) => events.addEventListener(name, listener),
    off: (name, listener) => events.removeEventListener(name, listener),
    save_changes() {},
  };
  return start(el, model, { isLive: false, has: (name) => scripts.has(name), take, kept: new Map() });
}

export default () => {
  let channel;
  return {
    initialize({ model }) {
      channel = kernelChannel(model);
      return () => channel.kept.clear();
    },
    render({ model, el }) {
      el.append(
        Object.assign(document.createElement("small"), { textContent: "The interactive view waits for the kernel." }),
      );
      // Not awaited: a notebook would hold back its other outputs while the kernel is busy.
      const started = start(el, model, channel);
      return () => void started.then((stop) => stop());
    },
  };
};
