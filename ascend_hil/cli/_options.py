"""Options and ways of printing that several commands share."""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.gate.policy import Policy, load_policy
from ascend_hil.gate.recipes import ShippedRecipes
from ascend_hil.lab.settings import Settings, package_folder
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import Run
from ascend_hil.report.document import Block, as_markdown, as_text
from ascend_hil.report.language import LANGUAGES


def add_policy_options(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("--policy", metavar="release|ci|FILE", help=f"what is required (default: {default})")
    add("--waivers", action="append", default=[], type=Path, metavar="FILE", help="a TOML file of waivers")
    add("--generation", action="append", type=str.lower, choices=GENERATIONS, help="decide only for this one")
    add(
        "--as-of", type=_end_of_day, metavar="YYYY-MM-DD", help="judge ages and expiries at the end of that day, in UTC"
    )
    add("--verl", metavar="PATH", help="the verl that the runs tested, to read a policy's recipes (default: installed)")
    add("--base", type=Path, metavar="RUN", help="for a pull request: fail only on what this run did not have")
    add("--previous", action="append", default=[], type=Path, metavar="RUN", help="a run of the last release")


def _end_of_day(text: str) -> float:
    return datetime.combine(date.fromisoformat(text), time(23, 59, 59), UTC).timestamp()


def chosen_policy(args: argparse.Namespace, default: str) -> Policy:
    policy = load_policy(default if args.policy is None else args.policy, args.waivers)
    return dataclasses.replace(policy, generations=tuple(sorted(set(args.generation or policy.generations))))


def shipped_recipes(args: argparse.Namespace, policy: Policy, runs: Sequence[Run]) -> ShippedRecipes | None:
    if not policy.recipes:
        return None
    if importlib.util.find_spec("hydra") is None:
        raise HilError("the policy lists recipes, and this Python has no Hydra", "Run `pip install hydra-core`.")
    from ascend_hil.cli._recipes import read_recipes

    return read_recipes(policy.recipes, runs, Settings(verl=package_folder("verl", args.verl)).search_path)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--markdown", action="store_true", help="print Markdown")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="also append Markdown to FILE, a CI job's summary")


def add_language_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lang", type=str.lower, choices=LANGUAGES, default="en", help="English or Chinese")


def emit(args: argparse.Namespace, headline: str, blocks: Sequence[Block], data: object, text: str = "") -> None:
    """`text` is for a command that has its own layout for a terminal."""
    shown = as_markdown(headline, blocks) if args.markdown else text or as_text(headline, blocks)
    print_to_pipe(json.dumps(data, indent=1) if args.json else shown)
    if args.summary:
        try:
            with args.summary.open("a", encoding="utf-8") as file:
                file.write(as_markdown(headline, blocks) + "\n\n")
        except OSError as error:
            raise HilError(f"cannot write {args.summary}: {error.strerror}", "Check the path.") from None


def print_to_pipe(text: str) -> None:
    with _ignoring_closed_pipe():
        print(text, flush=True)


def print_file(text: str) -> None:
    """In UTF-8 under any locale, since another program will read it."""
    with _ignoring_closed_pipe():
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def _ignoring_closed_pipe() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as with `| head`; the exit status must still be the verdict
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
