"""`ascend-hil pack`."""

import argparse
import re
from pathlib import Path

from ascend_hil.cli._options import add_language_option
from ascend_hil.errors import HilError
from ascend_hil.record.sources import folder_of, is_archive, open_run
from ascend_hil.record.store import RECORD_NAME
from ascend_hil.report.language import Language
from ascend_hil.report.pack import pack_run
from ascend_hil.text import count, one_line, some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a run folder")
    add("-o", "--output", type=Path, metavar="FILE.zip", help="default: ascend-hil-<run id>.zip in this folder")
    add("--anonymous", action="store_true", help="also replace host names and addresses")
    add_language_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.folder.is_file() and (is_archive(args.folder) or args.folder.name != RECORD_NAME):
        raise HilError(
            f"{args.folder} is not a run folder", "Name one, such as reports/latest; unzip an archive first."
        )
    record = open_run(args.folder)
    target = args.output or Path()
    if target.is_dir():
        target /= f"ascend-hil-{re.sub(r'[^A-Za-z0-9.-]', '_', record.id)[:100]}.zip"
    if target.suffix.lower() != ".zip":
        raise HilError(f"the archive is a zip file, and {target} is not named as one", "End the name with .zip.")
    packed = pack_run(record, folder_of(args.folder), target, args.anonymous, Language(args.lang))
    for note in some(packed.notes, 10):
        print(f"Note: {one_line(note)}")
    if not record.complete:
        print("Note: this run is incomplete.")
    removed = "secrets, host names and addresses" if args.anonymous else "secrets"
    print(f"Packed {count(packed.files, 'file')}, without {removed}: {target}")
    return 0
