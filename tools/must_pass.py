"""Rewrite reports/must-pass.toml from what the suites collect: `python -m tools.must_pass`."""

import json
import tempfile
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.gate.must_pass import OUR_LIST, RequiredCheck, format_must_pass
from ascend_hil.record.model import Check
from ascend_hil.validation import from_json
from tools.runs import run_checks


def collected() -> list[RequiredCheck]:
    with tempfile.TemporaryDirectory() as scratch:
        plan = Path(scratch) / "plan.json"
        done = run_checks(["--collect-only", "-qq", "--level=full", f"--plan-json={plan}"])
        if done.status:
            raise SystemExit(f"The suites cannot be collected:\n{done.output}")
        checks = from_json(list[Check], json.loads(plan.read_text()))
    return [RequiredCheck(check.id, check.generation, check.area, check.level, check.needs) for check in checks]


def main() -> None:
    entries = collected()
    write_whole(OUR_LIST, format_must_pass(entries))
    print(f"{OUR_LIST}: {len(entries)} checks")


if __name__ == "__main__":
    main()
