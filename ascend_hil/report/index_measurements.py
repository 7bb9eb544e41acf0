"""The index's plots."""

import re
from collections.abc import Sequence

from ascend_hil.record.model import Check, Measurement, Outcome
from ascend_hil.report import facts, plots
from ascend_hil.report.markup import Html, chip, join, section, table, tag
from ascend_hil.text import count, figure

_Measured = tuple[Check, Measurement]
_STEP_OR_RANK = re.compile(r"(?:step|rank) \d+[:,] ")  # these share a row
_MAX_ROWS = 80
_PLOTS_OF_A_KIND = 2  # for each generation, area and outcome


def _is_known(check: Check) -> bool:
    return check.outcome is Outcome.KNOWN_DEFECT


def _share(measured: _Measured) -> float:
    return plots.share_of_limit(measured[1])


def against_limits(checks: Sequence[Check]) -> Html:
    grouped: dict[tuple[str, str], dict[str, list[_Measured]]] = {}
    for check in checks:
        for measurement in check.measurements:
            if measurement.limit is not None:
                row = grouped.setdefault((check.area, _STEP_OR_RANK.sub("", measurement.name)), {})
                row.setdefault(check.generation, []).append((check, measurement))
    if not grouped:
        return Html()
    generations = sorted({name for row in grouped.values() for name in row})
    closest = sorted(grouped, key=lambda key: -max(_share(m) for cell in grouped[key].values() for m in cell))
    rows = [
        [f"{area}: {name}", *(_cell(grouped[area, name].get(generation, [])) for generation in generations)]
        for area, name in sorted(closest[:_MAX_ROWS])
    ]
    legend = "Each dot is one measurement, each tick a factor of 10, the red line the limit. Amber is a known defect."
    if len(closest) > _MAX_ROWS:
        legend += f" The {len(closest) - _MAX_ROWS} measurements furthest below their limits are only in Allure."
    plot = table(["Measurement", *map(str.upper, generations)], rows, "by-generation")
    return section("measurements", "Measurements against their limits", tag("p", legend, css="quiet"), plot)


def _cell(measured: list[_Measured]) -> Html:
    if not measured:
        return Html()
    check, worst = max(measured, key=lambda pair: (not _is_known(pair[0]), _share(pair)))
    text = f"worst {figure(worst.value)} {worst.unit}".rstrip() + f", limit {figure(worst.limit)}"
    gauge = Html(plots.gauge([(measurement, _is_known(check)) for check, measurement in measured]))
    return join([gauge, tag("small", text, title=check.id)])


def by_token(checks: Sequence[Check]) -> Html:
    kinds: dict[tuple[int, str, str], list[_Measured]] = {}
    for check in checks:
        order = 0 if check.outcome in facts.BROKEN else 2 if _is_known(check) else 1
        for measurement in check.measurements:
            if plots.is_by_token(measurement):
                kinds.setdefault((order, check.area, check.generation), []).append((check, measurement))
    if not kinds:
        return Html()
    worst_first = {key: sorted(kinds[key], key=_share, reverse=True) for key in sorted(kinds)}
    ranked = [
        (key[:2], place, key[2], m)
        for key, found in worst_first.items()
        for place, m in enumerate(found[:_PLOTS_OF_A_KIND])
    ]
    figures = [_figure(*entry[3]) for entry in sorted(ranked, key=lambda entry: entry[:3])]
    total = sum(map(len, kinds.values()))
    legend = f"The worst of each area and generation: {len(figures)} of {count(total, 'plot')}. Allure has them all."
    return section("tokens", "Error by token", tag("p", legend, css="quiet"), tag("div", *figures, css="grid plots"))


def _figure(check: Check, measurement: Measurement) -> Html:
    tone = "bad" if check.outcome in facts.BROKEN else "warn" if _is_known(check) else "good"
    caption = tag(
        "figcaption",
        chip(f"{check.generation.upper()} {check.area}, {facts.words(check.outcome)}", tone),
        tag("p", check.title, title=check.id),
        tag("small", f"{measurement.name}: {facts.describe_measurement(measurement)}"),
    )
    plot = Html(plots.series_plot(measurement, _is_known(check)))
    return tag("figure", plot, caption, css="card", data_generation=check.generation)
