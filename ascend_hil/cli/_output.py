"""The output options that `gate` and `diff` share."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.report.document import Block, as_markdown, as_text


def add_output_options(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--markdown", action="store_true", help="print Markdown")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="also append Markdown to FILE, a CI job's summary")


def emit(args: argparse.Namespace, headline: str, blocks: Sequence[Block], data: object) -> None:
    if args.json:
        print(json.dumps(data, indent=1))
    else:
        encoding = sys.stdout.encoding or "utf-8"  # vendor images often have no UTF-8 locale
        text = (as_markdown if args.markdown else as_text)(headline, blocks)
        print(text.encode(encoding, errors="backslashreplace").decode(encoding))
    if args.summary:
        try:
            with args.summary.open("a", encoding="utf-8") as file:
                file.write(as_markdown(headline, blocks) + "\n\n")
        except OSError as error:
            raise HilError(f"cannot write {args.summary}: {error.strerror}", "Check the path.") from None
