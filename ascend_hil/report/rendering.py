"""The Jinja templates in ascend_hil/report/templates. Every value is escaped, unless it is `Markup`."""

import functools
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup

from ascend_hil import text
from ascend_hil.record import describe
from ascend_hil.report import facts
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.log_links import is_linkable

_MAX_TEXT = 6000


def render(template: str, lang: Language = ENGLISH, **values: object) -> str:
    return _environment(lang).get_template(template).render(values)


def macro(template: str, name: str, *arguments: object, lang: Language = ENGLISH, **named: object) -> Markup:
    return Markup(getattr(_environment(lang).get_template(template).module, name)(*arguments, **named))


class _WithoutLayout(Extension):
    """A template's line breaks would show as gaps between inline elements."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"\n\s*", "", source) if name and name.endswith(".html") else source


@functools.cache
def _environment(lang: Language) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=[_WithoutLayout],
        finalize=_printable,
    )
    environment.globals.update(_=lang, lang=lang, count=lang.count, phrase=lang.phrase, facts=facts, describe=describe)
    environment.globals.update(figure=text.figure, moment=text.moment, some=lang.some, shortened=_shortened)
    environment.globals.update(one_line=text.one_line)
    environment.tests.update(web_link=text.is_web_link, log_link=is_linkable)
    return environment


def _printable(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _shortened(whole: str) -> str:
    half = _MAX_TEXT // 2
    return whole if len(whole) <= _MAX_TEXT else f"{whole[:half]}\n[...]\n{whole[-half:]}"
