// The headline, how the rows divide up, and the suspects.

import { badge, fill, h, name } from "./dom.js";
import { count } from "./format.js";

const FIRST_LEADS = 3;

export function finding(store) {
  const { headline, tone, remarks, leads, leadCount, shares } = store.summary.finding;
  const element = h("section.ma-finding");
  let showsAll = false;

  const isActive = (share) => JSON.stringify(store.get("filters")) === JSON.stringify(share.filters);
  const toggle = (share) => store.set({ filters: isActive(share) ? {} : share.filters });

  const shareButton = (share) =>
    h(
      "button.ma-share",
      {
        "--colour": share.colour,
        "aria-pressed": isActive(share),
        "data-focus": share.name,
        onclick: () => toggle(share),
      },
      h("b", count(share.count)),
      ` ${share.name}`,
    );

  const explanation = ({ count: total, meaning, examples }) =>
    h(
      "div.ma-gap",
      h(
        "p",
        `${meaning}: ${count(total)} of ${count(store.summary.rowCount)}.`,
        total > examples.length && " Select any row of the table to see its reason.",
      ),
      examples.map(({ row, name: tensor, reason }) =>
        h("button.ma-gap-row", { onclick: () => store.set({ selected: row }) }, name(tensor), h("span", reason)),
      ),
    );

  const card = (lead, place) => {
    const isDismissed = store.get("dismissed").includes(lead.row);
    const note = store.get("notes")[lead.row];
    const dismiss = (event) => {
      event.stopPropagation();
      const others = store.get("dismissed").filter((row) => !lead.rows.includes(row));
      store.set({ dismissed: isDismissed ? others : [...others, ...lead.rows].sort((a, b) => a - b) });
    };
    return h(
      "li.ma-lead",
      {
        "aria-current": lead.rows.includes(store.get("selected")),
        "data-dismissed": isDismissed,
        onclick: () => store.set({ selected: lead.row }),
      },
      h("span.ma-place", String(place + 1)),
      h(
        "div.ma-lead-text",
        h(
          "div.ma-lead-title",
          h("button.ma-plain", { "data-focus": `lead ${place}` }, name(lead.name)),
          isDismissed
            ? badge("dismissed", "var(--ma-muted)")
            : lead.kind && badge(lead.kind, store.summary.colours.suspect),
          h("span.ma-quiet.ma-clipped", lead.about),
        ),
        !isDismissed && h("p", lead.evidence),
        !isDismissed && lead.next_step && h("p.ma-quiet", lead.next_step),
        note && h("p.ma-note", note),
      ),
      h(
        "button.ma-subtle",
        { "data-focus": `dismiss ${place}`, onclick: dismiss },
        isDismissed ? "Restore" : "Dismiss",
      ),
    );
  };

  /** A dismissed suspect makes way for the next. */
  function shownLeads() {
    const open = leads.filter((lead) => !store.get("dismissed").includes(lead.row));
    return showsAll || open.length <= FIRST_LEADS ? leads : leads.slice(0, leads.indexOf(open[FIRST_LEADS - 1]) + 1);
  }

  const otherNotes = () =>
    Object.entries(store.get("notes"))
      .filter(([row]) => !shownLeads().some((lead) => lead.row === Number(row)))
      .map(([row, note]) =>
        h(
          "button.ma-gap-row",
          { onclick: () => store.set({ selected: Number(row) }) },
          name(store.cell("tensor", row)),
          h("span.ma-note", note),
        ),
      );

  function draw() {
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
    const scrolled = element.querySelector("ol")?.scrollTop;
    const dismissed = store.get("dismissed").length;
    const gap = shares.find((share) => share.meaning && isActive(share));
    const more = leadCount > leads.length ? `the first ${leads.length} of ${count(leadCount)}` : `all ${leadCount}`;
    fill(
      element,
      h(
        "div.ma-headline",
        h(
          "div.ma-title",
          { role: "heading", "aria-level": 2, "data-tone": tone },
          headline,
          dismissed && h("span.ma-quiet", ` (${dismissed} dismissed)`),
        ),
        h("div.ma-shares", shares.length && h("span.ma-label", "Tensors"), shares.map(shareButton)),
      ),
      shares.length &&
        h(
          "div.ma-bar",
          shares.map((share) =>
            h("span", {
              "--colour": share.colour,
              "--share": share.count,
              title: `${count(share.count)} ${share.name}`,
              onclick: () => toggle(share),
            }),
          ),
        ),
      gap && explanation(gap),
      leads.length && h("ol.ma-leads", shownLeads().map(card)),
      (showsAll || shownLeads().length < leads.length) &&
        h(
          "button.ma-subtle",
          { "data-focus": "more", onclick: () => ((showsAll = !showsAll), draw()) },
          showsAll ? "Show fewer" : `Show ${more}`,
        ),
      remarks.map((remark) => h("p.ma-remark", remark)),
      otherNotes(),
    );
    if (scrolled) element.querySelector("ol").scrollTop = scrolled;
    if (focused)
      [...element.querySelectorAll("[data-focus]")]
        .find((one) => one.dataset.focus === focused)
        ?.focus({ preventScroll: true });
  }

  store.on(["filters", "notes", "dismissed"], draw);
  store.on(["selected"], () =>
    element
      .querySelectorAll(".ma-lead")
      .forEach((item, place) => item.setAttribute("aria-current", leads[place].rows.includes(store.get("selected")))),
  );
  draw();
  return element;
}
