"""`index.html`."""

import html
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.record.model import Run
from ascend_hil.report.terminal import summary_lines


def write_index(runs: Sequence[Run], out_folder: Path) -> Path:
    text = "\n".join(line for run in runs for line in summary_lines(run))
    page = out_folder / "index.html"
    write_whole(page, f'<!doctype html><meta charset="utf-8"><title>ascend-hil</title><pre>{html.escape(text)}</pre>')
    return page
