"""The model, the prompts and the reward of every job."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from suites.rollout import tokenizer
from suites.training.models import Tiny

MODEL = Tiny(layers=2, attention_interval=2)
START, END, FIRST_PLACEHOLDER = 1, 2, 252  # tokens; the last ones stand for pictures
# Each has another length: verl gives wrong positions to a batch whose rows all have one.
TRAINING = {f"{'0' * number}{number}+{number**3}=": str(number + number**3) for number in range(8)}
VALIDATION = {f"{'1' * number}-1=": str(int("1" * number) - 1) for number in (1, 3)}


def write_inputs(folder: Path) -> None:
    MODEL.folder(folder).rename(folder / "model")
    tokenizer.write(folder / "model", MODEL.config)
    for name, answers in (("training", TRAINING), ("validation", VALIDATION)):
        rows = [
            {
                "data_source": "sums",
                "prompt": [{"role": "user", "content": question}],
                "reward_model": {"style": "rule", "ground_truth": answer},
                "extra_info": {"index": index},
            }
            for index, (question, answer) in enumerate(answers.items())
        ]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def compute_score(solution_str: str, ground_truth: str, **_: Any) -> float:
    """verl calls this. It changes with any character of either text."""
    return zlib.crc32(f"{ground_truth} {solution_str}".encode()) / 2**32


def prompt_for(question: str) -> tuple[int, ...]:
    return START, *f"user\n{question}".encode(), END, *b"\n", START, *b"assistant\n"


def score_of(prompt: Sequence[int], response: Sequence[int]) -> float:
    answers = {prompt_for(question): answer for question, answer in (TRAINING | VALIDATION).items()}
    text = "".join(chr(token) for token in response if END < token < FIRST_PLACEHOLDER)
    return compute_score(text, answers.get(tuple(prompt), ""))
