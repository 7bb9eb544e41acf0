"""Every place where a paste gives a version. Lists, tables and sentences share one form: a name, then a number."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ascend_hil.doctor.model import COMPONENTS, NOT_PYTHON, Mention


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.ASCII)


# Python and the firmware are not reported, but they take a place in `driver / firmware: 25.2.0 / 7.7.0`.
_SPELLINGS = {name: each.spelling.replace(" ", "[-_ ]?") for name, each in COMPONENTS.items()}
_SPELLINGS[""] = "python|firmware|固件|triton|torchvision"
_NAMES = {name: _pattern(spelling) for name, spelling in _SPELLINGS.items()}
_NAME = f"(?:{'|'.join(_SPELLINGS.values())})"
_AND = r" ?(?:[/&+、]|and|和|与|及) ?"
_OR = r" ?(?:[/、]|or|或者?) ?"
_VERSION = (
    r"(?:(?:[\w.]{1,12}_)?core_[rv]|v)?\d{1,3}\.\d{1,3}"
    r"(?:(?:[.+-]| (?=(?:rc|post)\d))?[a-z\d]{1,40}+){0,10}+"
)
_BETWEEN = (
    r"(?:-{2,80}+|[ :=|,;\"'(@\[-]|\.?__version__|versions?|ver\b\.?|info|branch|tag|release|is\b"
    r"|版本号?|软件包?|分支|社区版|商用版|用的|使用|为|是"
    r"|\([^()\n]{1,40}\)(?= ?[:|])|\n(?=[ >\"'-]{0,6}(?:version\"? ?:|v?\d))){0,16}?"
)
_NO_VERSION_AFTER_ALL = r" ?(?:[gmk]i?b\b|%|(?:or|and) (?:later|newer|above)|[及或]?以上|及之后|或更高|\+(?![\w ]))"
_STATEMENT = _pattern(
    rf"(?<![\w/.])(?<!\w-)(?P<names>{_NAME}(?:{_AND}{_NAME}){{0,5}}){_BETWEEN}"
    rf"(?P<versions>{_VERSION}(?:{_OR}{_VERSION}){{0,5}})(?!{_NO_VERSION_AFTER_ALL})"
)
_PROMPT = _pattern(r"^(?:\([\w.-]{1,60}\) )?\[?[\w.-]{1,40}@[^#$]{1,200}[#$]")  # its names are any that the user chose
_MARKUP = _pattern(r"[*`]|\\(?=[_.+-])|</?(?:b|strong|code|span|p|li)>")
_CELL_TAG = _pattern(r"</?t[dh]>")
# What follows these words in a sentence is a wish or a demand.
_DEMAND = _pattern(
    r"(?:\b(?:requires?|required|requirement|needs?|depends on|recommend\w*|expected|(?:up|down)grade to|uninstall\w*"
    r"|existing installation|collecting|downloading|using cached)\b|需要|依赖|要求|建议|推荐)"
    r".*?(?=$|[。;]|\. |\bbut you have\b|\bbut (?:found|got)\b)"
)
_NOTICE = _pattern(r"deprecat|will be removed|[a-z]warning: ")  # it speaks of other releases than the installed one
_WHEEL_FOLDER = _pattern(r" @ \S{1,500}/(?=[^\s/]{1,200}\.whl)")
_INSTALL = _pattern(r"\bpip3? install\b|\bgit (?:clone|checkout)\b|^(?!.* @ ).*\.(?:whl|run)\b")
_IMAGE = _pattern(r"(?<![\w-])(?:[\w.-]{1,60}/){0,5}(?P<image>verl|vllm-ascend|cann)[:-](?P<tag>\w[\w.-]{0,120})")
_IMAGE_SIGN = _pattern(r"/(?:verl|vllm-ascend|cann):|-(?:910b|a3|310p|ubuntu|openeuler)")
_IN_A_TAG = r"(\d+\.\d+(?:\.?[a-z\d]+)*)"
_TAGGED = {
    "verl": [
        ("cann", _pattern(rf"(?:^|^verl-|cann){_IN_A_TAG}")),
        ("torch-npu", _pattern(rf"torch_npu{_IN_A_TAG}")),
        ("verl", _pattern(rf"(?:^|-)v{_IN_A_TAG}")),
    ],
    "vllm-ascend": [("vllm-ascend", _pattern(rf"^v?{_IN_A_TAG}"))],
    "cann": [("cann", _pattern(rf"^{_IN_A_TAG}"))],
}
# The name of a ModelArts image, as in pytorch_2.7.1-cann_8.3.rc1-py_3.11-hce_2.0-aarch64-snt9b.
_MODELARTS_IMAGE = _pattern(
    r"\b(?:pytorch_(?P<torch>[\d.]{3,12})|mindspore_[\w.]{3,20})-cann_(?P<cann>[\w.]{3,20})-py_[\w.-]{0,120}"
)
# verl's diagnose.py imports verl between this heading and its version, so anything that the import prints lies between.
_VERL_INFO = _pattern(r"(-----verl Info-{5,20}\n(?:(?!.*Info-----).*\n){0,200}?.{0,100}?)\bVersion :")
# Only these take one version together: in "verl + vllm-ascend 0.11.0" it is the last name's alone.
_SAME_NUMBERS = ({"vllm", "vllm-ascend"}, {"torch", "torch-npu"}, {"mindspeed", "megatron-core"}, {"driver", ""})
_VENDOR_FILES = [
    ("driver", _pattern(rf"\bversion=({_VERSION})\s+ascendhal_version")),  # version.info
    ("driver", _pattern(rf"\bsoftware version ?: ?({_VERSION})")),  # npu-smi info -t board
    ("cann", _pattern(rf"\btoolkit_running_version=\[[\w.]{{1,40}}:({_VERSION})\]")),  # version.cfg
]
_ONE_VERSION = _pattern(_VERSION)
_VERSION_CELL = _pattern(rf"{_VERSION}(?=$| ?\()")
# What a file name or a sentence joins to a version.
_TAIL = _pattern(r"-(?!(?:rc|alpha|beta|post)\.?\d|dev).*|\.(?:whl|tar|run|dist|egg|x\b).*|(?<=\.)x$")
_HARDWARE = r"(?:hardware|npu|device|machine|server|硬件|设备|机器|服务器|芯片|平台|环境)"
_IS = r" ?(?:[:|=]|is(?: an)?|是|为|用的是?) ?"
_PRODUCT = rf"(?:atlas[ \w]{{0,8}}|ascend |昇腾 ?|{_HARDWARE}{_IS}|\bon (?:an )?|在 ?|\d-)"


def _in_words(generation: str) -> str:
    """A bare A2 could be anything, so it counts only beside a word for hardware."""
    return rf"{_PRODUCT}{generation}\b|\b{generation} ?{_HARDWARE}"


_CHIPS = {
    "a2": _pattern(rf"(?<![a-wyz\d])(?:ascend)?910b(?![a-f\d]{{3}})|{_in_words('a2')}"),
    "a3": _pattern(rf"(?<![a-wyz\d])(?:ascend)?910(?:c\b|_93)|{_in_words('a3')}"),
    "a5": _pattern(rf"(?:ascend|昇腾) ?950|\b950(?:pr|dt)|{_in_words('a5')}"),
}


def without_markup(lines: Sequence[str]) -> list[str]:
    """Without emphasis, code marks and padding."""
    return [words for line in lines if (words := " ".join(_MARKUP.sub("", _CELL_TAG.sub("|", line)).split()))]


def mentions_in(lines: Sequence[str]) -> Iterator[Mention]:
    """`lines` are `without_markup`."""
    stated = []
    for line in (_WHEEL_FOLDER.sub(" @ ", _PROMPT.sub("", line)) for line in lines if not _NOTICE.search(line)):
        if _IMAGE_SIGN.search(line):
            yield from _in_image_tags(line)
            line = _IMAGE.sub(lambda image: "" if _IMAGE_SIGN.search(image[0]) else image[0], line)
        if image := _MODELARTS_IMAGE.search(line):
            for name, version in image.groupdict("").items():
                yield from mention(name, version, hint="an image's tag")
            line = _MODELARTS_IMAGE.sub("", line)
        if "|" not in line:
            line = _DEMAND.sub("", line)
        if _INSTALL.search(line):
            yield from _in_statements(line, hint="an install command")
        else:
            stated.append(line)
    text = _VERL_INFO.sub(r"\1verl", "\n".join(stated))
    yield from _in_statements(text)
    yield from _in_tables(stated)
    for name, pattern in _VENDOR_FILES:
        for version in pattern.findall(text):
            yield from mention(name, version)


def mention(name: str, written: str, hint: str = "") -> Iterator[Mention]:
    """Nothing, if that cannot be a version of the component."""
    version = _TAIL.sub("", re.sub(r"^(?:.*core_[rv]|v)", "", written, flags=re.IGNORECASE))
    version = version.replace(" ", ".")
    if name in NOT_PYTHON:
        version = re.sub(r"^(\d+\.\d+)-?(?=[a-zA-Z])", r"\1.", version)  # 8.3rc1 is the vendor's 8.3.rc1
    if name and _ONE_VERSION.fullmatch(version) and int(version.partition(".")[0]) in COMPONENTS[name].majors:
        yield Mention(name, version, hint)


def generation_in(lines: Sequence[str]) -> str | None:
    """The one generation that the text names."""
    text = "\n".join(lines)
    named = [generation for generation, pattern in _CHIPS.items() if pattern.search(text)]
    return named[0] if len(named) == 1 else None


def _in_statements(text: str, hint: str = "") -> Iterator[Mention]:
    for statement in _STATEMENT.finditer(text):
        names = [_name_of(each) for each in re.findall(_NAME, statement["names"], re.IGNORECASE | re.ASCII)]
        versions = _ONE_VERSION.findall(statement["versions"])
        if len(names) == 1 or len(versions) == 1:
            sharing = next((group for group in _SAME_NUMBERS if names[-1] in group), {names[-1]})
            pairs = list(itertools.product((name for name in names if name in sharing), versions))
        else:
            pairs = list(zip(names, versions, strict=False))
        for name, version in pairs:
            yield from mention(name, version, hint)


def _in_tables(lines: Sequence[str]) -> Iterator[Mention]:
    """A cell with a version belongs to the one name in its row, or else to the name above it."""
    header: list[str] = []
    for line in lines:
        if "|" not in line:
            header = []
            continue
        cells = [cell.strip() for cell in line.split("|")]
        names = [_name_of(cell) for cell in cells]
        in_row = list(filter(None, names))
        if in_row and not _ONE_VERSION.search(line):
            header = names
        elif len(in_row) == 1 or (not in_row and len(header) == len(cells)):
            for name, cell in zip(in_row * len(cells) or header, cells, strict=True):
                if version := _VERSION_CELL.match(cell):
                    yield from mention(name, version[0])


def _name_of(written: str) -> str:
    bare = re.sub(r" ?(?:version|版本)$", "", written.lower())
    return next((name for name, pattern in _NAMES.items() if pattern.fullmatch(bare)), "")


def _in_image_tags(line: str) -> Iterator[Mention]:
    for image in _IMAGE.finditer(line):
        for name, pattern in _TAGGED[image["image"].lower()] if _IMAGE_SIGN.search(image[0]) else ():
            if found := pattern.search(image["tag"]):
                yield from mention(name, found[1], hint="an image's tag")
