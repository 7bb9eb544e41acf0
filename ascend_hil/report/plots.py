"""Small SVG plots of measurements. Errors span many orders of magnitude, so every value axis is logarithmic."""

import math
import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from markupsafe import Markup

from ascend_hil.record.model import Check, Measurement, Outcome
from ascend_hil.report import facts
from ascend_hil.text import figure, one_line

_GOOD, _BAD, _KNOWN, _AXIS = "#2b8a5a", "#d63b3b", "#c07d0a", "#80868f"
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 360, 130, 44, 10, 108
_MAX_POINTS = 160
_DECADES_UNDER, _DECADES_OVER = 4, 2
_GAUGE_WIDTH = 240
_Measured = tuple[Check, Measurement]
_STEP_OR_RANK = re.compile(r"(?:step|rank) \d+[:,] ")  # left out of a row's label, so that these share a row
_MAX_ROWS = 80
_PLOTS_OF_A_KIND = 2  # for each generation, area and outcome


class _Plot(NamedTuple):
    svg: Markup
    check: Check
    measurement: Measurement


def is_by_token(measurement: Measurement) -> bool:
    """Other series go by tensor or by rank."""
    return bool(measurement.series) and measurement.place is not None and measurement.place.token is not None


def share_of_limit(measurement: Measurement) -> float:
    """1 is at the limit. Only for a measurement that has one."""
    value, limit = measurement.value, measurement.limit or 0.0
    if value is None or limit <= 0:
        return 0.0 if measurement.within_limit else math.inf
    return max(value / limit, 0.0)


def series_plot(measurement: Measurement, known: bool = False) -> str:
    """The error of each token or tensor. NaN is drawn at the top and zero at the bottom."""
    points = _worst_of_each_stretch(measurement.series)
    sizes = [size for size in (*points, measurement.limit) if size and 0 < size < math.inf] or [1.0]
    high = math.floor(math.log10(max(sizes))) + 1
    low = max(math.ceil(math.log10(min(sizes))) - 1, high - 12)

    def y(value: float) -> int:
        height = (math.log10(value) - low) / (high - low) if value > 0 else 0
        return round(_BOTTOM - min(max(height, 0), 1) * (_BOTTOM - _TOP))

    step = (_WIDTH - _LEFT - 4) / len(points)
    bars: dict[str, str] = {}
    for index, value in enumerate(points):
        colour = _colour(value < math.inf and (measurement.limit is None or value <= measurement.limit), known)
        top = min(y(value), _BOTTOM - 1)
        bars[colour] = bars.get(colour, "") + f"M{_LEFT + (index + 0.5) * step:.1f} {_BOTTOM}V{top}"
    parts = [f'<path d="{path}" stroke="{colour}" stroke-width="{step * 0.7:.1f}"/>' for colour, path in bars.items()]
    parts += [_text(_LEFT - 4, _TOP + 4, f"1e{high}", "end"), _text(_LEFT - 4, _BOTTOM, f"1e{low}", "end")]
    parts += [
        _text(_LEFT, 122, "token 0" if is_by_token(measurement) else "0"),
        _text(_WIDTH - 4, 122, str(len(measurement.series) - 1), "end"),
    ]
    if measurement.limit is not None:
        parts.append(f'<path d="M{_LEFT} {y(measurement.limit)}H{_WIDTH - 4}" stroke="{_BAD}" stroke-dasharray="4 3"/>')
        parts.append(_text((_LEFT + _WIDTH) // 2, 122, f"dashed: limit {figure(measurement.limit)}", "middle"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" font-size="10" '
        f'font-family="sans-serif" aria-label="{escape(one_line(measurement.name))}">{"".join(parts)}</svg>'
    )


def gauge_table(checks: Sequence[Check]) -> tuple[list[str], list[tuple[str, str, list[_Plot | None]]], int]:
    """The generations, a row for each measurement that is near its limit, and the number of rows left out."""
    grouped: dict[tuple[str, str], dict[str, list[_Measured]]] = {}
    for check in checks:
        for measurement in check.measurements:
            if measurement.limit is not None:
                row = grouped.setdefault((check.area, _STEP_OR_RANK.sub("", measurement.name)), {})
                row.setdefault(check.generation, []).append((check, measurement))
    generations = sorted({name for row in grouped.values() for name in row})
    closest = sorted(grouped, key=lambda key: -max(_share(m) for cell in grouped[key].values() for m in cell))
    rows = [(*key, [_cell(grouped[key].get(name, [])) for name in generations]) for key in sorted(closest[:_MAX_ROWS])]
    return generations, rows, len(closest[_MAX_ROWS:])


def token_plots(checks: Sequence[Check]) -> tuple[list[_Plot], int]:
    """The worst plots, and the number of all. Failures come first, and known defects last."""
    kinds: dict[tuple[int, str, str], list[_Measured]] = {}
    for check in checks:
        order = 0 if check.outcome in facts.BROKEN else 2 if _is_known(check) else 1
        for measurement in check.measurements:
            if is_by_token(measurement):
                kinds.setdefault((order, check.area, check.generation), []).append((check, measurement))
    plots = {}
    for (order, area, generation), found in kinds.items():
        for place, (check, measurement) in enumerate(sorted(found, key=_share, reverse=True)[:_PLOTS_OF_A_KIND]):
            svg = Markup(series_plot(measurement, _is_known(check)))
            plots[order, area, place, generation] = _Plot(svg, check, measurement)
    return [plots[key] for key in sorted(plots)], sum(map(len, kinds.values()))


def _gauge(marks: Sequence[tuple[Measurement, bool]]) -> str:
    """A dot for each measurement on one axis of value / limit. The flag marks one that shows a known defect."""
    dots = {(_gauge_x(share_of_limit(m)), _colour(m.within_limit, known)) for m, known in marks}
    ticks = "".join(f"M{_gauge_x(10.0**power)} 6v8" for power in range(-_DECADES_UNDER, _DECADES_OVER + 1))
    circles = "".join(f'<circle cx="{x}" cy="10" r="4" fill="{colour}" opacity=".8"/>' for x, colour in sorted(dots))
    return (
        f'<svg class="gauge" viewBox="0 0 {_GAUGE_WIDTH} 20" role="img" aria-label="values against their limit">'
        f'<path d="M6 10H{_GAUGE_WIDTH - 6}{ticks}" stroke="{_AXIS}" opacity=".5"/>'
        f'<path d="M{_gauge_x(1)} 0v20" stroke="{_BAD}" stroke-width="1.5"/>{circles}</svg>'
    )


def _gauge_x(share: float) -> int:
    decades = math.log10(min(max(share, 10.0**-_DECADES_UNDER), 10.0**_DECADES_OVER))
    return round(6 + (decades + _DECADES_UNDER) / (_DECADES_UNDER + _DECADES_OVER) * (_GAUGE_WIDTH - 12))


def _colour(within_limit: bool, known: bool) -> str:
    if within_limit:
        return _GOOD
    return _KNOWN if known else _BAD


def _worst_of_each_stretch(series: Sequence[float | None]) -> list[float]:
    """Thinning by maximum keeps a single bad token visible."""
    sizes = [math.inf if value is None or math.isnan(value) else abs(value) for value in series]
    stretch = math.ceil(len(sizes) / _MAX_POINTS)
    return [max(sizes[start : start + stretch]) for start in range(0, len(sizes), stretch)]


def _text(x: int, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{_AXIS}">{text}</text>'


def _is_known(check: Check) -> bool:
    return check.outcome is Outcome.KNOWN_DEFECT


def _share(measured: _Measured) -> float:
    return share_of_limit(measured[1])


def _cell(measured: list[_Measured]) -> _Plot | None:
    if not measured:
        return None
    svg = _gauge([(measurement, _is_known(check)) for check, measurement in measured])
    return _Plot(Markup(svg), *max(measured, key=lambda pair: (not _is_known(pair[0]), _share(pair))))
