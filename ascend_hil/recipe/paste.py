"""Finds a recipe in text: a config that Hydra or verl printed, a list of overrides, or a command. Nothing is run."""

import ast
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.text import one_line, printable

PRINT_THE_CONFIG = "Let the shell expand it: bash YOUR_SCRIPT --cfg job | ascend-hil recipe --from -"
TRAINERS = {"main_ppo": "ppo", "sft_trainer": "sft", "sft_trainer_ray": "sft"}

_OVERRIDE = re.compile(r"""["']?(?:\+{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.]*)""")
_DOTTED_OVERRIDE = re.compile(r"""["']?[+~]{0,2}[A-Za-z_]\w*\.[\w.]+=""")
_ENVIRONMENT = re.compile(r"[A-Z_][A-Z\d_]*=")
# Of Ray, torchrun, a CI job's clock and a quoted reply. One space belongs to each; more are the indentation of YAML.
_PREFIXES = re.compile(
    r"^(?:(?:\([\w.: ]+ pid=\d+[^)]*\)|\[(?:rank|default)\d+\]:|\d{4}-\d\d-\d\dT[\d:.]+Z|>(?= |$)) ?)+"
)
_RAY_LINE = re.compile(r"\([\w.: ]+ pid=\d+[^)]*\)")
_REPEATS = re.compile(r" \[repeated \d+x across cluster\].*")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w-]*\s*")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u3000", "''\"\"  ", "\u200b\ufeff")
_ENTRY = re.compile(r"(?:(?<!\S)-m\s+(?:[\w.]+\.)?|(?<=[\s/]))(?P<name>\w*main\w*|sft_trainer\w*)(?:\.py)?(?=[\s\\]|$)")
_RUNS_PYTHON = re.compile(r"(?<!\S)-m\s|\.py(?:\s|$)")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{[^{}]*\}")
_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|`#[^`]*`|(?<!\S)#.*""")
_END_OF_COMMAND = re.compile(r"""('[^']*'|"[^"]*"|\\.)|(?<!\S)\d?[<>]|[|&;]""")  # the group is quoted text
_FAILED_JOB = re.compile(r"Error executing job with overrides: (\[.*\])")
_REFUSED_KEY = re.compile(r"Could not override '([\w.]{1,200})'")
_PRINTED_DICT = re.compile(r"\{'\w+': ")
_SECTIONS = ("actor_rollout_ref", "algorithm", "critic", "trainer", "data", "model", "engine", "optim", "overrides")
_YAML_SECTION = re.compile(rf"""( *)["']?(?:{"|".join(_SECTIONS)})["']?:\s*(?:#.*)?""")
_YAML_LINE = re.compile(r"""\s|- |#|["']?[a-z_]\w*["']?:(?: |$)|$""")


@dataclass(frozen=True)
class Paste:
    arguments: tuple[str, ...] = ()  # as Hydra would get them from the shell
    config: dict[str, Any] | None = None
    trainer: str | None = None  # where a command names it
    notes: tuple[str, ...] = ()


def read_paste(text: str) -> Paste:
    """A printed config comes first: it is what the job had, also where a trace of the script stands above it."""
    raw = printable(text.translate(_TYPOGRAPHY)).split("\n")
    lines = [_REPEATS.sub("", _PREFIXES.sub("", line)).rstrip() for line in raw]
    lines = ["" if _FENCE.fullmatch(line) else line for line in lines]
    found = _json(lines) or _yaml(lines) or _command(lines) or _failed_job(lines) or _printed_dict(raw, lines)
    if found := found or _bare_overrides(lines):
        return found
    if refused := _REFUSED_KEY.search("\n".join(lines)):
        raise HilError(f"the script stopped, as its verl has no key {refused[1]}", "Correct or remove that override.")
    last = next((line for line in reversed(lines) if line.strip()), None)
    raise HilError(
        f"the input holds no config, command or override; it ends with {one_line(last, 120)!r}"
        if last
        else "the input is empty",
        'If a script printed it, check that the script passes "$@" on to verl, and look at its errors.',
    )


def _json(lines: Sequence[str]) -> Paste | None:
    text = "\n".join(lines).strip()
    if re.match(r"\[\s*'[+~]*[a-z]", text):
        return _from_data(_literal(text))
    if not re.match(r'\{\s*"|\[\s*"[+~]*[a-z]', text):
        return None
    try:
        return _from_data(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise HilError(f"the input is not valid JSON: {one_line(str(error), 200)}", "Paste it whole.") from None


def _yaml(lines: Sequence[str]) -> Paste | None:
    start = next((number for number, line in enumerate(lines) if _YAML_SECTION.fullmatch(line)), None)
    if start is None:
        return None
    margin = " " * (len(lines[start]) - len(lines[start].lstrip()))
    lines = [line.removeprefix(margin) for line in lines]
    if margin and any(re.fullmatch(r"[a-z_]\w*:", line) for line in lines[:start]):
        return None  # a part of some other file
    before = list(takewhile(lambda line: re.match(r"[a-z_]\w*:|\s|- ", line), reversed(lines[:start])))[::-1]
    while before and not re.match(r"[a-z_]\w*:", before[0]):
        before.pop(0)
    kept, in_log = [], False
    for line in lines[start:]:  # a log may write into the middle, and may indent its own lines
        in_log = not _YAML_LINE.match(line) or (in_log and not re.match(r"""\s*(?:- |["']?\w+["']?:(?: |$))""", line))
        kept += [] if in_log else [line]
    return _from_data(_loaded("\n".join([*before, *kept])))


def _loaded(text: str) -> Any:
    """By OmegaConf's rules, under which 1e-6 is a number."""
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise HilError("the config has YAML aliases, which Hydra never prints", PRINT_THE_CONFIG)
        return OmegaConf.to_container(OmegaConf.create(text))
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise HilError(
            f"the config is not valid YAML: {one_line(str(error), 200)}", "Paste it whole, with its indentation."
        ) from None


def _from_data(data: Any) -> Paste:
    listed = data.get("overrides") if isinstance(data, dict) else data
    if isinstance(listed, dict):  # Hydra's own hydra.yaml
        listed = listed.get("task")
    if listed is None:
        return Paste(config=data)
    if not (listed and isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
        raise HilError("the input's list holds no overrides", "Give each as key=value.")
    return Paste(tuple(listed))


def _command(lines: Sequence[str]) -> Paste | None:
    found = {
        (entry["name"], *command)
        for number, line in enumerate(lines)
        if _RUNS_PYTHON.search(line) and not line.lstrip().startswith("#") and (entry := _ENTRY.search(line))
        for command in [_arguments([line[entry.end() :], *lines[number + 1 :]])]
        if any(_OVERRIDE.match(word) or word.startswith("$") for word in command[0])
    }
    if len({each[:2] for each in found}) > 1:
        raise HilError(f"the input holds {len(found)} different commands", "Give one at a time.")
    if not found:
        return None
    name, arguments, notes = max(found)
    if name not in TRAINERS:
        raise HilError(f"the command starts {name}, which has a config of its own", PRINT_THE_CONFIG)
    return Paste(arguments, trainer=TRAINERS[name], notes=notes)


def _arguments(lines: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """To the end of the command. It goes on where a paste has lost a backslash or gained an empty line."""
    parts, notes = [lines[0]], set()
    after_comment = False
    for line in lines[1:]:
        if not _without_comment(line):
            after_comment |= bool(line.strip())
            continue
        if not (_without_comment(parts[-1]).endswith("\\") or _DOTTED_OVERRIDE.match(line.lstrip())):
            break
        if after_comment:
            notes.add("A comment stands inside the command. A shell stops there; the overrides after it were read.")
        parts.append(line)
    text = " ".join(_without_comment(part).removesuffix("\\") for part in parts)
    return _words(text), tuple(notes)


def _without_comment(line: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", line).strip()


def _words(text: str) -> tuple[str, ...]:
    """To the end of the command, as a shell splits them. A substitution stays in its word, as it was written."""
    text = _SUBSTITUTION.sub(lambda match: re.sub(r"""[\s"'|&;<>]""", "", match[0]), text)
    end = next((match.start() for match in _END_OF_COMMAND.finditer(text) if not match[1]), None)
    try:
        return tuple(shlex.split(text[:end].replace(" \\ ", " ")))  # continuations that were joined into one line
    except ValueError:
        raise HilError("the command has a quote that is never closed", "Paste the whole command.") from None


def _failed_job(lines: Sequence[str]) -> Paste | None:
    listed = next(filter(None, map(_FAILED_JOB.search, lines)), None)
    return listed and _from_data(_literal(listed[1]))


def _printed_dict(raw: Sequence[str], lines: Sequence[str]) -> Paste | None:
    """verl's trainer prints its config so. Other processes may write in between."""
    start = next((number for number, line in enumerate(lines) if _PRINTED_DICT.match(line)), None)
    if start is None:
        return None
    writers = [(match := _RAY_LINE.search(line)) and match[0] for line in raw]
    own = [lines[number] for number in range(start + 1, len(lines)) if writers[number] == writers[start]]
    return _from_data(_literal("\n".join([lines[start], *takewhile(lambda line: line.startswith(" "), own)])))


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise HilError("the printed config is cut short or damaged", "Paste it whole, or paste the command.") from None


def _bare_overrides(lines: Sequence[str]) -> Paste | None:
    """Several to a line, or as the items of a list in YAML or Markdown."""
    found: list[str] = []
    for number, line in enumerate(lines):
        item = re.fullmatch(r"\s*(?:[-*+]|\d+\.)\s+(.*)", line)
        text = _without_comment((item[1] if item else line).replace("`", "")).removesuffix("\\")
        if not _OVERRIDE.match(text) or _ENVIRONMENT.match(text):
            continue
        if line.startswith("- ") and "`" not in line and len(re.findall(r"(?<!\S)\S+\.\w+=", text)) < 2:
            folded = takewhile(lambda each: re.match(r"  [^\s-]", each), lines[number + 1 :])
            found.append(_yaml_item("\n".join([line, *folded])))  # no shell has seen it, so its quotes are Hydra's
        else:
            found += [word.removesuffix(",") for word in _words(text)]
    return Paste(tuple(found)) if found else None


def _yaml_item(text: str) -> str:
    (item,) = _loaded(text)
    if not isinstance(item, str):
        raise HilError(f"{one_line(text, 120)!r} is not an override", "Write each as key=value.")
    return item
