"""The data, the reward and the tool of every job: as verl gets them, and as the audit expects them back."""

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ascend_hil.job.record import Job, Tokens
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.tiny import seeded
from ascend_hil.rollout import tokenizer
from ascend_hil.training.setups import override

START, END, PICTURE, VIDEO, PICTURE_START, PICTURE_END = 1, 2, 252, 253, 254, 255  # tokens
TOOL = "shout"
# The lengths of the first eight differ by more than a response's, since verl gives wrong positions to rows of one
# length. The longest cross the delta rule's chunk of 64.
TRAINING = {f"{'0' * (number % 8 * 7 + number // 8)}{number}+{number}=": str(2 * number) for number in range(32)}
VALIDATION = {f"{'1' * number}-1=": str(int("1" * number) - 1) for number in (1, 9)}
NO_THOUGHTS = "<think></think>"
_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{% for it in tools %}{{ it.function.name }}{% endfor %}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    f"{{% if message.role == 'assistant' and enable_thinking is false %}}{NO_THOUGHTS}{{% endif %}}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class DataFiles:
    """Files of data as a user has them, for verl's data sets to read."""

    files: dict[str, list[dict[str, Any]]]  # their rows, by name
    options: dict[str, Any] = field(default_factory=dict)  # of verl's `data`
    trainer: str = "ppo"  # or sft
    base_model: bool = False  # its tokenizer has a chat template, and its processor none
    pictures: str = ""  # each prompt has one, in this form: path, bytes or dict

    @property
    def overrides(self) -> list[str]:
        return [override(f"data.{name}", value) for name, value in self.options.items()]


def training_of(job: Job) -> dict[str, str]:
    return dict(list(TRAINING.items())[: job.prompts])


def write_inputs(folder: Path, job: Job) -> None:
    import pandas

    write_model(folder, job)
    for name, answers in (("training", training_of(job)), ("validation", VALIDATION)):
        rows = [_example(folder, job, index, *each) for index, each in enumerate(answers.items())]
        pandas.DataFrame(rows).to_parquet(folder / f"{name}.parquet")


def write_model(folder: Path, job: Job) -> Path:
    model = job.model.folder(folder).rename(folder / "model")
    tokenizer.write(model, job.model.config)
    (model / "chat_template.jinja").write_text(_TEMPLATE)
    return model


def _example(folder: Path, job: Job, index: int, question: str, answer: str) -> dict[str, Any]:
    if job.trainer == "sft":
        return {"messages": [{"role": role, "content": text} for role, text in dialogue_of(question, job)]}
    example = {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": f"<image>{question}" if job.pictures else question}],
        "reward_model": {"style": "rule", "ground_truth": answer},
        "extra_info": {"index": index},
    }
    if job.pictures:
        picture_of(question, job.model.info).save(file := folder / f"{question}.png")
        example["images"] = [str(file)]
    return example


def compute_score(solution_str: str, ground_truth: str, **_: Any) -> dict[str, Any]:
    """verl calls this. The score changes with any character, and every second prompt has one `acc` for all answers."""
    score = zlib.crc32(f"{ground_truth} {solution_str}".encode()) / 2**32
    return {"score": score, "acc": 1.0 if int(ground_truth) % 4 else score**2, "pred": solution_str[:1]}


async def compute_bare_score(solution_str: str, ground_truth: str, **_: Any) -> float:
    """verl also takes a reward function that is asynchronous and returns a number."""
    return float(compute_score(solution_str, ground_truth)["score"])


def text_of(tokens: Sequence[int]) -> str:
    return "".join(chr(token) for token in tokens if END < token < PICTURE)


def question_in(prompt: Sequence[int]) -> str:
    return text_of(prompt).partition("user\n")[2].partition("\n")[0]


def scores_of(prompt: Sequence[int], response: Sequence[int]) -> dict[str, Any]:
    return compute_score(text_of(response), (TRAINING | VALIDATION)[question_in(prompt)])


def prompt_for(question: str, pictures: bool, tools: bool) -> Tokens:
    picture = (PICTURE_START, *[PICTURE] * int(np.prod(_cells(question))), PICTURE_END) if pictures else ()
    system = turn_of("system", TOOL.encode()) if tools else ()
    return *system, *turn_of("user", (*picture, *question.encode())), START, *b"assistant\n"


def turn_of(role: str, content: Sequence[int]) -> Tokens:
    return START, *f"{role}\n".encode(), *content, END, *b"\n"


def dialogue_of(question: str, job: Job) -> list[tuple[str, str]]:
    """The MTP loss is a mean for each micro-batch, so with it all answers have one length."""
    answer = (TRAINING | VALIDATION)[question]
    answer = answer[:2].zfill(2) if job.model.info.mtp else answer * (1 + len(question) % 4)
    return [("user", question), ("assistant", answer), ("user", "Sure?"), ("assistant", "Yes.")]


def dialogue_for(question: str, job: Job) -> tuple[Tokens, Tokens]:
    """For SFT: its tokens, and for each whether the loss counts it."""
    tokens: list[int] = []
    counted: list[int] = []
    for role, text in dialogue_of(question, job):
        turn, header = turn_of(role, text.encode()), len(role) + 2
        tokens += turn
        counted += [0] * header + [int(role == "assistant")] * (len(turn) - header)
    return tuple(tokens), tuple(counted)


def call_of(argument: str, form: str) -> str:
    if form == "hermes":
        return f"<tool_call>{json.dumps({'name': TOOL, 'arguments': {'text': argument}})}</tool_call>"
    return f"<tool_call><function={TOOL}><parameter=text>{argument}</parameter></function></tool_call>"


def tool_turns(results: Sequence[str]) -> Tokens:
    """What follows the end of a turn that called the tool."""
    return *b"\n", *(token for each in results for token in turn_of("tool", each.encode())), START, *b"assistant\n"


def _cells(question: str) -> tuple[int, int]:
    return 2 + len(question) % 2, 3


def picture_of(question: str, info: ModelInfo) -> Any:
    from PIL import Image

    (rows, columns), side = _cells(question), tokenizer.pixels_of_a_token(info.config["vision_config"])
    return Image.fromarray(seeded(question).randint(0, 256, (rows * side, columns * side, 3), np.uint8))


def positions_of(tokens: Sequence[int], info: ModelInfo) -> np.ndarray:
    """Four rows: text, time, height and width. A picture's tokens count its rows and columns.

    A model of text takes the first alone.
    """
    if info.position_rows == 1:
        return np.arange(len(tokens))
    positions = np.tile(np.arange(len(tokens)), (4, 1))
    if PICTURE in tokens:
        start, cells = tokens.index(PICTURE), np.indices((1, *_cells(question_in(tokens)))).reshape(3, -1)
        end = start + cells.shape[1]
        positions[1:, start:end] = start + cells
        positions[1:, end:] = start + cells.max() + 1 + np.arange(len(tokens) - end)
    return positions


def routes_of(tokens: Sequence[int], info: ModelInfo) -> np.ndarray:
    """The experts that the engine claims for each token in each layer. They are not the router's own choice."""
    shape = info.layers, info.experts
    orders = np.array([seeded(f"{place} {token}").rand(*shape).argsort() for place, token in enumerate(tokens)])
    return orders[..., : info.experts_per_token].astype(np.int16)


def arguments_in(text: str) -> list[str]:
    """Of the calls that `call_of` writes."""
    return re.findall(r'(?:"text": "|<parameter=text>)(\w+)', text)
