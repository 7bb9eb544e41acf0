"""main_ppo starts the job without moving the older reward keys to where they are read. Needs verl, on a CPU."""

import sys
from unittest.mock import patch

from verl.trainer import main_ppo

sys.argv[1:] = ["reward_model.reward_manager=dapo", "hydra.run.dir=.", "hydra.output_subdir=null"]
sys.argv += ["hydra/job_logging=disabled", f"--config-path={main_ppo.__file__.removesuffix('main_ppo.py')}config"]
with patch.object(main_ppo, "validate_config", create=True), patch.object(main_ppo, "run_ppo") as run:
    main_ppo.main()
manager = run.call_args.args[0].reward.reward_manager.name
print(f"the command has dapo, and the job {manager}")
raise SystemExit(manager != "dapo")
