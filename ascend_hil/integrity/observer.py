"""Shows a listener what verl's trainers do, from inside their processes. It changes nothing that they compute."""

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Protocol
from unittest.mock import patch

# One response, without padding: its group as `uid`, `is_padding`, and an array for each field that it has.
Row = dict[str, Any]


class Batch(Protocol):
    """A step's responses, after all that the trainer has added to them."""

    @property
    def versions(self) -> list[int | None]:
        """For each, the step whose weights began it, as the engine reports it."""

    def rows(self, fields: Sequence[str], stride: int = 1) -> list[Row]: ...


class Listener:
    def stepped(self, trainer: Any, batch: Batch) -> None:
        """Before that step's checkpoint and sync."""

    def computed(self, engine: Any, outputs: dict[str, Any], micro_batch: Any) -> None:
        """On a rank that trains, before each loss."""

    def update(self, engine: Any, optimizer_step: Callable[[], Any]) -> Any:
        """On a rank that trains. It must take the step, and return that call's gradient norm."""
        return optimizer_step()


def observe(listener: Listener) -> None:
    after_import("verl.trainer.ppo.v1.trainer_base", functools.partial(_observe_v1, listener))
    after_import("verl.trainer.ppo.ray_trainer", functools.partial(_observe_v0, listener))
    after_import("verl.workers.engine.base", functools.partial(_observe_engines, listener))


def _observe_v1(listener: Listener, module: ModuleType) -> None:
    step = module.PPOTrainer.step

    @functools.wraps(step)
    def observed_step(trainer: Any, *args: Any, **options: Any) -> Any:
        keys = step(trainer, *args, **options)  # every stage's output is still in the queue
        listener.stepped(trainer, _QueuedBatch(module.tq, keys))
        return keys

    module.PPOTrainer.step = observed_step


def _observe_v0(listener: Listener, module: ModuleType) -> None:
    """The experimental trainers and recipes such as DAPO's subclass this one, and have loops of their own."""

    def before_the_critic(trainer: Any, batch: Any) -> None:
        listener.stepped(trainer, PaddedBatch(batch))

    def before_the_actor(trainer: Any, batch: Any) -> None:
        if not trainer.use_critic:
            listener.stepped(trainer, PaddedBatch(batch))

    _call_before(module.RayPPOTrainer, "_update_critic", before_the_critic)
    _call_before(module.RayPPOTrainer, "_update_actor", before_the_actor)


def _observe_engines(listener: Listener, module: ModuleType) -> None:
    train = module.BaseEngine.train_batch

    @functools.wraps(train)
    def train_batch(engine: Any, data: Any, loss_function: Callable[..., Any]) -> Any:
        def loss(**given: Any) -> Any:
            if given.get("model_output") is not None:  # distillation also calls it for the logits
                listener.computed(engine, given["model_output"], given["data"])
            return loss_function(**given)

        with patch.object(engine, "optimizer_step", functools.partial(listener.update, engine, engine.optimizer_step)):
            return train(engine, data, loss)

    module.BaseEngine.train_batch = train_batch


def _call_before(owner: type, name: str, function: Callable[..., None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def observed(*args: Any, **options: Any) -> Any:
        function(*args, **options)
        return method(*args, **options)

    setattr(owner, name, observed)


class _QueuedBatch:
    def __init__(self, queue: Any, keys: Any) -> None:
        self._queue, self._keys = queue, keys

    @property
    def versions(self) -> list[int | None]:
        return [tag.get("min_global_steps") for tag in self._keys.tags]

    def rows(self, fields: Sequence[str], stride: int = 1) -> list[Row]:
        keys, partition = self._keys.keys[::stride], self._keys.partition_id
        stored = self._queue.kv_batch_get(keys=keys, partition_id=partition, select_fields=["uid", *fields])
        columns = {name: stored[name].unbind() for name in fields if name in stored}
        return [
            {name: column[index].double().numpy() for name, column in columns.items()}
            | {"uid": str(uid), "is_padding": tag.get("is_padding", False)}
            for index, (uid, tag) in enumerate(zip(stored["uid"], self._keys.tags[::stride], strict=True))
        ]


class PaddedBatch:
    def __init__(self, batch: Any) -> None:
        self._tensors, self._others = batch.batch, batch.non_tensor_batch

    @property
    def versions(self) -> list[int | None]:
        return list(self._others.get("min_global_steps", ()))

    def rows(self, fields: Sequence[str], stride: int = 1) -> list[Row]:
        return [self._row(index, fields) for index in range(0, len(self._tensors), stride)]

    def _row(self, index: int, fields: Sequence[str]) -> Row:
        row = self._tensors[index]
        whole = row["attention_mask"].bool()
        in_prompt, in_response = whole.split([len(row["prompts"]), len(row["responses"])])
        masks = {"prompts": in_prompt, "routed_experts": whole}
        found = {name: row[name][masks.get(name, in_response)] for name in fields if name in row}
        arrays = {name: values.double().numpy() for name, values in found.items()}
        return arrays | {"uid": str(self._others["uid"][index]), "is_padding": False}


def after_import(name: str, function: Callable[[ModuleType], None]) -> None:
    """Calls `function` with another package's module, now or as soon as that has been imported."""
    if name in sys.modules:
        function(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportHook(name, function))


class _ImportHook(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, function: Callable[[ModuleType], None]) -> None:
        self._name, self._function, self._searching = name, function, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                self._function(module)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
