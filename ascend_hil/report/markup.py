"""HTML in which everything is text unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape

from ascend_hil.text import is_web_link, printable


class Html(str):
    """Markup that is safe to put into a page."""


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(printable(part)) for part in parts))


def tag(name: str, *children: str, css: str = "", **attributes: str) -> Html:
    pairs = {"class": css} | {key.replace("_", "-"): value for key, value in attributes.items()}
    written = "".join(f' {key}="{escape(printable(value))}"' for key, value in pairs.items() if value)
    return Html(f"<{name}{written}>{join(children)}</{name}>")


def chip(text: str, tone: str) -> Html:
    return tag("span", text, css=f"chip {tone}")


def link(address: str) -> str:
    return tag("a", address, href=address, rel="noreferrer") if is_web_link(address) else address


def bullets(items: Iterable[str]) -> Html:
    listed = [tag("li", item) for item in items]
    return tag("ul", *listed) if listed else Html()


def table(header: Sequence[str], rows: Iterable[Sequence[str]], css: str = "") -> Html:
    """The first cell of a row is its heading. Without rows there is no table."""
    body = [tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells)) for name, *cells in rows]
    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in header)))
    return tag("table", head, tag("tbody", *body), css=css) if body else Html()


def section(anchor: str, heading: str, *children: str) -> Html:
    """Without content there is no section."""
    return tag("section", tag("h2", heading), *children, id=anchor) if any(children) else Html()
