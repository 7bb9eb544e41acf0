"""`python -m tools.options`: name what the table of options gets wrong, and add the cases that its pairs lack."""

from collections import Counter
from collections.abc import Iterator

from ascend_hil.files import write_whole
from ascend_hil.options import OptionCoverage, OptionTable, load_options
from suites.fsdp import pairs as fsdp
from suites.megatron import pairs as megatron
from suites.rollout import pairs as rollout
from tools.options.usage import fields, varied_keys

ALL_PAIRS = (fsdp.PAIRS, megatron.PAIRS, rollout.PAIRS)


def objections(table: OptionTable) -> Iterator[str]:
    varied = varied_keys()
    for key in sorted(fields() | varied):
        if (option := table.find(key)) is None:
            yield f"{key} is not in the table"
        elif key in varied and option.coverage is OptionCoverage.NOT_COVERED:
            yield f"{key} is varied by a case, and the table says that it is not covered"
    reached = set(map(table.find, varied))
    for option in table.options:
        if option.coverage in (OptionCoverage.VARIED, OptionCoverage.IGNORED) and option not in reached:
            yield f"{option.name} is {option.coverage} in the table, and no case sets it away from its default"


def main() -> int:
    table = load_options()
    if problems := list(objections(table)):
        print(*problems, "Correct ascend_hil/data/options.toml; docs/developing.md explains it.", sep="\n")
        return 1
    counts = Counter(table.find(key) for key in fields())
    for coverage in OptionCoverage:
        keys = sum(count for option, count in counts.items() if option and option.coverage is coverage)
        print(f"{coverage}: {keys} of {counts.total()} keys")
    for pairs in ALL_PAIRS:
        lines = pairs.completed(pairs.lines)
        print(f"{pairs.file}: {len(lines)} cases, {len(lines) - len(pairs.lines)} of them new")
        write_whole(pairs.file, "".join(f"{line}\n" for line in lines))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
