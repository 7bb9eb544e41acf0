"""Computes a job again from its config and its record, in a process that cannot import verl.

Each stage is computed from its own recorded inputs, and the audit ends at the first error over its limit. That error
therefore names the faulty stage.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ascend_hil.integrity.observer import Row
from ascend_hil.job import task
from ascend_hil.job.generation import Generation
from ascend_hil.job.record import (
    EXACT,
    FULLY_ASYNC,
    IGNORES_TEMPERATURE,
    LOGS_LATE,
    GenerationRequest,
    Job,
    JobStep,
    Record,
    StageError,
    Sync,
    Update,
    largest,
    measured,
    name_of_the_turns,
    reported,
)
from ascend_hil.job.replay import Learner, Loss, Network, Outputs, padded, token_error, tokens_of
from ascend_hil.job.settings import Loop, RoleSettings
from ascend_hil.job.targets import Targets, columns_of
from ascend_hil.ranks import Rank
from ascend_hil.training import limits, reference_export
from ascend_hil.training.compare import same_tensors
from ascend_hil.training.spec import merged
from ascend_hil.training.trace import LOG_PROBS, Tensors, digest

_Item = TypeVar("_Item")


def audit(rank: Rank, job: Job, record: Record, known_error: str = "") -> tuple[list[StageError], Counter[str]]:
    """The errors up to the first one over its limit, and counts of events such as rejected tokens."""
    rank = replace(rank, folder=rank.folder / (known_error or "right"))
    rank.folder.mkdir()
    task.write_model(rank.folder, job)
    counts: Counter[str] = Counter()
    readings: list[StageError] = []
    given = rank, job, record, counts
    auditor = _Sft(*given, temperature=1) if job.trainer == "sft" else _Ppo(*given, known_error)
    for reading in auditor.readings():
        readings.append(reading)
        if reading.is_wrong:
            break
    return readings, counts


def _is_impossible(name: str, value: float | None) -> bool:
    """verl's log has None for NaN."""
    if re.search(r"frac|(idle|clip|partial|aborted)_ratio", name):
        return value is None or not 0 <= value <= 1 + EXACT
    return bool(re.search(r"timing_s/\w+$|_time\b", name)) and (value is None or value < 0)


class _Audit:
    """What the audits of PPO and SFT share."""

    def __init__(self, rank: Rank, job: Job, record: Record, counts: Counter[str], temperature: float) -> None:
        self.rank, self.job, self.record, self.counts, self.config = rank, job, record, counts, record.config
        self.temperature, self.loop = temperature, Loop.of(record.config, job.entry)
        self.steps = range(1, self.loop.steps + 1)
        self.actor = self.learner("actor")
        self.learners = [self.actor]

    def learner(self, name: str) -> Learner:
        role, updates = RoleSettings.of(self.config, name), self.record.all(Update)
        schedule = self.loop.steps * self.loop.parts
        return Learner(self.job, name, role, updates, self.rank.folder, self.temperature, schedule)

    def start(self) -> Iterator[StageError]:
        for learner in self.learners:
            yield StageError("update", 0, f"the {learner.name} was never trained", not learner.pending)
            yield learner.loaded()

    def resumed(self, number: int) -> Iterator[StageError]:
        for learner in self.learners:
            for reading in learner.resumed(number):
                self.counts["resumptions"] += 1
                yield reading

    def end(self, saved: list[int], kept: int | None, checkpoint: dict[str, list[str]]) -> Iterator[StageError]:
        yield StageError("update", self.steps[-1], "updates too many", sum(len(each.pending) for each in self.learners))
        yield from _audit_checkpoints(self.record, saved, kept)
        if saved:
            yield from _audit_saved_model(self.rank, self.record, self.actor, saved[-1], checkpoint)
        for number, metrics in self.record.metrics.items():
            wrong = [name for name, value in metrics.items() if _is_impossible(name, value)]
            yield StageError(
                "metrics", number, "fractions and times that cannot be", len(wrong), where=", ".join(wrong)
            )

    def steps_saved(self, frequency: int) -> list[int]:
        last = (*self.job.stops, self.steps[-1])
        return [step for step in self.steps if step in last or (frequency > 0 and step % frequency == 0)]

    def results(
        self, learner: Learner, updates: list[tuple[float, float]], number: int, prefix: str
    ) -> Iterator[StageError]:
        for name, values in zip(("loss", "grad_norm"), zip(*updates, strict=True), strict=False):
            yield reported(self.record, "metrics", number, f"{prefix}/{name}", np.mean(values), learner.metric_limit)


class _Ppo(_Audit):
    def __init__(self, rank: Rank, job: Job, record: Record, counts: Counter[str], known_error: str) -> None:
        config, self._known_error = record.config, known_error
        if job.entry == FULLY_ASYNC:
            record = _by_sync(record, Loop.of(config, job.entry).parts)
        self._rollout, self._trainer = config["actor_rollout_ref"]["rollout"], config["trainer"]
        self._generation = Generation(job, record, counts, known_error)
        self._targets = Targets(config, self._generation, counts, known_error)
        super().__init__(rank, job, record, counts, self._rollout["temperature"])
        enabled = config["critic"]["enable"]
        if enabled or (enabled is None and config["algorithm"]["adv_estimator"] == "gae"):
            self.learners.insert(0, self.learner("critic"))
        self._engine: Network | None = None  # for an engine whose weights are not recorded
        if self._rollout["name"] != "light":
            spec = replace(self.actor.network.spec, precision="bf16")
            temperature = 1 if known_error == IGNORES_TEMPERATURE else self.temperature
            self._engine = Network(spec, rank.folder, temperature, self.actor.weights, "vllm")
        self._reference: Network | None = None
        if config["algorithm"]["use_kl_in_reward"] or config["actor_rollout_ref"]["actor"]["use_kl_loss"]:
            own = self.actor.network
            spec = replace(RoleSettings.of(config, "ref").spec(job.model), router=None, mtp=None)
            self._reference = own if own.spec.lora else Network(spec, rank.folder, self.temperature, {}, "ref")

    def readings(self) -> Iterator[StageError]:
        steps, frequency = self.record.all(JobStep), self._trainer["save_freq"]
        yield StageError(
            "data", 0, "steps are missing or repeated", [step.number for step in steps] != list(self.steps)
        )
        yield from self.start()
        yield from _audit_sync(self.record, self.actor, 0)
        for step in steps:
            yield from self._step(step)
            later = {tokens_of(row) for each in steps[step.number :] for row in each.rows}
            surplus = sum(not later.issuperset(learner.next_sequences()) for learner in self.learners)
            yield StageError("update", step.number, "models that train on, without a later batch", surplus)
            if step.number in self.job.stops:
                self._targets.resume()
            yield from self.resumed(step.number)
            if self.loop.syncs_last or step is not steps[-1]:
                yield from _audit_sync(self.record, self.actor, step.number)
        # V0 saves nothing while only the critic trains.
        first = 0 if self._trainer.get("use_v1") else self._trainer["critic_warmup"]
        saved = [number for number in self.steps_saved(frequency) if frequency > 0 and number >= first]
        checkpoint = self.config["actor_rollout_ref"]["actor"]["checkpoint"]
        yield from self.end(saved, self._trainer["max_actor_ckpt_to_keep"], checkpoint)
        for step in steps:
            yield from self._metrics(steps, step)
        for number in (0, *self.steps):
            yield from self._generation.validation(number)

    def _step(self, step: JobStep) -> Iterator[StageError]:
        number = step.number
        yield from self._generation.of(step)
        yield from self._log_probs(number, [row for row in step.rows if not row["is_padding"]])
        for start, end in pairwise(np.linspace(0, len(step.rows), self.loop.parts + 1, dtype=int)):
            part = step.rows[start:end]
            rows, critic = [row for row in part if not row["is_padding"]], self.learners[0]
            if critic is not self.actor:
                yield self._tokens("values", number, "a value", critic.network, critic.weights, rows, "values")
            yield from self._targets.of(number, rows)
            if critic is not self.actor:
                yield from self._updates(critic, number, part, self._targets.value_loss)
            if self._trainer["critic_warmup"] <= number:
                yield from self._updates(self.actor, number, part, self._targets.policy_loss)
            else:
                self.counts["steps of the critic alone"] += 1

    def _log_probs(self, number: int, rows: list[Row]) -> Iterator[StageError]:
        actor, stage = self.actor, "log-probs"
        if self._engine:
            what = "a log-prob of the engine"
            yield self._tokens("responses", number, what, self._engine, actor.weights, rows, "rollout_log_probs")
        if self._targets.bypasses:
            found = columns_of(rows)
            error = largest(found["old_log_probs"] - found["rollout_log_probs"])
            yield StageError(stage, number, "distance of an old log-prob from the rollout's", error, EXACT)
        else:
            yield self._tokens(stage, number, "an old log-prob", actor.network, actor.weights, rows, "old_log_probs")
        if network := self._reference:
            yield self._tokens(
                stage, number, "a log-prob of the reference", network, network.stored, rows, "ref_log_prob"
            )

    def _tokens(
        self, stage: str, number: int, what: str, network: Network, weights: Tensors, rows: list[Row], field: str
    ) -> StageError:
        rows = [row for row in rows if len(row["responses"])]
        if not all(field in row for row in rows):
            return StageError(stage, number, f"the batch lacks {field}", 1)
        output = "values" if field == "values" else "log_probs"
        found = {output: padded([row[field] for row in rows])}
        return token_error(stage, number, what, network.compare(weights, rows, found), output)

    def _updates(self, learner: Learner, number: int, rows: list[Row], loss: Loss) -> Iterator[StageError]:
        options, epochs = RoleSettings.of(self.config, learner.name).own, []
        size = options["ppo_mini_batch_size"] * self._rollout["n"]
        for _ in range(options["ppo_epochs"]):
            left, order = defaultdict(list), []
            for row in rows:
                left[tokens_of(row)].append(row)
            for _ in range(-(-len(rows) // size)):
                sequences = learner.next_sequences()
                chosen = [left[tokens].pop() for tokens in sequences if left[tokens]]
                wrong = max(size, len(sequences)) - len(chosen) + max(0, len(chosen) - size)
                yield StageError(
                    "update", number, f"rows of the {learner.name}'s mini-batch that are wrong or missing", wrong
                )
                yield from learner.update(number, chosen, loss)
                order.append(sorted(sequences))
            epochs.append(order)
        learner.schedule_step += 1
        reordered = sum(each != epochs[0] for each in epochs)
        self.counts["shuffled mini-batches"] += reordered
        if not options["shuffle"]:
            yield StageError("update", number, "epochs whose mini-batches are shuffled", reordered)

    def _logged(self, by_step: Mapping[int, list[_Item]], number: int) -> list[_Item]:
        """The rows or updates that this step's log is about. A late log has the last part of the step before."""
        own = by_step[number]
        if self._known_error != LOGS_LATE:
            return own
        return [*by_step.get(number - 1, ()), *own][: -len(own) // self.loop.parts][-len(own) :]

    def _metrics(self, steps: list[JobStep], step: JobStep) -> Iterator[StageError]:
        real = {each.number: [row for row in each.rows if not row["is_padding"]] for each in steps}
        rows = self._logged(real, step.number)
        answered = [row for row in rows if len(row["responses"])]
        # The fully asynchronous trainer logs the mean of its parts' means, which differs for a mean over tokens.
        size = len(real[step.number]) // (self.loop.parts if self.job.entry == FULLY_ASYNC else 1)
        turns = name_of_the_turns(self.record.metrics.get(step.number, {}))
        parts = [_metric_values(rows[start : start + size], turns) for start in range(0, len(rows), size)]
        for name in parts[0]:
            for kind, reduce in {"mean": np.mean, "min": np.min, "max": np.max}.items():
                value = reduce([reduce(part[name]) for part in parts])
                yield reported(self.record, "metrics", step.number, f"{name}/{kind}", value)
        yield reported(self.record, "metrics", step.number, "response/aborted_ratio", 1 - len(answered) / len(rows))
        for learner in self.learners:
            yield from self.results(learner, self._logged(learner.results, step.number), step.number, learner.name)
        if self._trainer["rollout_data_dir"]:
            texts = [(row["prompts"], row["responses"]) for row in real[step.number]]
            yield self._generation.dumped("training", step.number, texts)


def _metric_values(rows: list[Row], turns: str) -> dict[str, Any]:
    answered, found = [row for row in rows if len(row["responses"])], columns_of(rows)
    return {
        "critic/score": [row["rm_scores"].sum() for row in answered],
        "critic/rewards": [row["reward"] for row in answered],
        "critic/advantages": found["advantages"][found["response_mask"] > 0],
        "response_length": [len(row["responses"]) for row in rows],
        "prompt_length": [len(row["prompts"]) for row in rows],
        turns: [row["turns"] for row in rows],
    }


def _by_sync(record: Record, parts: int) -> Record:
    """The fully asynchronous trainer calls each part a step, and logs and saves by its syncs."""
    steps = record.all(JobStep)
    joined = [
        JobStep(1 + start // parts, [row for step in steps[start : start + parts] for row in step.rows])
        for start in range(0, len(steps), parts)
    ]
    others = (event for event in record.events if not isinstance(event, JobStep))
    counted = [
        replace(it, version=it.version // parts) if isinstance(it, GenerationRequest | Sync) else it for it in others
    ]
    return replace(record, events=[*counted, *joined])


class _Sft(_Audit):
    def readings(self) -> Iterator[StageError]:
        known, size = self._rows(task.training_of(self.job)), self.config["data"]["train_batch_size"]
        trainer = self.config["trainer"]
        epoch: list[tuple[int, ...]] = []
        yield from self.start()
        for number in self.steps:
            if len(epoch) + size > len(known):
                epoch = []
                self.counts["epochs that ended"] += 1
            sequences = self.actor.next_sequences()
            epoch += sequences
            wrong = abs(size - len(sequences)) + len(epoch) - len(known.keys() & epoch)
            yield StageError("data", number, "dialogues that are missing, unknown, or used twice in an epoch", wrong)
            yield from self.actor.update(number, [known[tokens] for tokens in sequences], _likelihood)
            self.actor.schedule_step += 1
            if number in (*self.job.stops, self.steps[-1]):
                yield self._validation(number, list(known.values()), size)
            yield from self.resumed(number)
        frequency = len(known) // size if trainer["save_freq"] == "after_each_epoch" else trainer["save_freq"]
        yield from self.end(self.steps_saved(frequency), trainer["max_ckpt_to_keep"], self.config["checkpoint"])
        for number in self.steps:
            yield from self.results(self.actor, self.actor.results[number], number, "train")

    def _validation(self, number: int, rows: list[Row], size: int) -> StageError:
        """The mean of the whole batches' losses."""
        log_probs = self.actor.network.log_probs(self.actor.weights, rows)
        losses = [
            _likelihood(rows[start : start + size], {"log_probs": padded(log_probs[start : start + size])})[0]
            for start in range(0, len(rows) - size + 1, size)
        ]
        return reported(self.record, "validation", number, "val/loss", np.mean(losses), self.actor.metric_limit)

    def _rows(self, answers: dict[str, str]) -> dict[tuple[int, ...], Row]:
        rows = {}
        for tokens, counted in (task.dialogue_for(question, self.job) for question in answers):
            start = counted.index(1)
            parts = {"prompts": tokens[:start], "responses": tokens[start:], "response_mask": counted[start:]}
            rows[tokens] = {name: np.array(each) for name, each in parts.items()}
        return rows


def _likelihood(rows: list[Row], outputs: Outputs) -> tuple[float, Outputs]:
    counted = columns_of(rows)["response_mask"]
    slopes = -counted / counted.sum()
    return float((slopes * outputs["log_probs"]).sum()), {"log_probs": slopes}


def _audit_sync(record: Record, actor: Learner, version: int) -> Iterator[StageError]:
    """The light engine holds the nearest number in bf16. verl may round an adapter, and its product, first."""
    config, rollout = record.config, record.config["actor_rollout_ref"]["rollout"]
    if rollout["name"] != "light":
        return
    syncs = [each for each in record.all(Sync) if each.version == version]
    devices = rollout["n_gpus_per_node"] if rollout["nnodes"] else config["trainer"]["n_gpus_per_node"]
    missing = devices // rollout["tensor_model_parallel_size"] - len({each.replica for each in syncs})
    yield StageError("sync", version, "engines that got no weights", max(missing, 0))
    wanted, lora = actor.weights, actor.network.spec.lora
    tolerance = {name: np.abs(np.spacing(each)) * 2**15 for name, each in wanted.items()}
    if lora:
        sizes = merged({name: np.abs(each) for name, each in wanted.items()}, lora.alpha / lora.rank)
        wanted = merged(wanted, lora.alpha / lora.rank)
        tolerance = {name: 1.5 * limits.ROUNDING["bf16"] * each for name, each in sizes.items()}
    wrong = [
        name
        for each in syncs
        for name, found in each.weights.items()
        if not (np.abs(found - wanted[name]) <= tolerance[name]).all()
    ]
    yield StageError("sync", version, "weights that an engine holds wrongly", len(wrong), where=next(iter(wrong), ""))


def _audit_checkpoints(record: Record, saved: Sequence[int], kept: int | None) -> Iterator[StageError]:
    """`saved` are the steps that should have been, and `kept` is how many of them stay."""
    found = {int(path.split("/")[1].rpartition("_")[2]) for path in record.files if _is_of_the_actor(path)}
    wanted = set(saved[-kept:] if kept else saved)
    yield StageError("checkpoint", max(saved, default=0), "steps that are saved or kept wrongly", len(found ^ wanted))
    if saved:
        latest = record.files.get("checkpoints/latest_checkpointed_iteration.txt", b"").decode()
        yield StageError("checkpoint", saved[-1], "the latest step is noted wrongly", latest != str(saved[-1]))


def _is_of_the_actor(path: str) -> bool:
    parts = path.split("/")
    return parts[0] == "checkpoints" and len(parts) > 2 and parts[2] not in ("critic", "data.pt", "transfer_queue")


def _audit_saved_model(
    rank: Rank, record: Record, actor: Learner, step: int, options: dict[str, Any]
) -> Iterator[StageError]:
    """As its user would load it. `options` is the actor's section for checkpoints."""
    if "hf_model" not in options["save_contents"]:
        return
    folder = rank.folder / "saved"
    for path, content in record.files.items():
        if f"global_step_{step}/" in path and "huggingface/" in path and _is_of_the_actor(path):
            (file := folder / path.partition("huggingface/")[2]).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    loaded = reference_export.load(rank, actor.network.spec, folder)
    where = next(iter(loaded.missing), "")
    yield StageError("checkpoint", step, "tensors that the saved hf_model lacks", len(loaded.missing), where=where)
    wanted = {name: digest(each) for name, each in actor.weights.items() if not name.startswith("mtp.")}
    what, limit = "error in the saved hf_model", limits.ROUNDING["bf16"]
    yield measured("checkpoint", step, what, lambda it: same_tensors(it, what, loaded.trace.initial, wanted, limit))
    (folder / "config.json").write_text(json.dumps(actor.network.spec.model.config))
    found, right = (
        it.trace.steps[0].tokens[LOG_PROBS] for it in (loaded, reference_export.load(rank, actor.network.spec, folder))
    )
    error = largest(np.concatenate([found[index] - right[index] for index in right]))
    yield StageError("checkpoint", step, "error in a log-prob that the saved config brings", error, limits.TOKENS.fp32)
