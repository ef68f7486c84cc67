// One view's access to the widget's traits, the table's columns and the rows that the filters leave.

import { columnsNeeded, kept, passing, sortedRows } from "./rows.js";

export class Store {
  #model;
  #cleanups = [];
  #rowListeners = [];
  #order = {}; // all rows, and the sort that they are in
  #conditions; // what `passes` was made for
  #turn = 0;

  /** The loaded columns by name: { numbers } or { codes, values }. */
  columns = new Map();
  /** The rows that pass the filters, in the order shown, and a flag for each row of the table. */
  rows = new Uint32Array();
  passes = new Uint8Array();
  aliases = {};

  constructor(model, channel, root) {
    this.#model = model;
    this.channel = channel;
    this.root = root;
  }

  async open() {
    this.summary = await this.fetch("summary");
    if (this.summary.problem) throw new Error(this.summary.problem);
    const shown = this.get("_parts").includes("table") ? this.get("columns") : [];
    await this.load(["tensor", this.summary.category, this.summary.mainColumn, ...shown]);
    this.on(["search", "filters", "sort"], () => this.#filter());
    await this.#filter();
    // Until these come, which takes a free kernel, a search looks at tensor names alone.
    this.fetch("aliases").then((aliases) => ((this.aliases = aliases), this.get("search") && this.#filter()));
  }

  get(trait) {
    return this.#model.get(trait);
  }

  set(changes) {
    for (const [trait, value] of Object.entries(changes)) this.#model.set(trait, value);
    this.#model.save_changes();
  }

  /** Sets one entry of a trait that is a dict. Nothing, or an empty value, removes it. */
  setEntry(trait, key, value) {
    const { [key]: _, ...others } = this.get(trait);
    this.set({ [trait]: value && Object.keys(value).length ? { ...others, [key]: value } : others });
  }

  on(traits, listener) {
    for (const trait of traits) {
      this.#model.on(`change:${trait}`, listener);
      this.onClose(() => this.#model.off(`change:${trait}`, listener));
    }
  }

  onRows(listener) {
    this.#rowListeners.push(listener);
  }

  onClose(cleanup) {
    this.#cleanups.push(cleanup);
  }

  onResize(element, listener) {
    const observer = new ResizeObserver(listener);
    observer.observe(element);
    this.onClose(() => observer.disconnect());
  }

  close() {
    for (const cleanup of this.#cleanups.splice(0)) cleanup();
    this.root.remove(); // nothing else holds the store, and an event that is already queued still finds its columns
  }

  /** A parcel that never changes. All views of the widget share it. */
  fetch(name) {
    const { channel } = this;
    if (!channel.kept.has(name)) channel.kept.set(name, channel.take(name));
    return channel.kept.get(name);
  }

  has(name) {
    return Object.hasOwn(this.summary.columns, name);
  }

  async load(names) {
    const lacking = names.filter((name) => this.has(name) && !this.columns.has(name));
    await Promise.all(lacking.map(async (name) => this.columns.set(name, await this.fetch(`column/${name}`))));
  }

  /** Text, a number, or undefined for a column that is not loaded. */
  cell(name, row) {
    const column = this.columns.get(name);
    return column?.numbers ? column.numbers[row] : column?.values?.[column.codes[row]];
  }

  /** The rows with NaN or inf that the golden lacks, on the side that this column describes. */
  broken(name) {
    return this.summary.broken[name.match(/_before$|_after$/)?.[0] ?? ""];
  }

  colourOf(row) {
    return this.summary.colours[this.cell(this.summary.category, row)] ?? "var(--ma-faint)";
  }

  async #filter() {
    const turn = ++this.#turn;
    const [search, filters, sort] = ["search", "filters", "sort"].map((trait) => this.get(trait));
    await this.load(columnsNeeded(filters, sort));
    if (turn !== this.#turn) return;
    const conditions = JSON.stringify([search, filters, Boolean(search && this.aliases.values)]);
    const isSortedOnly = conditions === this.#conditions;
    if (!isSortedOnly) [this.passes, this.#conditions] = [passing(this, search, filters), conditions];
    if (this.#order.sort !== `${sort}`) this.#order = { sort: `${sort}`, rows: sortedRows(this, sort) };
    this.rows = kept(this.#order.rows, this.passes);
    for (const listener of this.#rowListeners) listener(isSortedOnly);
  }
}
