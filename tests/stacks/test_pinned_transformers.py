"""The pinned commit calls itself 5.3.0.dev0, which no range of versions can place."""

from ascend_hil.defects import load_defects
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.subjects.stacks import stack_named


def test_each_defect_of_transformers_says_whether_the_commit_has_it():
    """Otherwise it would excuse a failure there, and `recipe` would warn of it."""
    commit = stack_named("pinned").pin("transformers").commit
    subjects = [
        Subject("verl", "0.9.1", "/site"),
        Subject("megatron-bridge", "0.3.0", "/site"),
        Subject("transformers", "5.3.0.dev0", "/site", commit=commit),
    ]
    defects = [each for each in load_defects(root() / "suites") if any("transformers" in it for it in each.affects)]
    answers = {defect.id: defect.present_in(subjects) for defect in defects}
    assert {name: answer for name, answer in answers.items() if answer is not False} == {
        "bridge-latent-attention-gets-yarn": True,
        "transformers-saves-experts-split": True,
        "transformers-npu-attention-has-no-window": True,
        "transformers-sparse-attention-has-no-flash": True,
        "transformers-sparse-attention-sees-the-future": True,
        "verl-qwen2-vl-needs-a-picture": True,
    }
