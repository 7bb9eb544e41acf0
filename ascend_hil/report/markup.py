"""HTML pieces for programs that import them. The index itself uses `reports/templates/parts.html`."""

from collections.abc import Iterable, Sequence
from functools import partial

from markupsafe import Markup

from ascend_hil.report.templates import macro
from ascend_hil.text import printable

Html = Markup
chip = partial(macro, "parts.html", "chip")
link = partial(macro, "parts.html", "link")


def join(parts: Iterable[str]) -> Markup:
    return Markup().join(part if isinstance(part, Markup) else printable(part) for part in parts)


def tag(name: str, *children: str, css: str = "", **attributes: str) -> Markup:
    pairs = {"class": css} | {key.replace("_", "-"): value for key, value in attributes.items()}
    written = join(Markup(' {}="{}"').format(key, printable(value)) for key, value in pairs.items() if value)
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, join(children))


def bullets(items: Iterable[str]) -> Markup:
    return macro("parts.html", "bullets", list(items))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], css: str = "") -> Markup:
    body = [tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells)) for name, *cells in rows]
    return macro("parts.html", "table", header, css, caller=lambda: join(body))


def section(anchor: str, heading: str, *children: str) -> Markup:
    return macro("parts.html", "section", anchor, heading, caller=lambda: join(children))
