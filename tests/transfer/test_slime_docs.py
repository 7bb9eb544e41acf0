import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.subjects.slime import new_file
from ascend_hil.subjects.slime_docs import advice_in, advice_in_checkout

MODE, TRANSPORT = "--update-weight-mode", "--update-weight-transport"
STALE = ("delta", "nccl")
quick = settings(max_examples=200)


def pairs(text, page="page.md"):
    return [advice.pair for advice in advice_in(text, page)]


@pytest.mark.parametrize(
    "text",
    [
        f"| To try it | `{MODE} delta {TRANSPORT} nccl` |",
        f"Use `{TRANSPORT}=nccl` together with `{MODE}=delta`.",
        f"Set `{MODE}` to `delta` and `{TRANSPORT}` to `nccl`.",
        f"Use {MODE}\ndelta {TRANSPORT}\nnccl here.",
        f"> Use `{MODE}\n> delta {TRANSPORT} nccl`.",
        f"Give both:\n\n- `{MODE} delta`\n- `{TRANSPORT} nccl`\n",
        f"```bash\ntrain \\\n  {MODE} 'delta' \\\n  --lr 1e-6 \\\n\n  {TRANSPORT} \"nccl\"\n```",
        f"```bash\ntrain {MODE} delta --update-weight-disk-dir /shared\n```",
        f"~~~\n{MODE}\tDELTA\r\n{TRANSPORT}\tNCCL\r\n~~~",
        f"    {MODE} \\\n      delta \\\n    {TRANSPORT} \\\n      nccl",
        f"<code>{MODE}&nbsp;delta</code><br><code>{TRANSPORT}&nbsp;nccl</code>",
        f"**{MODE} delta** **{TRANSPORT} nccl**",
        f"\u4f7f\u7528{MODE}\u3000delta\u548c{TRANSPORT}\uff1dnccl\u3002",
        "\u2013update\u2011weight\u2011mode delta \u2014update-weight-transport nccl",
        "```yaml\nupdate_weight_mode: delta\nupdate_weight_transport: nccl\n```",
        r"--update\_weight\_mode delta --update\_weight\_transport nccl",
        "`--update-weight-mod delta --update-weight-trans nccl`",
    ],
)
def test_a_stale_pair_is_found_however_it_is_written(text):
    assert pairs(text) == [STALE]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("run.sh", f"A=(\n  {MODE} delta\n)\n\nB=(\n  {TRANSPORT} nccl\n)\n"),
        ("run.sh", f'train {MODE} "${{MODE:-delta}}" {TRANSPORT} ${{TRANSPORT:-nccl}}'),
        ("run.sh", f"train {MODE} delta\n"),
        ("run.sh", f"train {MODE} delta\n# {TRANSPORT} disk\n"),
        ("run.py", f'flags = ["{MODE}", "delta",\n         "{TRANSPORT}", "nccl"]'),
        ("job.json", '{"update_weight_mode": "delta", "update_weight_transport": "nccl"}'),
    ],
)
def test_a_stale_pair_is_found_in_a_script(page, text):
    assert pairs(text, page) == [STALE]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"See `{MODE}` and `{TRANSPORT}` for more.", []),
        (f"`{MODE} delta` sends only changes.\n\n`{TRANSPORT} nccl` is the default.", []),
        (f"| `{MODE} delta` | changes |\n| `{TRANSPORT} nccl` | the default |", []),
        (f"```\n{MODE} {{full,delta}} {TRANSPORT} nccl|disk\n```", []),
        (f"```\n{MODE} delta {TRANSPORT} $TRANSPORT\n```", []),
        (f"```\n# {MODE} chooses what is sent\n```", []),
        (f"Avoid `{TRANSPORT} nccl` here. Use `{MODE} delta {TRANSPORT} disk`.", [("delta", "disk")]),
        (f"```\n{MODE} full     {TRANSPORT} disk\n{MODE} delta     {TRANSPORT} nccl\n```", [("full", "disk"), STALE]),
        (f"`{MODE} delta` goes with `{TRANSPORT} disk` or `{TRANSPORT} nccl`.", [("delta", "disk"), STALE]),
        (f"`{MODE} sparse {TRANSPORT} rdma`", [("sparse", "rdma")]),
    ],
)
def test_only_what_is_recommended_together_is_paired(text, found):
    assert pairs(text) == found


@quick
@given(
    st.lists(st.tuples(st.sampled_from(["full", "delta"]), st.sampled_from(["nccl", "disk"])), max_size=4),
    st.sampled_from([" ", "=", " \\\n  ", "\n", '="', "\u00a0"]),
    st.sampled_from([" ", " \\\n    ", " --colocate ", "\r\n"]),
    st.booleans(),
)
def test_each_command_of_a_block_gives_its_own_pair(commands, before_value, between, backwards):
    flags = [[f"{MODE}{before_value}{mode}", f"{TRANSPORT}{before_value}{transport}"] for mode, transport in commands]
    lines = [between.join(reversed(both) if backwards else both) for both in flags]
    assert pairs("\n".join(["```", *lines, "```"])) == commands


@quick
@given(st.lists(st.sampled_from([MODE, TRANSPORT, "delta", "nccl", " ", "\n", "`", "```", "#", "|", "${", "\\", "."])))
def test_any_text_gives_lines_that_exist(parts):
    text = "".join(parts)
    assert all(1 <= advice.line <= text.count("\n") + 1 for advice in advice_in(text, "page.md"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_checkout_is_read_but_for_the_package_and_its_tests(tmp_path, encoding):
    for page in ("README.md", "docs/zh/a.md", "scripts/b.sh", "slime/c.py", "tests/d.py", ".git/e.txt", "docs/f.png"):
        (tmp_path / page).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / page).write_bytes(f"# \u6743\u91cd\r\n\r\n{MODE} delta {TRANSPORT} nccl\r\n".encode(encoding))
    found = list(map(str, advice_in_checkout(tmp_path)))
    assert found == [f"{page}:3: delta with nccl" for page in ("README.md", "docs/zh/a.md", "scripts/b.sh")]


def test_a_new_file_is_cut_out_of_its_patch():
    patch = "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1,3 @@\n+a = 1\n+\n+b = +a\ndiff --git a/x b/x\n+++ b/x\n+c\n"
    assert new_file(patch, "new.py") == "a = 1\n\nb = +a\n"
    with pytest.raises(ImportError, match="no longer adds"):
        new_file(patch, "other.py")
