"""What a record keeps of pytest's arguments: every option's name, and the value only of those known to be harmless."""

import re
from collections.abc import Iterable, Iterator

REMOVED = "[removed]"

_KEPT = frozenset(
    {"--node", "--level", "--verl", "--slime", "--stack", "--devices", "--model", "--run-dir", "--deadline-scale"}
    | {"--repeat", "--shuffle", "--complete", "--plan-json", "--review-of", "--alluredir"}
    | {"-m", "-k", "-n", "-p", "-c", "-r", "--rootdir", "--numprocesses", "--dist", "--tb", "--maxfail", "--color"}
    | {"--deselect", "--ignore", "--ignore-glob", "--durations", "--junitxml", "--junit-xml", "--capture"}
)
_INI_OPTIONS = ("-o", "--override-ini")
_OPTION = re.compile(r"(--[a-z][a-z-]{0,40})(?:=(.*))?|(-[mknpcrWo])(.+)?|(-[qvxsl]{1,6})", re.DOTALL)
_ADDRESS = re.compile(r"auto|(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")
_TARGET = re.compile(r"\.|(?:[\w./ -]*/)?suites(?:/.*)?")


def harmless_arguments(arguments: Iterable[str]) -> Iterator[str]:
    waiting = ""  # the option before this argument, if that had no value of its own
    for argument in arguments:
        option = _OPTION.fullmatch(argument)
        if option is None:
            takes_it = waiting in (*_KEPT, *_INI_OPTIONS, "--ray")
            yield argument if not takes_it and _TARGET.fullmatch(argument) else _harmless_value(waiting, argument)
            waiting = ""
            continue
        name = option[1] or option[3] or option[5]
        value = option[2] if option[1] else option[4]
        waiting = name if value is None else ""
        yield argument if value is None else argument.removesuffix(value) + _harmless_value(name, value)


def _harmless_value(option: str, value: str) -> str:
    if option in _KEPT or (option == "--ray" and _ADDRESS.fullmatch(value)):
        return value
    name, _, setting = value.partition("=")
    if option not in _INI_OPTIONS or not re.fullmatch("[a-z_]{1,40}", name):
        return REMOVED
    if name == "addopts":  # the gate must see an option that is hidden there
        return f"{name}={' '.join(harmless_arguments(setting.split()))}"
    return value if name == "cache_dir" else f"{name}={REMOVED}"
