"""The fully asynchronous trainer logs a step before it adds that step's last update. Needs verl, on a CPU."""

import asyncio
from unittest.mock import AsyncMock, MagicMock

from verl.experimental.fully_async_policy.fully_async_trainer import FullyAsyncTrainer

waits = {name: AsyncMock() for name in ("_fit_generate", "_fit_update_weights", "_fit_validate")}
trainer = MagicMock(dynamic_schedule_enabled=False, **waits)  # type: ignore[arg-type]
asyncio.run(FullyAsyncTrainer.__ray_metadata__.modified_class.fit_step(trainer))
calls = [name for name, *_ in trainer.method_calls]
logs, adds = map(calls.index, ("_fit_log_aggregated_training_metrics", "_fit_postprocess_step"))
print(f"it logs as call {logs}, and adds the update's metrics as call {adds}")
raise SystemExit(logs < adds)
