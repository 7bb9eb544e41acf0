"""The fake npu-smi: one shell script that holds every answer and uses only builtins, so a call takes a millisecond.

Like the real tool, it prints its errors on stdout and exits with its return code modulo 256.
Source: https://github.com/hicann/driver, src/custom/dev_prod/user/npucli.
"""

import itertools
import json
import shlex
from collections.abc import Iterator

from ascend_hil.node.profile_model import Profile
from ascend_hil.node.smi import FAKE_MARK

from . import smi_queries
from .smi_table import info_table

BAD_PARAMETER = -9001
NOT_MODELLED = 64  # no code of the real tool's
_USAGE = "Usage: npu-smi info <watch|proc|-h|-m|-l|-t type> [Options...]\n"

# Options come in any order, so they are put into one: "board 4 0" is `info -t board -i 4 -c 0`.
_READ_OPTIONS = """\
asked=$* query=$* type= card= chip=
if [ "$1" = info ]; then
  shift
  while [ $# -ge 2 ]; do
    case $1 in -t) type=$2 ;; -i) card=$2 ;; -c) chip=" $2" ;; *) break ;; esac
    shift 2
  done
  if [ $# -eq 0 ] && [ -n "$type" ] && [ -n "$card" ]; then query="-t $type $card$chip"; fi
fi
"""


def smi_script(profile: Profile) -> str:
    head = f"{FAKE_MARK}{json.dumps(profile.name)}\n"
    if profile.smi_failure is not None:
        return f"{head}{_answer(_dcmi_message(profile.smi_failure), profile.smi_failure)}\n"
    cases = "".join(f"{pattern}) {action} ;;\n" for pattern, action in _cases(profile))
    return f'{head}{_READ_OPTIONS}case "$query" in\n{cases}esac\n'


def _cases(profile: Profile) -> Iterator[tuple[str, str]]:
    yield "info", _answer(info_table(profile))
    yield "'info -l'", _answer(smi_queries.card_list(profile))
    yield "'info -m'", _answer(smi_queries.chip_map(profile))
    yield "-v", _answer(f"npu-smi version: {profile.driver_version}\n")
    takes_chip = profile.generation != "a5"
    for card, group in itertools.groupby(profile.devices, key=lambda device: device.card):
        chips = list(group)
        yield f"'-t board {card}'", _answer(smi_queries.card_board(profile, chips))
        for chip in chips:
            place = f"{card} {chip.chip}" if takes_chip else str(card)
            yield f"'-t health {place}'", _answer(smi_queries.health(profile, chip))
            if takes_chip:
                yield f"'-t board {place}'", _answer(smi_queries.chip_board(profile, chip))
    unmodelled = f"printf 'The simulated npu-smi does not model: %s\\n' \"$asked\"; exit {NOT_MODELLED}"
    known_card = "|".join(map(str, profile.cards)) or "''"
    bad_card = _answer(f"Invalid card id.\nError parameter of -i\n{_USAGE}", BAD_PARAMETER)
    bad_chip = _answer(f"Error parameter of -c\n{_USAGE}", BAD_PARAMETER)
    yield (
        "'-t '*",
        f'case "$card" in {known_card}) ;; *) {bad_card} ;; esac\n'
        f'case "$type$chip" in "board "*|"health "*) {bad_chip} ;; esac\n{unmodelled}',
    )
    yield "*", unmodelled


def _dcmi_message(code: int) -> str:
    in_use = "dcmi model initialized failed, because the device is used."
    failure = in_use if code == -8020 else "dcmi module initialize failed."
    return f"DrvMngGetConsoleLogLevel failed. (g_conLogLevel=3)\n{failure} ret is {code}\n"


def _answer(text: str, code: int = 0) -> str:
    return f"printf %s {shlex.quote(text)}; exit {code % 256}"
