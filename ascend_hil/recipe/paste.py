"""Finds a recipe in text: a config that Hydra or verl printed, a list of overrides, or a command. Nothing is run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.recipe import shell
from ascend_hil.recipe.job import RUNTIME_ENV, WITHHELD
from ascend_hil.recipe.parsing import (
    MAX_CHARACTERS,
    MAX_COMMANDS,
    MAX_OVERRIDES,
    PRINT_THE_CONFIG,
    from_json_text,
    from_python,
    from_yaml,
    require_at_most,
    require_small,
)
from ascend_hil.recipe.shell import SECTIONS, PastedLines, exported

TRAINERS = {"main_ppo": "ppo", "sft_trainer": "sft", "sft_trainer_ray": "sft"}

_ENTRY = re.compile(
    r"(?:(?<!\S)-m\s+(?:[\w.]{1,200}\.)?|(?<=[\s/]))(?P<name>\w{0,40}main\w{0,40}|sft_trainer\w{0,40})(?:\.py)?(?=[\s\\]|$)"
)
_RUNS_PYTHON = re.compile(r"(?<!\S)-m\s|\.py(?:\s|$)")
_ANY_PROGRAM = re.compile(r"(?:(?<!\S)-m\s+[\w.]{1,200}|\.py)(?=\s)")
_IN_VERL = re.compile(r"verl\w{0,40}\}?/(?:trainer|experimental)/", re.IGNORECASE)
_TORCHRUN_SIZES = {
    "trainer.n_gpus_per_node": r"--nproc[_-]per[_-]node[= ](\d+)\s",
    "trainer.nnodes": r"--nnodes[= ](\d+)\s",
}
_VARIABLE = re.compile(r"\s*([A-Z_][A-Z\d_]*)=(?!\()")
_OTHER_KEYS = ("model_engine", "hydra")
_FAILED_JOB = "Error executing job with overrides: "
_REFUSED_KEY = re.compile(r"Could not override '([\w.]{1,200})'")
_ANY_SECTION = "|".join(SECTIONS)
_PRINTED_DICT = re.compile(rf"\{{'(?:{_ANY_SECTION}|model_engine)': ")
_YAML_SECTION = re.compile(
    rf"""( *+)(?:["']?(?:{_ANY_SECTION}|overrides)["']?:\s*+(?:#.*)?|(?:{_ANY_SECTION}): \{{.*"""
    rf"""|["']?(?:{_ANY_SECTION})\.[\w.]+["']?:(?:\s.*)?)"""
)
_YAML_LINE = re.compile(r"""\s|- |#|["']?[a-z_][\w.]*["']?:(?: |$)|$""")
_YAML_ENTRY = re.compile(r"""\s*(?:- |["']?\w+["']?:(?: |$))""")


@dataclass(frozen=True)
class Paste:
    arguments: tuple[str, ...] = ()  # as Hydra would get them from the shell
    config: dict[str, Any] | None = None
    trainer: str | None = None  # where a command names it
    variables: Mapping[str, str] = field(default_factory=dict)  # that a script gives the job
    notes: tuple[str, ...] = ()
    entry: str = ""  # the module that a command starts, where that is not verl's own


def read_paste(text: str) -> Paste:
    """A printed config comes first: it is what the job had, also where a trace of the script stands above it."""
    lines = PastedLines(text)
    for form, read, among_other_text in (
        ("JSON", _json, False),
        ("config", _yaml, False),
        ("printed config", _printed_dict, True),
        ("command", _command, True),
        ("failed job's overrides", _failed_job, True),
        ("list of overrides", _bare_overrides, False),
    ):
        if paste := read(lines):
            variables = exported(lines) | dict(paste.variables)
            notes = lines.account_for_the_rest(form, among_other_text or _was_printed(paste.config))
            arguments = (*_runtime_env(lines), *paste.arguments)
            return replace(paste, arguments=arguments, variables=variables, notes=(*paste.notes, *notes))
    if refused := _REFUSED_KEY.search(text):
        raise HilError(f"the script stopped, as its verl has no key {refused[1]}", "Correct or remove that override.")
    require_small(text)
    raise HilError(
        "the input holds no config, command or override" if text.strip() else "the input is empty",
        'If a script printed it, check that the script passes "$@" on to verl, and look at its errors.',
    )


def _runtime_env(lines: PastedLines) -> list[str]:
    """The runtime environment of `ray job submit` may set any variable. Its flag may be anywhere in a script."""
    if any("--runtime-env" in text.partition("#")[0] for text in lines.texts):
        return [f"++{RUNTIME_ENV}.of_ray_job_submit={WITHHELD}"]
    return []


def _was_printed(config: dict[str, Any] | None) -> bool:
    """Whether Hydra or verl printed it. Only verl's own files name its classes."""
    return "'_target_': 'verl." in str(config)


def _json(lines: PastedLines) -> Paste | None:
    start = next((number for number, text in enumerate(lines.texts) if text.lstrip().startswith(("{", "["))), None)
    text = "" if start is None else "\n".join(lines.texts[start:]).strip()
    if start is None or any(not lines.is_log(n) and _RUNS_PYTHON.search(lines.texts[n]) for n in range(start)):
        return None
    if re.match(r"\[\s*'[+~]*[a-z]", text):
        end = text.rfind("]") + 1
        data = from_python(text[:end])
    elif re.match(r'\{\s*"|\[\s*"[+~]*[a-z]', text) and not any(map(_YAML_SECTION.fullmatch, lines.texts[:start])):
        data, end = from_json_text(text, start + 1)
    else:
        return None
    ends_its_line = not text[end:].partition("\n")[0].strip()
    lines.take(range(start, start + text.count("\n", 0, end) + ends_its_line))
    return _from_data(data)


def _yaml(lines: PastedLines) -> Paste | None:
    start = next((number for number, text in enumerate(lines.texts) if _YAML_SECTION.fullmatch(text)), None)
    if start is None:
        return None
    margin = " " * (len(lines.texts[start]) - len(lines.texts[start].lstrip()))
    texts = [text.removeprefix(margin) for text in lines.texts]
    if margin and any(re.fullmatch(r"[a-z_]\w*:", text) for text in lines.texts[:start]):
        return None  # a part of some other file
    above = takewhile(lambda number: _YAML_LINE.match(texts[number]), range(start, -1, -1))
    first = min(number for number in above if number == start or _starts_a_key(texts[number]))
    own, in_log = set(), False
    for number in range(first, len(texts)):  # a log may write into the middle, and may indent its own lines
        in_log = not _YAML_LINE.match(texts[number]) or (in_log and not _YAML_ENTRY.match(texts[number]))
        if not in_log:
            own.add(number)
    lines.take(own)
    document = "\n".join(texts[number] if number in own else "" for number in range(first, len(texts)))
    return _below_its_script(_from_data(from_yaml(document, first + 1)), lines, first)


def _starts_a_key(text: str) -> bool:
    return bool(re.match(r"[a-z_][\w.]*:", text)) and not re.match(r"(?:ba|z)?sh: ", text)  # not a shell's complaint


def _printed_dict(lines: PastedLines) -> Paste | None:
    """verl's trainer prints its config so. Other processes may write in between."""
    starts = [number for number, text in enumerate(lines.texts) if _PRINTED_DICT.match(text)]
    if len(starts) != 1:
        if starts:
            raise HilError(f"the input holds {len(starts)} printed configs", "Give one at a time.")
        return None
    [start] = starts
    same_writer = (n for n in range(start + 1, len(lines.texts)) if lines.writers[n] == lines.writers[start])
    own = [start, *takewhile(lambda number: lines.texts[number].startswith((" ", "}")), same_writer)]
    try:
        data = from_python("\n".join(lines.texts[number] for number in own))
    except HilError:
        if _trainer_lines(lines):  # a log that was cut short still has its command
            return None
        raise
    lines.take(own)
    return _below_its_script(_from_data(data), lines, start)


def _below_its_script(paste: Paste, lines: PastedLines, start: int) -> Paste:
    """The config that a script printed has all that the script sets."""
    entries = [number for number, _ in _trainer_lines(lines) if number < start]
    entries = entries or [n for n, text in enumerate(lines.texts[:start]) if "--cfg" in text and _program_in(text)]
    if not (entries and _was_printed(paste.config)):
        return paste
    variables = exported(lines) | _variables_before(_launcher(lines, entries[-1]))
    lines.take(range(start))
    module = _module_in(lines.texts[entries[-1]])
    return replace(paste, variables=variables, entry="" if module.startswith("verl.") else module)


def _from_data(data: Any) -> Paste:
    config, listed = (data, data.pop("overrides", None)) if isinstance(data, dict) else ({}, data)
    if listed is None:
        return Paste(config=config)
    if isinstance(listed, dict):  # Hydra's own hydra.yaml
        listed = listed.get("task")
    if not (listed and isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
        raise HilError("the input's list holds no overrides", "Give each as key=value.")
    own = {key: value for key, value in config.items() if str(key).partition(".")[0] in (*SECTIONS, *_OTHER_KEYS)}
    own = {key: value for key, value in own.items() if key not in SECTIONS or isinstance(value, dict)}
    rest = {str(key): value for key, value in config.items() if key not in own}
    if any(isinstance(value, dict) or "." in key or key.isupper() for key, value in rest.items()):
        raise HilError(
            "beside `overrides`, the input has settings that are in no section of verl's config",
            f"Correct the section's name. Variables go under {RUNTIME_ENV}.env_vars.",
        )
    notes = ("Beside `overrides`, only the sections of verl's config were read.",) if rest else ()
    return Paste(tuple(listed), own or None, notes=notes)


def _trainer_lines(lines: PastedLines) -> list[tuple[int, re.Match[str]]]:
    """The lines that start a trainer."""
    candidates = ((number, lines.texts[number]) for number in lines.left() if _RUNS_PYTHON.search(lines.texts[number]))
    found = [(number, entry) for number, text in candidates if (entry := _ENTRY.search(text))]
    require_at_most(len(found), MAX_COMMANDS, "commands")
    return found


def _command(lines: PastedLines) -> Paste | None:
    found: dict[tuple[str, tuple[str, ...]], tuple[int, shell.PastedCommand]] = {}
    last_line = -1
    for number, entry in _trainer_lines(lines):
        if number <= last_line:
            if entry["name"] in TRAINERS:
                raise HilError(f"line {number + 1} starts a command within another", "Give one at a time.")
            continue  # a value, such as the path of a reward function
        command = shell.command_from(lines.texts, number, entry.end())
        last_line = command.last_line
        others = ("$", "--config", "-cn", "-cp", "-cd") if entry["name"] in TRAINERS else ("$",)
        if any(shell.OVERRIDE.match(word) or word.startswith(others) for word in command.arguments):
            found[entry["name"], command.arguments] = number, command
            lines.take(range(number, last_line + 1))
    if len(found) != 1:
        if found:
            raise HilError(f"the input holds {len(found)} different commands", "Give one at a time.")
        return None
    [((name, arguments), (number, command))] = found.items()
    module = _module_in(lines.texts[number])
    is_verls = module.partition(".")[0] in ("", "verl")
    if is_verls and name not in TRAINERS:
        raise HilError(f"the command starts {name}, which has a config of its own", PRINT_THE_CONFIG)
    launcher = _launcher(lines, number)
    implied = [f"{key}={size[1]}" for key, flag in _TORCHRUN_SIZES.items() if (size := re.search(flag, launcher))]
    variables, own = _variables_before(launcher), "" if is_verls else module
    return Paste((*implied, *arguments), None, TRAINERS.get(name), variables, command.notes, own)


def _program_in(text: str) -> re.Match[str] | None:
    return _ENTRY.search(text) or _ANY_PROGRAM.search(text)


def _module_in(text: str) -> str:
    """What a line starts, as `python -m` names it. Empty for a file of verl's."""
    found = _program_in(text)
    word = text[: found.end()].split()[-1] if found else ""
    if found and found[0].startswith("-m"):
        return word
    if _IN_VERL.search(word) or not word.endswith(".py"):
        return ""
    relative = re.fullmatch(r"(?:\./)?(\w[\w/]*)\.py", word)
    return relative[1].replace("/", ".") if relative else word


def _launcher(lines: PastedLines, number: int) -> str:
    """What stands before the trainer's name in its command."""
    above = list(takewhile(lambda each: lines.texts[each].endswith("\\"), range(number - 1, -1, -1)))
    lines.take(above)
    entry = _program_in(lines.texts[number])
    assert entry
    return " ".join(
        [*(lines.texts[each].removesuffix("\\") for each in reversed(above)), entry.string[: entry.start()]]
    )


def _variables_before(launcher: str) -> dict[str, str]:
    return {name: value for name, value in shell.assignments(launcher).items() if name.isupper()}


def _failed_job(lines: PastedLines) -> Paste | None:
    found = {number: text.partition(_FAILED_JOB)[2] for number, text in enumerate(lines.texts) if _FAILED_JOB in text}
    if len(lists := set(found.values())) > 1:
        raise HilError(f"the input holds {len(lists)} different failed jobs", "Give one at a time.")
    lines.take(found)
    return _from_data(from_python(lists.pop())) if lists else None


def _bare_overrides(lines: PastedLines) -> Paste | None:
    """Several to a line, or as the items of a list in YAML or Markdown, or of an array of the shell's."""
    found: list[str] = []
    last_line = -1
    for number in lines.left():
        line, text = lines.texts[number], _item_in(lines.texts[number])
        if number <= last_line or (text and (not shell.OVERRIDE.match(text) or _VARIABLE.match(text))):
            continue
        last_line = number
        if line.startswith("- ") and "`" not in line and len(shell.DOTTED_OVERRIDE.findall(text)) < 2:
            while last_line + 1 < len(lines.texts) and re.match(r"  [^\s-]", lines.texts[last_line + 1]):
                last_line += 1  # YAML folds a long item
            item = lines.texts[number : last_line + 1] if last_line > number else [f"- {text}"]
            found.append(_yaml_item("\n".join(item), number))
        else:
            found += [word.removesuffix(",") for word in shell.words(text, number)]
        lines.take(range(number, last_line + 1))
        require_at_most(len(found), MAX_OVERRIDES, "overrides")
        require_at_most(sum(map(len, found)), MAX_CHARACTERS, "characters of settings")
    return Paste(tuple(found)) if found else None


def _item_in(line: str) -> str:
    """Without a bullet, the brackets of an array, or spaces around the first `=`."""
    text = re.sub(r"^\s*+(?:[-*+]|\d+\.)\s+", "", line).replace("`", "")
    text = re.sub(r"^\w+\+?=\(\s*", "", shell.without_comment(text).removesuffix("\\"))
    if text.count(")") > text.count("("):
        text = text.removesuffix(")")
    return re.sub(r"^([+~]*[a-z_][\w.]*)(?:\s++=\s*|=\s++(?=[^=]+$))", r"\1=", text)


def _yaml_item(text: str, number: int) -> str:
    """No shell has seen it, so its quotes are Hydra's."""
    (item,) = from_yaml(text, number + 1)
    if not isinstance(item, str):
        raise HilError(f"line {number + 1} is not an override", "Write each as key=value.")
    return item
