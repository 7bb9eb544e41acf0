"""The pages, opened from disk in headless Chromium: what they show without scrolling, and their links."""

import contextlib
import dataclasses
import functools
import shutil
import zipfile

import pytest
from playwright.sync_api import expect, sync_playwright

from ascend_hil.cli import main
from ascend_hil.gate.must_pass import format_must_pass
from ascend_hil.record.model import AttachedFile, Fault, Log, Measurement, Outcome, Place, Step, Subject
from ascend_hil.report import allure_tool
from ascend_hil.report.index import index_page
from ascend_hil.report.language import LANGUAGES, Language
from tools.sample_runs import ENTRIES, SILENT, VERL, full_size_run, lab_run, saved, simulated_run, with_result

pytestmark = pytest.mark.slow
MARKUP = "<img src=planted onerror=console.error(1)></script><b id=planted>"
PLANTED = f"planted failure {MARKUP}"
expect.set_options(timeout=30_000)
SCREENS = [(1280, 650), (390, 660)]  # what a laptop and a phone have left beside the browser's own bars


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH. Install it to test the pages.")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=chromium)) as it,
    ):
        yield it


def failing_run():
    defect = dataclasses.replace(SILENT, title=MARKUP, workaround=MARKUP, link="javascript:console.error(1)")
    run = simulated_run(id=MARKUP, defects=(defect,), subjects=(Subject("verl", MARKUP, "/a" * 80),))
    run = with_result(run, "long", Outcome.KNOWN_DEFECT, defect="leak")
    run = with_result(run, "names[a3]", Outcome.ERROR, fault=Fault.ENVIRONMENT)
    run = with_result(run, "slime[a3]", Outcome.ERROR, fault=Fault.HARNESS)
    run = with_result(run, "handle[a3]", Outcome.INTERRUPTED)
    evidence = {
        "measurements": (Measurement(MARKUP, 3, 1, where="token 1", series=(0.1, 3, None), place=Place(token=1)),),
        "logs": (Log("rank 0", "0.log"),),
        "steps": (Step(f"outer {MARKUP}", 0, error=None), Step("inner", 0, parent=0, error=None)),
        "attachments": (AttachedFile("a page", "1.log", "text/html", step=1),),
    }
    return with_result(run, "step[a3]", Outcome.FAILED, message=PLANTED, traceback=MARKUP, promise=MARKUP, **evidence)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A failing run that follows a passing one, and has been rendered twice: the first time in Chinese."""
    top = tmp_path_factory.mktemp("reports")
    (top / "list.toml").write_text(format_must_pass(ENTRIES))
    (top / "policy.toml").write_text('extends = "ci"\nmust_pass = "list.toml"')
    earlier = simulated_run([entry for entry in ENTRIES if entry.generation == "a3"])
    earlier.started -= 600
    folder = saved(failing_run(), top / "runs" / "failing")
    (folder / "0.log").write_text(f"the rank said {MARKUP}")
    (folder / "1.log").write_text(
        "<p>attached text</p><script>console.error(1)</script><img src=x onerror=console.error(1)>"
    )
    previous = saved(earlier, top / "runs" / "earlier")
    for arguments in ([previous], [folder, "--lang=zh", "-o", folder / "zh"], [folder, "--previous", previous]):
        assert main(["report", *map(str, arguments), "--policy", str(top / "policy.toml")]) == 0
    return folder


@pytest.fixture
def visit(browser, report):
    """Opens a page, and fails the test for any request, console error or markup from the record."""
    page, trouble = browser.new_page(offline=True), []
    page.on("request", lambda r: r.url.startswith(("data:", "blob:")) or r.is_navigation_request() or trouble.append(r))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))

    def visit(name):
        if not name.endswith("index"):
            try:
                allure_tool.command()
            except allure_tool.AllureMissingError as missing:
                pytest.skip(str(missing))
        page.goto((report / f"{name}.html").as_uri())
        return page

    yield visit
    planted = sum(frame.locator("#planted, [src=planted], [href^=javascript]").count() for frame in page.frames)
    page.close()
    assert (trouble, planted) == ([], 0)


def test_the_index_shows_the_failure_on_its_own_generation_only(visit):
    page = visit("index")
    assert page.locator(".verdict").all_inner_texts() == ["Pass", "Fail", "Pass"]
    assert "The node was simulated." in page.locator("header").inner_text()
    assert PLANTED in page.locator("#blockers").inner_text()
    assert page.locator("[data-generation]", has_text=PLANTED).get_attribute("data-generation") == "a3"
    assert ["failed" in cell for cell in page.locator("#areas tr:has-text('fsdp') td").all_inner_texts()] == [0, 1, 0]
    page.locator("#defects summary").click()
    assert f"Workaround: {MARKUP}" in page.locator("#defects").inner_text()
    assert page.locator("#tokens figure").first.get_attribute("data-generation") == "a3"


@pytest.mark.parametrize(("width", "media"), [(340, "screen"), (700, "print")])
def test_the_index_fits_a_phone_and_a_sheet_of_paper(visit, width, media):
    page = visit("index")
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator("#failures").get_by_text(PLANTED)).to_be_visible()


@pytest.mark.parametrize(("generation", "failures"), [("a2", 1), ("a3", 2), ("a5", 1)])  # one is the known defect
def test_each_allure_page_is_labelled_and_has_only_its_own_failures(visit, report, generation, failures):
    page = visit(generation)
    expect(page.get_by_text(f"{generation.upper()}, simulated node").first).to_be_visible()
    expect(page.get_by_text("fsdp", exact=True)).to_be_visible()
    expect(page.get_by_test_id("tree-leaf-status-failed")).to_have_count(failures)
    assert f'href="{generation}.html"' in (report / "index.html").read_text()
    assert "googletagmanager" not in (report / f"{generation}.html").read_text()


def test_a_check_in_allure_has_its_promise_measurement_log_command_and_history(visit):
    page = visit("a3")
    page.get_by_text("The step check").click()
    expect(page.get_by_text(PLANTED).first).to_be_visible()
    expect(page.get_by_text(f"{MARKUP}: 3 (limit 1)")).to_be_visible()
    description = page.frame_locator("iframe").first.locator("body")
    expect(description).to_contain_text(MARKUP)
    expect(description).to_contain_text("pytest 'suites/fsdp/test_fsdp.py::test_step[a3]'")
    page.get_by_text("rank 0").click()
    expect(page.get_by_text(f"the rank said {MARKUP}")).to_be_visible()
    page.get_by_text("History").first.click()
    expect(page.get_by_test_id("test-result-history-item")).to_have_count(1)


def test_a_known_defect_is_a_known_issue_that_stays_in_the_ring(visit):
    page = visit("a2")
    expect(page.get_by_text("%").first).to_be_visible()
    expect(page.get_by_text("100%")).to_have_count(0)
    page.get_by_text("Resolutions").first.click()
    expect(page.get_by_text("leak", exact=True).first).to_be_visible()


def test_a_narrowed_run_that_passed_leaves_no_green_ring(visit, report):
    entries = [entry for entry in ENTRIES if entry.generation == "a2"][:1]
    folder = saved(simulated_run(entries), report / "narrowed")
    assert main(["report", str(folder), "--policy", str(report.parents[1] / "policy.toml")]) == 0
    page = visit("narrowed/a2")
    expect(page.get_by_text("50%").first).to_be_visible()
    expect(page.get_by_text("Not fully checked").first).to_be_visible()


def test_a_checks_own_steps_and_attachments_are_on_the_page(visit):
    page = visit("a3")
    page.get_by_text("The step check").click()
    for name in (f"outer {MARKUP}", "inner", "a page"):
        page.get_by_text(name, exact=True).click()
    expect(page.frame_locator("iframe").last.get_by_text("attached text")).to_be_visible()


def test_allure_tells_whose_problem_each_failure_is(visit):
    page = visit("a3")
    page.get_by_text("Categories").first.click()
    for name in (
        "Upstream defects: new",
        "Upstream defects: open",
        "Environment faults",
        "Harness errors",
        "Interrupted",
    ):
        expect(page.get_by_text(name).first).to_be_visible()


def test_the_chinese_pages_are_chinese_and_keep_markup_as_text(visit):
    page = visit("zh/index")
    assert page.locator("#verdict").inner_text() == "不可以"
    assert PLANTED in page.locator("#blockers").inner_text()
    assert page.locator("#planted, [src=planted], [href^=javascript]").count() == 0
    page = visit("zh/a3")
    expect(page.get_by_text("模拟节点").first).to_be_visible()
    page.get_by_text("分类").first.click()
    expect(page.get_by_text("环境故障").first).to_be_visible()


@functools.cache
def run_that(fails):
    slime = dataclasses.replace(VERL, name="slime")
    run = full_size_run(subjects=(dataclasses.replace(VERL, version="0.10.0.dev", dirty=fails), slime))
    return with_result(run, "ipc/test_live", Outcome.FAILED, message="a long message " * 100) if fails else run


@pytest.fixture
def page(browser):
    with browser.new_page(offline=True) as page:
        yield page


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("fails", [False, True], ids=["passing", "failing"])
def test_the_verdict_and_the_first_blocker_show_without_scrolling(page, fails, lang):
    page.set_content(index_page([run_that(fails)], lang=Language(lang)))
    assert page.locator("#verdict").inner_text() == Language(lang)("No" if fails else "Yes")
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        for selector in ("h1", "#verdict", "#grounds", ".other", ".blocker" if fails else ".but"):
            box = page.locator(selector).first.bounding_box()
            assert box["y"] + box["height"] <= height, (selector, width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_silent_defects_come_first(page):
    run = lab_run("a5")
    for part, defect in (("names", "crash"), ("step", "leak")):
        run = with_result(run, part, Outcome.KNOWN_DEFECT, defect=defect)
    page.set_content(index_page([run]))
    assert page.locator("#defects td:first-child").all_inner_texts() == ["silent", "crash"]


@pytest.mark.parametrize("route", ["in place", "unzipped", "report of the archive"])
def test_a_log_opens_from_the_index_and_a_bad_path_is_no_link(page, tmp_path, monkeypatch, route):
    monkeypatch.setattr(allure_tool, "_home", lambda: tmp_path / "no allure")
    paths = ["logs/0.log", "logs/gone.log", "../outside.log", "javascript:alert(1)"]
    logs = tuple(Log(f"rank {number}", path) for number, path in enumerate(paths))
    folder = saved(with_result(lab_run("a5"), "step", Outcome.FAILED, logs=logs), tmp_path / "run")
    (folder / "logs").mkdir()
    for path in (folder / "logs/0.log", tmp_path / "outside.log"):
        path.write_text("<b>the rank said</b>")
    if route == "in place":
        main(["report", str(folder)])
    else:
        main(["pack", str(folder), "-o", str(tmp_path / "run.zip")])
        shutil.rmtree(folder)
        if route == "unzipped":
            with zipfile.ZipFile(tmp_path / "run.zip") as archive:
                archive.extractall(folder)
        else:
            main(["report", str(tmp_path / "run.zip"), "-o", str(folder)])
    page.goto((folder.rename(tmp_path / "carried away") / "index.html").as_uri())
    assert page.locator(".logs a").all_inner_texts() == ["rank 0"]
    page.get_by_text("rank 0").click()
    page.wait_for_url(lambda url: not url.endswith(".html"), timeout=10_000)
    assert page.locator("body").inner_text() == "<b>the rank said</b>"


def test_a_log_that_a_browser_would_run_is_no_link():
    logs = tuple(Log("rank 0", path) for path in ("logs/0.html", "logs/../../a.log", "//host/a.log"))
    assert ">rank 0</a>" not in index_page([with_result(lab_run("a5"), "step", Outcome.FAILED, logs=logs)])
