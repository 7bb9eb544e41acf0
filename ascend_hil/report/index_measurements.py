"""The index's plots."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from ascend_hil.record.model import Check, Measurement, Outcome
from ascend_hil.report import facts, plots
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.rendering import macro

_Measured = tuple[Check, Measurement]
_TEMPLATE = "measurements.html"
_STEP_OR_RANK = re.compile(r"(?:step|rank) \d+[:,] ")  # left out of a row's label, so that these share a row
_MAX_ROWS = 80
_PLOTS_OF_A_KIND = 2  # for each generation, area and outcome


class _Plot(NamedTuple):
    svg: Markup
    check: Check
    measurement: Measurement


def _is_known(check: Check) -> bool:
    return check.outcome is Outcome.KNOWN_DEFECT


def _share(measured: _Measured) -> float:
    return plots.share_of_limit(measured[1])


def against_limits(checks: Sequence[Check], lang: Language = ENGLISH) -> Markup:
    grouped: dict[tuple[str, str], dict[str, list[_Measured]]] = {}
    for check in checks:
        for measurement in check.measurements:
            if measurement.limit is not None:
                row = grouped.setdefault((check.area, _STEP_OR_RANK.sub("", measurement.name)), {})
                row.setdefault(check.generation, []).append((check, measurement))
    generations = sorted({name for row in grouped.values() for name in row})
    closest = sorted(grouped, key=lambda key: -max(_share(m) for cell in grouped[key].values() for m in cell))
    rows = [(*key, [_gauge(grouped[key].get(name, [])) for name in generations]) for key in sorted(closest[:_MAX_ROWS])]
    return macro(_TEMPLATE, "against_limits", generations, rows, len(closest[_MAX_ROWS:]), lang=lang)


def _gauge(measured: list[_Measured]) -> _Plot | None:
    if not measured:
        return None
    svg = plots.gauge([(measurement, _is_known(check)) for check, measurement in measured])
    return _Plot(Markup(svg), *max(measured, key=lambda pair: (not _is_known(pair[0]), _share(pair))))


def by_token(checks: Sequence[Check], lang: Language = ENGLISH) -> Markup:
    kinds: dict[tuple[int, str, str], list[_Measured]] = {}
    for check in checks:
        order = 0 if check.outcome in facts.BROKEN else 2 if _is_known(check) else 1
        for measurement in check.measurements:
            if plots.is_by_token(measurement):
                kinds.setdefault((order, check.area, check.generation), []).append((check, measurement))
    worst_first = {key: sorted(kinds[key], key=_share, reverse=True) for key in sorted(kinds)}
    ranked = [
        (key[:2], place, key[2], m)
        for key, found in worst_first.items()
        for place, m in enumerate(found[:_PLOTS_OF_A_KIND])
    ]
    figures = [_figure(*entry[3]) for entry in sorted(ranked, key=lambda entry: entry[:3])]
    return macro(_TEMPLATE, "by_token", figures, sum(map(len, kinds.values())), lang=lang)


def _figure(check: Check, measurement: Measurement) -> tuple[_Plot, str]:
    tone = "bad" if check.outcome in facts.BROKEN else "warn" if _is_known(check) else "good"
    return _Plot(Markup(plots.series_plot(measurement, _is_known(check))), check, measurement), tone
