"""The rank program that has verl's data sets read files, with the tokenizer and processor that a trainer gives them."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas
from omegaconf import DictConfig, OmegaConf
from verl.trainer import config as verl_configs
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.workers.config import HFModelConfig

from ascend_hil.checks import Rank
from ascend_hil.job import task
from ascend_hil.job.record import DENSE, Job
from ascend_hil.job.task import DataFiles
from ascend_hil.lab.batches import BatchResult, attempt_from
from ascend_hil.subjects.verl_adapter.training import composed


def read(rank: Rank, start: int, cases: Sequence[DataFiles]) -> BatchResult:
    import datasets

    datasets.config.HF_DATASETS_CACHE, datasets.config.HF_HUB_OFFLINE = rank.folder / "cache", True
    work = {number: partial(_rows, case, rank.folder / str(number)) for number, case in enumerate(cases)}
    return attempt_from(rank, start, work)


def _rows(case: DataFiles, folder: Path) -> list[Any]:
    folder.mkdir()
    path = task.write_model(folder, Job(()))
    if case.base_model:
        (path / "chat_template.jinja").unlink()
    model = HFModelConfig(path=str(path))
    files = [
        _write(folder / name, [_with_picture(row, case.pictures, folder) for row in rows] if case.pictures else rows)
        for name, rows in case.files.items()
    ]
    if case.trainer == "sft":
        defaults = OmegaConf.load(Path(verl_configs.__file__).with_name("sft_trainer_engine.yaml")).data
        config = DictConfig(OmegaConf.merge(defaults, case.options))
        dialogues = MultiTurnSFTDataset(files, model.tokenizer, config, model.processor)
        return [(each["input_ids"].tolist(), each["loss_mask"].tolist()) for each in _each_of(dialogues)]
    config = composed(case.overrides).data
    prompts = RLHFDataset(files, model.tokenizer, config, model.processor, config.train_max_samples)
    return [(_question_of(each), each["reward_model"]["ground_truth"]) for each in _each_of(prompts)]


def _with_picture(row: dict[str, Any], form: str, folder: Path) -> dict[str, Any]:
    question = row["prompt"][0]["content"]
    task.picture_of(question, DENSE.info).save(file := folder / f"{question}.png")
    picture = {"path": str(file), "bytes": {"bytes": file.read_bytes()}, "dict": {"image": str(file)}}[form]
    return row | {"prompt": [{"role": "user", "content": f"<image>{question}"}], "images": [picture]}


def _question_of(row: dict[str, Any]) -> Any:
    content = row["raw_prompt"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def _each_of(data_set: Any) -> list[Any]:
    return [data_set[index] for index in range(len(data_set))]


def _write(file: Path, rows: list[dict[str, Any]]) -> str:
    if file.suffix == ".parquet":
        pandas.DataFrame(rows).to_parquet(file)
    else:
        file.write_text(json.dumps(rows) if file.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return str(file)
