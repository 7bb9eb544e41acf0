"""The stages before any training: which prompts were asked, what the engine answered, and how that was scored."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ascend_hil.integrity.observer import Row
from ascend_hil.job import task
from ascend_hil.job.record import (
    DROPS_EMPTY,
    EXACT,
    IGNORES_OLDER_KEYS,
    NO_PENALTY,
    GenerationRequest,
    Job,
    JobStep,
    Record,
    StageError,
    Tokens,
    largest,
    reported,
)
from ascend_hil.job.settings import Loop

_SAMPLING = ("temperature", "top_p", "top_k")
_TRUNCATED = "(truncated)"


@dataclass
class _Conversation:
    """A response, as the engine's answers and the tool's make it up."""

    requests: list[GenerationRequest] = field(default_factory=list)
    generated: list[bool] = field(default_factory=list)  # for each token
    log_probs: list[float] = field(default_factory=list)
    turns: int = 0  # of the tool
    last_turn: int = 0  # the tokens of the last request that fitted


class Generation:
    def __init__(self, job: Job, record: Record, counts: Counter[str], known_error: str) -> None:
        self._known_error = known_error
        self._job, self._record, self._counts, self._config = job, record, counts, record.config
        self._rollout, self._trainer = self._config["actor_rollout_ref"]["rollout"], self._config["trainer"]
        uses_tools = self._rollout["agent"]["default_agent_loop"] == "tool_agent"
        self._tools = self._rollout["multi_turn"] if uses_tools else {}
        self._unused = record.all(GenerationRequest)
        self._trained: list[tuple[str, Tokens]] = []  # each group, with its prompt
        self._loop = Loop.of(self._config, job.entry)

    def of(self, step: JobStep) -> Iterator[StageError]:
        """Audits one step, and adds `generated` to each row: which of its tokens the engine made."""
        rows = [row for row in step.rows if not row["is_padding"]]
        self._counts["padding rows"] += len(step.rows) - len(rows)
        yield from self._data(step.number, rows)
        found = [self._conversation(row) for row in rows]
        yield StageError("responses", step.number, "rows that the engine and the tool did not give", found.count(None))
        conversations = [each for each in found if each]
        requests = [request for each in conversations for request in each.requests]
        wrong = sum(each.sampling[name] != self._rollout[name] for each in requests for name in _SAMPLING)
        penalty = 1 if self._known_error == NO_PENALTY else self._rollout.get("repetition_penalty", 1)
        wrong += sum(each.sampling.get("repetition_penalty", penalty) != penalty for each in requests)
        yield StageError("sampling", step.number, "parameters that are not the config's", wrong)
        yield from self._responses(step.number, rows, conversations)
        errors = [
            row["rm_scores"] - np.pad([self.score(row)], (len(row["responses"]) - 1, 0))
            for row in rows
            if len(row["responses"])
        ]
        yield StageError("rewards", step.number, "error in a token's score", largest(np.concatenate(errors)), EXACT)
        yield from self._filter(step.number, rows)

    def _prompts(self, answers: dict[str, str]) -> list[Tokens]:
        prompts = [task.prompt_for(question, self._job.pictures, bool(self._tools)) for question in answers]
        kept = [each for each in prompts if len(each) <= self._config["data"]["max_prompt_length"]]
        self._counts["overlong prompts"] += len(prompts) - len(kept)
        return kept

    def _data(self, number: int, rows: list[Row]) -> Iterator[StageError]:
        data, known = self._config["data"], self._prompts(task.training_of(self._job))
        groups, size = Counter((row["uid"], _tokens(row["prompts"])) for row in rows), self._loop.prompts
        wrong = sum(prompt not in known or (uid, prompt) in self._trained for uid, prompt in groups)
        yield StageError("data", number, "prompts that are unknown, or groups that were trained before", wrong)
        empty = sum(not each.tokens and each.version == number - 1 for each in self._unused)
        wrong = abs(len(groups) - size) + sum(abs(count - self._rollout["n"]) for count in groups.values())
        wrong -= empty if self._known_error == DROPS_EMPTY else 0
        yield StageError("data", number, "groups and responses that are missing or too many", abs(wrong))
        self._trained += groups
        if not self._loop.keeps_order:
            return
        count = min(data["train_max_samples"], len(known)) if data["train_max_samples"] > 0 else len(known)
        first = (number - 1) % (count // size) * size
        epoch = [prompt for _, prompt in self._trained[-first - size :]]
        self._counts["epochs that ended"] += number > 1 and not first
        yield StageError("data", number, "prompts that come twice in an epoch", len(epoch) - len(set(epoch)))
        if not data["shuffle"]:
            yield StageError("data", number, "prompts out of their order", len(set(epoch) - set(known[: first + size])))

    def _conversation(self, row: Row) -> _Conversation | None:
        prompt, response, found = _tokens(row["prompts"]), _tokens(row["responses"]), _Conversation()
        limit = self._rollout["response_length"]
        turn: Tokens = ()
        while (done := len(found.generated)) < len(response) or not found.requests:
            if not (request := self._matching_request(prompt + response[:done], response[done:], row)):
                return None
            tokens = request.tokens[: limit - done]
            found.requests.append(request)
            found.last_turn = len(tokens)
            found.generated += [True] * len(tokens)
            found.log_probs += request.log_probs[: len(tokens)]
            turn = (*turn, *tokens)
            if task.END in tokens and (reply := self._tool_reply(turn, found)):
                if response[len(found.generated) :][: len(reply)] != reply:
                    return None
                found.generated += [False] * len(reply)
                found.log_probs += [0.0] * len(reply)
                found.turns, turn = found.turns + 1, ()
        is_whole = not response or response[-1] == task.END or len(response) == limit
        return found if is_whole and len(found.generated) == len(response) else None

    def _matching_request(self, prompt: Tokens, rest: Tokens, row: Row) -> GenerationRequest | None:
        """Of several with the same tokens, the one whose log-probs the row has."""
        start = len(row["responses"]) - len(rest)
        given = row.get("rollout_log_probs", np.zeros(len(row["responses"])))[start:]

        def distance(request: GenerationRequest) -> float:
            return float(sum(abs(own - other) for own, other in zip(request.log_probs, given, strict=False)))

        fitting = (
            each
            for each in self._unused
            if each.prompt == prompt
            and bool(each.tokens) == bool(rest)
            and each.tokens[: len(rest)] == rest[: len(each.tokens)]
        )
        if request := min(fitting, key=distance, default=None):
            self._unused.remove(request)
        return request

    def _tool_reply(self, turn: Tokens, so_far: _Conversation) -> Tokens:
        tools, text = self._tools, task.text_of(turn)
        arguments = task.arguments_in(text)[: tools.get("max_parallel_calls", 0)]
        most_turns = min(tools.get("max_user_turns") or np.inf, (tools.get("max_assistant_turns") or np.inf) - 1)
        if not arguments or so_far.turns >= most_turns:
            self._counts["calls past the last turn"] += bool(arguments)
            return ()
        reply = task.tool_turns([self._shortened(argument.upper()) for argument in arguments])
        self._counts["tool calls"] += len(arguments)
        return reply if len(so_far.generated) + len(reply) < self._rollout["response_length"] else ()

    def _shortened(self, text: str) -> str:
        most = self._tools["max_tool_response_length"]
        if len(text) <= most:
            return text
        self._counts["long tool outputs"] += 1
        return {
            "left": f"{_TRUNCATED}...{text[-most:]}",
            "right": f"{text[:most]}...{_TRUNCATED}",
            "middle": f"{text[: most // 2]}...{_TRUNCATED}...{text[-(most // 2) :]}",
        }[self._tools["tool_response_truncate_side"]]

    def _responses(self, number: int, rows: list[Row], conversations: list[_Conversation]) -> Iterator[StageError]:
        errors, versions = [], [{request.version for request in each.requests} for each in conversations]
        for row, each in zip(rows, conversations, strict=True):
            row["generated"], row["turns"] = np.array(each.generated, float), 2 + 2 * each.turns
            if self._rollout["calculate_log_probs"]:
                errors.append(largest(row.get("rollout_log_probs", np.nan) - np.array(each.log_probs)))
        yield StageError("responses", number, "error in a log-prob that the engine gave", largest(errors), EXACT)
        if self._rollout["enable_rollout_routing_replay"] and self._rollout["name"] == "light":
            wrong = sum(map(self._has_wrong_routes, rows))
            yield StageError("responses", number, "rows with other routes than the engine's", wrong)
        self._counts["cut responses"] += sum(len(each.requests[-1].tokens) > each.last_turn for each in conversations)
        self._counts["empty responses"] += sum(not len(row["responses"]) for row in rows)
        self._counts["interrupted responses"] += sum(len(each) > 1 for each in versions)
        self._counts["pictures"] += sum(task.PICTURE in row["prompts"] for row in rows)
        lag = number - 1 - min(map(min, versions))
        yield StageError("sync", number, "steps by which the engine's weights were behind", lag, self._loop.lag)
        self._counts["responses of older weights"] += lag > 0
        for name in ("off_policy", "filter_groups", "rollout_failure"):
            evicted = self._record.metrics.get(number, {}).get(f"training/{name}/evicted_samples", 0)
            self._counts[f"groups evicted by {name}"] += int(evicted)

    def _has_wrong_routes(self, row: Row) -> bool:
        """The last token is not routed."""
        tokens = _tokens((*row["prompts"], *row["responses"]))[:-1]
        self._counts["routes"] += 1
        wanted = task.routes_of(tokens, self._job.model.info)
        return not np.array_equal(row.get("routed_experts", wanted[:0])[: len(tokens)], wanted)

    def score(self, row: Row) -> float:
        return self._score(_tokens(row["prompts"]), _tokens(row["responses"]))

    def _score(self, prompt: Tokens, response: Tokens) -> float:
        reward, score = self._config["reward"], task.scores_of(prompt, response)["score"]
        older = {} if self._known_error == IGNORES_OLDER_KEYS else self._config.get("reward_model", {})
        options = older.get("reward_kwargs") or reward.get("reward_kwargs", {})
        manager = older.get("reward_manager") or reward["reward_manager"]["name"]
        buffer = options.get("overlong_buffer_cfg") if manager == "dapo" else None
        if buffer and buffer["enable"]:  # arXiv:2503.14476
            excess = max(0, len(response) - options["max_resp_len"] + buffer["len"])
            self._counts["overlong responses"] += excess > 0
            score -= excess / buffer["len"] * buffer["penalty_factor"]
        return float(score)

    def reward_field(self, name: str, prompt: Any, response: Any) -> float:
        """One field of what the reward function returns."""
        is_bare = self._config["reward"]["custom_reward_function"]["name"] == task.compute_bare_score.__name__
        return float(task.scores_of(_tokens(prompt), _tokens(response))["score" if is_bare else name])

    def greedy_score(self, number: int, row: Row) -> float:
        """ReMax's baseline."""
        prompt = _tokens(row["prompts"])
        greedy = (
            it for it in self._unused if (it.prompt, it.version, it.sampling["temperature"]) == (prompt, number - 1, 0)
        )
        return next((self._score(prompt, each.tokens) for each in greedy), np.nan)

    def _filter(self, number: int, rows: list[Row]) -> Iterator[StageError]:
        options = self._config["algorithm"].get("filter_groups") or {}
        if options.get("enable") and self._rollout["n"] > 1:
            found = {(row["uid"], self._filtered_value(options["metric"], row)) for row in rows}
            alike = Counter(Counter(uid for uid, _ in found).values())[1]
            yield StageError("data", number, "groups that the filter should have dropped", alike)

    def _filtered_value(self, metric: str, row: Row) -> float:
        if metric in ("acc", "score"):
            return self.reward_field(metric, row["prompts"], row["responses"])
        return self.score(row)

    def validation(self, number: int) -> Iterator[StageError]:
        trainer, options, stops = self._trainer, self._rollout["val_kwargs"], self._job.stops
        is_last = number in (*stops, self._loop.steps)
        frequency = trainer["test_freq"]
        times = int(number > 0 and frequency > 0 and (is_last or number % frequency == 0))
        times += trainer["val_before_train"] and number in (0, *stops)
        prompts = self._prompts(task.VALIDATION)
        asked = [each for each in self._unused if each.prompt in prompts and each.version == number]
        self._counts["validation responses"] += len(asked)
        wrong = sum(each.sampling[name] != options[name] for each in asked for name in _SAMPLING)
        wrong += Counter(each.prompt for each in asked) != Counter(prompts * times * options["n"])
        yield StageError("validation", number, "requests that are missing, repeated or sampled otherwise", wrong)
        if last := asked[-len(prompts) * options["n"] :]:
            means = {
                "val-core/sums/acc": [self.reward_field("acc", each.prompt, each.tokens) for each in last],
                "val-aux/sums/reward": [self._score(each.prompt, each.tokens) for each in last],
            }
            for name, values in means.items():
                yield reported(self._record, "validation", number, f"{name}/mean@{options['n']}", np.mean(values))
            if trainer["validation_data_dir"]:
                yield self.dumped("validation", number, [(each.prompt, each.tokens) for each in last])

    def dumped(self, kind: str, number: int, pairs: list[tuple[Any, Any]]) -> StageError:
        """`pairs` are prompts and responses."""
        lines = map(json.loads, self._record.files.get(f"{kind}/{number}.jsonl", b"").splitlines())
        found = Counter((each["input"], each["output"], np.float16(each["score"])) for each in lines if each["input"])
        wanted = Counter(
            (task.text_of(prompt), task.text_of(response), np.float16(np.float32(self._score(prompt, response))))
            for prompt, response in (map(_tokens, pair) for pair in pairs)
        )
        self._counts["dumps"] += 1
        wrong = (found - wanted).total() + (wanted - found).total()
        return StageError("metrics", number, f"lines of the {kind} dump that are wrong or missing", wrong)


def _tokens(values: Any) -> Tokens:
    return tuple(map(int, values))
