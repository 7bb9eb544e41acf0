"""`git bisect`, in a repository of its own that borrows the checkout's objects and is in the scratch folder."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from ascend_hil.review.checkout import Checkout, git

Mark = Literal["good", "bad", "skip"]


def suspects(checkout: Checkout, good: str, bad: str, judge: Callable[[str], Mark], folder: Path) -> list[str]:
    """The first bad commit. Several if some could not be judged, and none if the fork point is bad already."""
    git(folder, "init", "--bare", "--template=")
    (folder / "objects/info/alternates").write_text(f"{_inside_git(checkout, 'objects')}\n")
    if (shallow := _inside_git(checkout, "shallow")).exists():
        shutil.copy(shallow, folder)
    (folder / "HEAD").write_text(f"{bad}\n")
    own = Checkout(checkout.subject, folder)
    git(folder, "bisect", "start", "--no-checkout", bad, good)
    judged = {good, bad}
    while (commit := own.commit("BISECT_HEAD")) not in judged:  # it stays where it is when git has finished
        judged.add(commit)
        git(folder, "bisect", judge(commit), commit)
    return own.text("rev-list", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*").split()


def _inside_git(checkout: Checkout, name: str) -> Path:
    return checkout.folder / checkout.text("rev-parse", "--git-path", name).removesuffix("\n")
