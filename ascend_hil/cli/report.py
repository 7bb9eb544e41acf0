"""`ascend-hil report`."""

import argparse
import contextlib
import functools
import shlex
from collections.abc import Callable
from pathlib import Path

from ascend_hil.cli._options import add_language_option, add_policy_options, chosen_policy, shipped_recipes
from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.gate.decide import Decision
from ascend_hil.record.archive import unpack_archive
from ascend_hil.record.model import Run
from ascend_hil.record.sources import distinct, folder_of, is_archive, open_run
from ascend_hil.record.store import RESULTS_FOLDER
from ascend_hil.report import allure_tool
from ascend_hil.report.answer import Answer
from ascend_hil.report.index import INDEX_NAME, answer_for, default_policy, page_of, with_logs_beside
from ascend_hil.report.language import Language
from ascend_hil.report.terminal import answer_lines
from ascend_hil.text import some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="RUN", help="a run folder or a packed archive")
    add("-o", "--output", type=Path, metavar="DIR", help="default: the first run's folder, or one beside its archive")
    add_policy_options(parser, "release for a run on hardware, else ci")
    add_language_option(parser)
    add("--history", type=Path, metavar="DIR", help="Allure's history (default: history/ beside the runs/ folder)")
    add("--install-allure", action="store_true", help="first fetch the pinned Allure with npm, if it is missing")


def run(args: argparse.Namespace) -> int:
    if not args.runs:
        if not args.install_allure:
            raise HilError("no run was named", "Name one, such as reports/latest.")
        allure_tool.install()
        print("Allure is installed.")
        return 0
    with contextlib.ExitStack() as cleanup:
        runs = [_open(path, cleanup) for path in distinct(args.runs)]
        records = [record for record, _ in runs]
        asks_the_gate = args.policy is not None or args.waivers or args.generation
        policy = chosen_policy(args, default_policy(records)) if asks_the_gate else None
        base, previous = args.base and open_run(args.base), [open_run(path) for path in args.previous]
        lang = Language(args.lang)
        shipped = shipped_recipes(args, policy, records) if policy else None
        answer, decision = answer_for(records, policy, args.as_of, base, previous, lang, shipped)
        out = _output_folder(args)
        linked = [with_logs_beside(*each, out, number) for number, each in enumerate(runs, start=1)]
        print(*answer_lines(answer, lang), sep="\n", flush=True)
        pages: list[Path] = []
        try:
            pages = _allure_pages(args, runs, functools.partial(_why_not_yes, answer, decision, lang), out)
        finally:  # the index does not depend on Allure
            write_whole(out / INDEX_NAME, page_of(linked, answer, decision, pages, lang))
            print(*pages, out / INDEX_NAME, sep="\n")
    return 0


def _open(path: Path, cleanup: contextlib.ExitStack) -> tuple[Run, Path]:
    if path.is_file() and is_archive(path):
        scratch = cleanup.enter_context(temporary_folder("ascend-hil-report-"))
        return unpack_archive(path, scratch), scratch
    record, folder = open_run(path), folder_of(path)
    # A killed run never got to write its results.
    if not record.complete and (folder / RESULTS_FOLDER).is_dir() and allure_tool.has_packages():
        from ascend_hil.report.allure_results import reconcile

        with contextlib.suppress(OSError):  # the pages are made from the record, so a read-only folder will do
            reconcile(record, folder)
    return record, folder


def _output_folder(args: argparse.Namespace) -> Path:
    first: Path = args.runs[0]
    packed = first.is_file() and is_archive(first)
    out: Path = args.output or (first.with_name(f"{first.stem}-report") if packed else folder_of(first))
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HilError(f"cannot create {out}: {error.strerror}", "Choose another folder with -o.") from None
    return out


def _why_not_yes(answer: Answer, decision: Decision | None, lang: Language, generation: str) -> str:
    """Empty only where the index answers yes for this generation."""
    for own in decision.generations if decision else ():
        if own.generation == generation:
            against = (finding for finding in own.findings if not finding.at_best.is_yes)
            reasons = [f"{lang.phrase(finding.kind)}: {lang.phrase(finding.text)}" for finding in against]
            return "" if own.verdict.is_yes else "\n".join([lang.phrase(own.verdict), *some(reasons, 10)])
    return "" if answer.ruling.yes else "\n".join([answer.ruling.grounds, *answer.ruling.gaps])


def _allure_pages(
    args: argparse.Namespace, runs: list[tuple[Run, Path]], why_not_yes: Callable[[str], str], out: Path
) -> list[Path]:
    if not allure_tool.has_packages():
        print(f"Allure's pages were not rendered: this Python has no allure-pytest. {allure_tool.INSTALL_PACKAGES}")
        return []
    from ascend_hil.report.allure_pages import render_pages

    beside = runs[0][1].resolve().parent
    history = args.history or (beside.parent / "history" if beside.name == "runs" else None)
    try:
        if args.install_allure:
            allure_tool.install()
        return render_pages(runs, why_not_yes, out, history, Language(args.lang))
    except allure_tool.AllureMissingError as missing:
        again = [str(path.resolve()) for path in args.runs]
        if args.output:
            again += ["-o", str(args.output.resolve())]
        if args.lang != "en":
            again += ["--lang", args.lang]
        print(f"Allure's pages were not rendered: {missing} {shlex.join(again)}")
        return []
