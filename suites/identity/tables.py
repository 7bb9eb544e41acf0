"""The names and versions that the identity and ipc checks go through."""

import tomllib
from pathlib import Path

_SEEN = tomllib.loads(Path(__file__).with_name("versions.toml").read_text())

# Each version string, and whether it reaches the floor for IPC.
DRIVERS: dict[str, bool] = {row["version"]: row["ipc"] for row in _SEEN["driver"]}
CANNS: dict[str, bool] = {row["version"]: row["ipc"] for row in _SEEN["cann"]}

# Made up. Each is one step from a real name, where a rule that matches too much would take it for that one.
UNKNOWN_CHIPS = (
    "Ascend910",
    "Ascend910C1",
    "Ascend910_9491",
    "Ascend910_9691",
    "Ascend951DT_9582",
    "Ascend960DT_96A2",
    "Ascend920_9391",
    "Ascend920_9501",
    "Ascend8910B1",
    "Ascend8910_9391",
    "Ascend8910_9581",
    "A3G3",
    "B2G3",
    "",
)
