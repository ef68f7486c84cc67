"""The finding and the overview as plain HTML, for wherever no script or kernel runs."""

from base64 import b64encode
from collections.abc import Collection
from html import escape

from msacc_nb.plots.points import points
from msacc_nb.plots.style import GREY, RED, shortened
from msacc_nb.plots.tables import nothing_to_plot
from msacc_nb.plots.thumbnail import thumbnail
from msacc_nb.widgets.contents import Contents

_LEADS = 5
_WORDS = 500


def static_html(contents: Contents, metric: str | None, parts: Collection[str], css_class: str) -> str:
    """The plot is an image, because an untrusted notebook drops inline SVG. The live view hides `css_class`."""
    found, table, blocks = contents.finding, contents.sheet.table, []
    blocks.append(f"<p><b>{escape(found['headline'])}</b></p>")
    if "finding" in parts:
        shares = " · ".join(f"{share['count']:,} {share['name']}" for share in found["shares"])
        blocks.append(f'<p style="color:{GREY}">{escape(shares)}</p>')
        items = [
            f"<li><code>{_safe(lead['name'])}</code> {_safe(lead['about'])} "
            f'<b style="color:{RED}">{_safe(lead["kind"])}</b><br>{_safe(lead["evidence"])}</li>'
            for lead in found["leads"][:_LEADS]
        ]
        blocks += [f"<ol>{''.join(items)}</ol>"] * bool(items)
        blocks += [f"<p>{_safe(remark)}</p>" for remark in found["remarks"]]
    if "overview" in parts and not nothing_to_plot(table, metric):
        image = b64encode(thumbnail(points(table, str(metric)), len(table)).encode()).decode()
        title = escape(f"{metric} in execution order")
        blocks.append(f'<img alt="{title}" style="max-width:100%" src="data:image/svg+xml;base64,{image}">')
    return f'<div class="{css_class}" style="overflow-wrap:anywhere">{"".join(blocks)}</div>'


def static_text(contents: Contents) -> str:
    leads = contents.finding["leads"][:_LEADS]
    lines = [f"{place}. {lead['name']} ({lead['kind']}): {lead['evidence']}" for place, lead in enumerate(leads, 1)]
    return "\n".join([contents.finding["headline"], *(shortened(line, _WORDS) for line in lines)])


def _safe(text: str) -> str:
    """A notebook would typeset whatever lies between two dollar signs of one text node."""
    return escape(shortened(text, _WORDS)).replace("$", "<span>$</span>")
