"""verl loads this in each of a job's processes. It registers the light engine, and records what happens."""

import contextlib
import faulthandler
import functools
import importlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import ray.exceptions
import torch
from omegaconf import OmegaConf

from ascend_hil.integrity.observer import Batch, Listener, after_import, observe
from ascend_hil.job.record import (
    DENSE,
    FOLDER_VARIABLE,
    GenerationRequest,
    JobStep,
    LeftOut,
    Stage,
    Start,
    Update,
    write,
)
from ascend_hil.models.families import family_of
from ascend_hil.ranks.failures import Raised
from ascend_hil.subjects.stacks import SIMULATED_VERSION
from ascend_hil.training.engine import engine_class
from ascend_hil.training.setups import FsdpSetup, MegatronSetup
from ascend_hil.training.trace import Tensors

STOP_VARIABLE = "ASCEND_HIL_JOB_STOP"  # the step after which the trainer saves and ends, as if it were preempted
DEADLINE_VARIABLE = "ASCEND_HIL_JOB_DEADLINE"  # on the monotonic clock
EXACT_GELU_VARIABLE = "ASCEND_HIL_JOB_EXACT_GELU"
JOB_VARIABLE = "ASCEND_HIL_JOB_ID"
_ENGINE = "ascend_hil.job.engine"
_POLL_SECONDS = 0.05
_FIELDS = (
    *("prompts", "responses", "response_mask", "rm_scores", "rollout_log_probs", "old_log_probs", "ref_log_prob"),
    *("values", "sum_pi_squared", "rollout_is_weights", "advantages", "returns", "routed_experts"),
)
# The names of verl's own timers.
_STAGES = {
    "gen": "responses",
    "reward": "rewards",
    "old_log_prob": "log-probs",
    "ref": "log-probs",
    "values": "values",
    "adv": "advantages",
    "update_critic": "update",
    "update_actor": "update",
    "update_weights": "sync",
    "save_checkpoint": "checkpoint",
    "testing": "validation",
}


class _Recorder(Listener):
    def __init__(self) -> None:
        self._outputs: list[Any] = []
        self._seen: set[int] = set()  # engines

    def stepped(self, trainer: Any, batch: Batch) -> None:
        write(JobStep(trainer.global_steps, batch.rows(_FIELDS)))

    def computed(self, engine: Any, outputs: dict[str, Any], micro_batch: Any) -> None:
        if engine.is_mp_src_rank_with_outputs():
            names = [name for name in ("log_probs", "entropy", "values") if name in outputs]
            lengths = micro_batch["input_ids"].offsets().diff().tolist()
            tokens, *columns = (
                each.values().detach().cpu().split(lengths)
                for each in (micro_batch["input_ids"], *(outputs[name] for name in names))
            )
            for own, *values in zip(tokens, *columns, strict=True):
                arrays = {name: each.double().numpy() for name, each in zip(names, values, strict=True)}
                self._outputs.append((tuple(own.tolist()), arrays))

    def update(self, engine: Any, optimizer_step: Callable[[], Any]) -> Any:
        on_megatron = engine.engine_config.strategy == "megatron"
        kind = engine_class(MegatronSetup if on_megatron else FsdpSetup)

        def read(tensors: Callable[[Any], Iterable[tuple[str, torch.Tensor]]]) -> dict[str, torch.Tensor]:
            with patch.object(type(engine), "is_param_offload_enabled", False):  # or reading would offload them
                return {
                    re.sub(r"^score\.", "lm_head.", name): it.detach().cpu().clone() for name, it in tensors(engine)
                }

        before = None if id(engine) in self._seen else _arrays(read(kind.weights_of))
        gradients = read(kind.gradients_of)
        norm, after = optimizer_step(), read(kind.weights_of)
        role = "critic" if engine.model_config.model_type == "value_model" else "actor"
        rounded = any(after[name].dtype == torch.bfloat16 for name in gradients)
        rank = torch.distributed.get_rank()
        write(Update(role, rank, self._outputs, before, _arrays(gradients), _arrays(after), rounded))
        self._outputs = []
        self._seen.add(id(engine))
        return norm


def _arrays(tensors: dict[str, torch.Tensor]) -> Tensors:
    return {name: each.float().numpy() for name, each in tensors.items()}


def prepare_process() -> None:
    """Ray calls this in each worker. One that is still there at the deadline leaves its stacks."""
    # verl names its sockets in /tmp after this. With Ray's own answer it would remove those of another user's job.
    context: Any = ray.runtime_context.RuntimeContext
    context.get_job_id = lambda _: os.environ[JOB_VARIABLE]
    stacks = os.open(Path(os.environ[FOLDER_VARIABLE], f"{os.getpid()}.stack"), os.O_WRONLY | os.O_CREAT)
    faulthandler.dump_traceback_later(max(float(os.environ[DEADLINE_VARIABLE]) - time.monotonic(), 1), file=stacks)


def _prepare_trainer(trainer_class: type, method_name: str = "fit") -> None:
    """The schedule's length is settled before that method, so it stays that of the whole job."""
    method = getattr(trainer_class, method_name)

    @functools.wraps(method)
    def prepared(trainer: Any, *args: Any) -> Any:
        if stop := os.environ.get(STOP_VARIABLE):
            trainer.total_training_steps = int(stop)
        if hasattr(trainer, "replay_buffer"):  # verl sleeps 2 s between polls, and has no option for it
            trainer.replay_buffer.poll_interval = _POLL_SECONDS
        return method(trainer, *args)

    setattr(trainer_class, method_name, prepared)


def _record_ppo(module: Any) -> None:
    """Every entry point goes through this function."""
    run = module.run_ppo

    def run_ppo(config: Any, *args: Any, **options: Any) -> None:
        _write_start(config)
        run(config, *args, **options)

    module.run_ppo = run_ppo


def _record_sft(module: Any) -> None:
    init = module.SFTTrainer.__init__

    def recorded(trainer: Any, config: Any) -> None:
        _write_start(config)
        init(trainer, config)

    module.SFTTrainer.__init__ = recorded
    _prepare_trainer(module.SFTTrainer)


def _write_start(config: Any) -> None:
    resolved: Any = OmegaConf.to_container(config, resolve=True)
    write(Start(resolved))


def _record_stages(module: Any) -> None:
    timer = module.marked_timer

    @contextlib.contextmanager
    def marked_timer(name: str, *args: Any, **options: Any) -> Iterator[None]:
        if name in _STAGES:
            write(Stage(_STAGES[name]))
        with timer(name, *args, **options):
            yield

    module.marked_timer = marked_timer


def _record_exceptions() -> None:
    """Where they are raised, since Ray passes on no frames, and V1's agent loop only logs them."""
    wrap = ray.exceptions.RayTaskError.__init__

    def note(error: BaseException | None) -> None:
        if error and error.__traceback__ and not isinstance(error, ray.exceptions.RayTaskError):
            write(Raised.of(error))

    def note_and_wrap(self: Any, function_name: str, traceback_str: str, cause: Any, *args: Any, **more: Any) -> None:
        note(cause)
        wrap(self, function_name, traceback_str, cause, *args, **more)

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.exc_info[1] if record.exc_info else None)

    ray.exceptions.RayTaskError.__init__ = note_and_wrap  # type: ignore[method-assign]
    logging.getLogger("verl.trainer.ppo.v1.agent_loop_tq").addHandler(Handler())


def _prepare_engines(module: ModuleType) -> None:
    reset = module.TrainingWorker.reset

    @functools.wraps(reset)
    def prepare_and_reset(worker: Any) -> None:
        # By default torch_npu rounds the fp32 inputs of a convolution to HF32.
        torch.npu.conv.allow_hf32 = torch.npu.matmul.allow_hf32 = False
        if EXACT_GELU_VARIABLE in os.environ:
            erf_gelu = importlib.import_module("ascend_hil.training.verl_steps").erf_gelu  # which imports verl
            torch.nn.GELU.forward = lambda _, x: erf_gelu(x)
        if worker.engine_config.strategy == "megatron":
            _drop_mindspeed_options(worker.engine)
        torch.manual_seed(0)  # verl draws a critic's head, and peft its adapters
        reset(worker)

    module.TrainingWorker.reset = prepare_and_reset


def _drop_mindspeed_options(engine: Any) -> None:
    """MindSpeed adds hundreds of options to Megatron's. Its stand-in has few, and the bridge would refuse the rest."""
    if getattr(importlib.import_module("mindspeed"), "__version__", None) != SIMULATED_VERSION:
        return
    from megatron.bridge import AutoBridge

    provider = AutoBridge.from_hf_pretrained(engine.model_config.local_path).to_megatron_provider(load_weights=False)
    options = engine.engine_config.override_transformer_config
    unknown = frozenset(options) - set(dir(provider))
    write(LeftOut(unknown))
    for name in unknown:
        del options[name]


def _expect_our_tokenizer(module: Any) -> None:
    """verl tells a chat format from the model's type. Every toy has our tokenizer, and so the tiny model's format."""
    infer = module.infer_continuous_token_model_family

    def infer_ours(**options: Any) -> Any:
        if "hf_model_type" in options and not family_of(options["hf_model_type"]).has_tensor_table:
            options["hf_model_type"] = DENSE.config["model_type"]
        return infer(**options)

    module.infer_continuous_token_model_family = infer_ours


def _record_vllm(module: ModuleType) -> None:
    generate = module.vLLMHttpServer.generate

    @functools.wraps(generate)
    async def recorded(server: Any, prompt_ids: list[int], sampling_params: dict[str, Any], **more: Any) -> Any:
        output = await generate(server, prompt_ids, dict(sampling_params), **more)
        generated = tuple(output.token_ids), tuple(output.log_probs or ())
        write(GenerationRequest(output.extra_fields["global_steps"], tuple(prompt_ids), sampling_params, *generated))
        return output

    module.vLLMHttpServer.generate = recorded


def _register_replica(module: ModuleType) -> None:
    module.RolloutReplicaRegistry.register("light", lambda: importlib.import_module(_ENGINE).Replica)


def _register_adapter(module: ModuleType) -> None:
    module._ROLLOUT_REGISTRY["light", "async"] = f"{_ENGINE}.Adapter"


observe(_Recorder())
_record_exceptions()
for _trainer in ("ray_trainer", *(f"v1.trainer_{it}" for it in ("base", "sync", "colocate_async", "separate_async"))):
    after_import(f"verl.trainer.ppo.{_trainer}", _record_stages)
after_import("verl.trainer.ppo.ray_trainer", lambda module: _prepare_trainer(module.RayPPOTrainer, "init_workers"))
after_import("verl.trainer.ppo.v1.trainer_base", lambda module: _prepare_trainer(module.PPOTrainer))
after_import("verl.trainer.main_ppo", _record_ppo)
after_import("verl.trainer.sft_trainer", _record_sft)
after_import("verl.trainer.sft_trainer_ray", _record_sft)
after_import("verl.utils.tokenizer.continuous_token_wiring", _expect_our_tokenizer)
after_import("verl.workers.engine_workers", _prepare_engines)
after_import("verl.workers.rollout.replica", _register_replica)
after_import("verl.workers.rollout.base", _register_adapter)
after_import("verl.workers.rollout.vllm_rollout.vllm_async_server", _record_vllm)
