"""The choice of checks for a changed copy of an installed subject."""

import functools
from collections.abc import Mapping
from pathlib import Path

from ascend_hil.review.reach.change import Change, Files
from ascend_hil.review.reach.choice import Choice, choose
from ascend_hil.review.reach.map import MAPPED_SUBJECT, load_map
from ascend_hil.review.reach.suite_digests import edited_test_files
from ascend_hil.simulation import describe_simulated_subjects
from ascend_hil.subjects.packages import locate

subjects = functools.cache(lambda: describe_simulated_subjects([]))


def files_of(package: Path) -> dict[str, bytes]:
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}


@functools.cache
def installed_files() -> Files:
    package = locate(MAPPED_SUBJECT, [])
    return files_of(package) if package else {}


def choice_for(changed: Mapping[str, bytes]) -> Choice:
    """As `ascend-hil review` would choose, if verl had these files."""
    return choose(Change(installed_files(), changed), load_map(), subjects(), edited_test_files(load_map().suites))
