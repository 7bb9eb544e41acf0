"""`python -m tools.reach [PYTEST_ARGUMENT ...]`: trace the selected checks, and rewrite their part of the map.

Without arguments it traces the standard run, and starts the map afresh.
"""

import sys

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder, write_whole
from ascend_hil.reach.choice import Choice, identity_of
from ascend_hil.reach.map import MAPPED_SUBJECT, ReachMap, format_map, load_map, map_file
from ascend_hil.reach.selecting import arguments_for
from tools.reach.installed import installed_files, subjects
from tools.reach.mapping import with_traces
from tools.reach.trace import trace


def main(*selection: str) -> None:
    files = installed_files()
    identity = identity_of(files, subjects())
    reach = load_map() if selection else ReachMap(identity)
    if reach.subjects[MAPPED_SUBJECT] != identity[MAPPED_SUBJECT]:
        raise HilError("the map is of another verl than the installed one", "Run `make reach` without ARGS.")
    code = [file for file in files if file.endswith(".py")]
    with temporary_folder("ascend-hil-reach-") as folder:
        traces = trace(code, [*arguments_for(Choice(), folder), *selection])  # in the generations that a review runs
    write_whole(map_file(), format_map(with_traces(reach, traces, files)))
    print(f"{map_file()}: traced {len(traces)} checks")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except HilError as error:
        raise SystemExit(str(error)) from None
