"""`python -m tools.reach [PATH ...]`: trace the checks of these files or folders, and rewrite their part of the map.

Without arguments it traces those that have changed, or all of them if the subjects have. The map is saved after each
area, so a trace that is interrupted goes on from there.
"""

import itertools
import sys
import time
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.review.reach.choice import Choice, identity_of
from ascend_hil.review.reach.map import ReachMap, format_map, load_map, map_file
from ascend_hil.review.reach.selecting import arguments_for
from ascend_hil.review.reach.suite_digests import digests_of_test_files, edited_test_files
from tools.reach.installed import installed_files, subjects
from tools.reach.mapping import with_traces, without
from tools.reach.share import lines_for
from tools.reach.trace import trace


def main(*paths: str) -> None:
    files, digests = installed_files(), digests_of_test_files()
    identity = identity_of(files, subjects())
    reach = load_map() if load_map().subjects == identity else ReachMap(identity)
    if paths and reach is not load_map():
        raise HilError("the map is of other subjects than the installed ones", "Run `make reach` without ARGS.")
    reach = without(reach, reach.suites.keys() - digests.keys())
    wanted = [file for path in paths for file in _test_files_in(path)] or edited_test_files(reach.suites)
    for area, group in itertools.groupby(sorted(wanted), key=lambda file: file.split("/")[1]):
        own, started = list(group), time.monotonic()
        with temporary_folder("ascend-hil-reach-") as folder:
            # In the generations that a review runs.
            traces = trace(list(files), [*arguments_for(Choice(), folder), "--level=full", *own])
        reach = with_traces(without(reach, own), traces, files)
        reach.suites = dict(sorted((reach.suites | {file: digests[file] for file in own}).items()))
        write_whole(map_file(), format_map(reach))
        print(f"{area}: traced {len(traces)} checks in {time.monotonic() - started:.0f} s", flush=True)
    print(f"{map_file()}: {len(edited_test_files(reach.suites))} files of checks are left to trace")
    print(*lines_for(reach), sep="\n")


def _test_files_in(path: str) -> list[str]:
    found = [file for file in digests_of_test_files() if Path(file).is_relative_to(path)]
    if not found:
        raise HilError(f"{path} holds no file of checks", "Name whole files or folders, such as suites/fsdp.")
    return found


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except HilError as error:
        raise SystemExit(str(error)) from None
