"""The checks that `ascend-hil recipe` runs, by what each judges. suites/recipe.toml names them."""

from ascend_hil.files import read_own_toml
from ascend_hil.paths import root

_NAMES = read_own_toml(root() / "suites" / "recipe.toml")
CHECKS_FILE: str = _NAMES["file"]
DEFECTS_CHECK, TRAINING_CHECK, OPTIONS_CHECK, ROLLOUT_CHECK, ADVICE_CHECK = (
    f"{CHECKS_FILE}::{_NAMES[role]}" for role in ("defects", "training", "options", "rollout", "advice")
)
