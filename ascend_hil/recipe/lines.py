"""The lines of a paste. A reader takes those that it uses, and none that may hold a setting can be left over."""

import re
from collections.abc import Iterable

from ascend_hil.errors import HilError
from ascend_hil.recipe.bounds import MAX_LINES, require_at_most
from ascend_hil.text import count, printable

SECTIONS = (
    *("actor_rollout_ref", "algorithm", "critic", "trainer", "data", "reward", "reward_model", "distillation"),
    *("ray_kwargs", "model", "engine", "optim", "checkpoint"),
)

# Of Ray, torchrun, a CI job's clock and a quoted reply. One space belongs to each; more are the indentation of YAML.
_WRITER = r"\([\w.: ]{1,100} pid=\d+[^)]{0,100}\)|\[(?:rank|default)\d+\]:"
_PREFIXES = re.compile(rf"(?:(?:(?P<writer>{_WRITER})|\d{{4}}-\d\d-\d\dT[\d:.]+Z|>(?= |$)) ?)*")
_REPEATS = re.compile(r" \[repeated \d+x across cluster\].*")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w-]*\s*")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u3000\uff1d", "''\"\"  =", "\u200b\ufeff")
_LOG = re.compile(
    r"\[?(?:\d{4}-\d\d-\d\d[ T]\d\d:|(?:DEBUG|INFO|WARN|WARNING|ERROR)\b|[IWE]\d{4} )|\S+:\d+: \w*Warning: "
    r"|\s*warnings\.warn\(|\++ (?![+~]*\w+\.[\w.]+ ?=)"  # the last is a trace of `set -x`
)
_SAYS_NOTHING = re.compile(r"\s*(?:#.*|-{3,}|\.\.\.|\\)?")
_SETTING = re.compile(
    rf"""(?<![\w./-])(?:{"|".join(SECTIONS)})\.[\w.]{{1,200}}["'`*]{{0,3}} ?[=:\uff1a]"""  # anywhere in a line
    r"""|^[\s"'`*+~|-]*(?:[a-z_]\w*\.[\w.]+["'`*]{0,3}\s*=|model_engine\s*[=:]|actor_rollout_ref\b)"""
)


class PastedLines:
    def __init__(self, text: str) -> None:
        require_at_most(text.count("\n"), MAX_LINES, "lines")
        self.texts: list[str] = []  # without prefixes and fences
        self.writers: list[str] = []  # the process that Ray or torchrun names
        self._fenced: list[bool] = []
        self._taken: set[int] = set()
        fenced = False
        for line in printable(text.translate(_TYPOGRAPHY)).split("\n"):
            prefixes = _PREFIXES.match(line)
            assert prefixes
            rest = _REPEATS.sub("", line[prefixes.end() :]).rstrip()
            if _FENCE.fullmatch(rest):
                fenced, rest = not fenced, ""
            self.texts.append(rest)
            self.writers.append(prefixes["writer"] or "")
            self._fenced.append(fenced)

    def take(self, numbers: Iterable[int]) -> None:
        self._taken.update(numbers)

    def left(self) -> list[int]:
        """Those that were not taken, and are neither empty nor a comment."""
        numbered = enumerate(self.texts)
        return [number for number, text in numbered if number not in self._taken and not _SAYS_NOTHING.fullmatch(text)]

    def is_log(self, number: int) -> bool:
        return bool(self.writers[number] or _LOG.match(self.texts[number]))

    def account_for_the_rest(self, form: str, among_other_text: bool) -> tuple[str, ...]:
        """Refuses a line that is left over, or says in a note that it was skipped.

        A script or a log has other text around its recipe, as a message has around its Markdown fence. A file that
        holds only a recipe has none.
        """
        left, has_fence = self.left(), any(self._fenced)
        for number in left:
            if self.is_log(number):
                continue
            if _SETTING.search(self.texts[number]):
                raise HilError(
                    f"line {number + 1} has a setting, and is no part of the {form}",
                    "Move it there, or put # before it. Of a script, give what `bash -x YOUR_SCRIPT --cfg job` prints.",
                )
            if not (among_other_text or (has_fence and not self._fenced[number])):
                raise HilError(
                    f"line {number + 1} cannot be read as a part of the {form}", "Correct it, or put # before it."
                )
        if not left:
            return ()
        return (f"Skipped as holding no setting: {count(len(left), 'line')}, from line {left[0] + 1} on.",)
