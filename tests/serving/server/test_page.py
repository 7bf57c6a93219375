"""The page's jobs, in Chromium."""

import shutil

import pytest

import rft
from tests.report.browser import Browser

MARKUP = "<img src=x onerror=\"document.title='hacked'\"><b>loan</b>"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, served):
    browser.open(f"{served.url}/")
    browser.wait_for("#name", "run")
    yield browser
    assert not browser.errors() and browser.evaluate("document.title") == "rft"
    assert all(url.startswith(served.url) for url in browser.requests())


def write(page, text):
    page.call("Input.insertText", text=text)


def test_ask_and_correct_by_keyboard_alone(page):
    write(page, f"plastic chip visa {MARKUP}")
    page.press("Enter", control=True)
    assert page.wait_for("#answer .response") == ["card"]
    assert len(page.texts("#used .lesson")) == 2
    for _ in range(3):
        page.press("Tab")
    write(page, MARKUP)
    page.press("Enter", control=True)
    page.wait_for("#answer [role=status]", "It holds at once")
    page.click("#asking button")
    assert page.wait_for("#answer .response", "loan") == [MARKUP]
    assert page.texts("main img, main b") == []


@pytest.mark.from_base_model
def test_search_edit_retire_and_restore(page, run):
    memory = rft.Memory.open(run.path)
    lesson = next(one for one in memory.lessons() if one.helpful and one.answer == "pin")
    page.click("[href='#lessons']")
    page.wait_for("#found", f"of {len(memory)} lessons")
    page.click("#next")
    page.wait_for("#found", "26 to")
    page.type("[name=words]", lesson.question.upper())
    page.wait_for("#found", "of 1 lesson")

    def open_it():
        page.click("#list button")
        page.wait_for("dialog[open] h2", lesson.id)

    open_it()
    assert page.texts("#record h3")[0].startswith(f"Fixed {lesson.helpful} problem")
    assert "code digits secret" in page.texts("#record p")[0]
    page.type("#editor [name=lesson]", MARKUP)
    page.press("Enter", control=True)
    page.wait_for("#list", MARKUP)
    open_it()
    page.click("#toggle")
    page.wait_for("#list", "No lesson matches")
    assert memory.get(lesson.id).lesson.status == "deleted"
    page.evaluate("document.querySelector('[name=show]').value = 'retired'")
    page.type("[name=words]", lesson.id)
    page.wait_for("#list", "retired;")
    open_it()
    page.click("#toggle")
    page.wait_for("#list", "No lesson matches")
    now = memory.get(lesson.id).lesson
    assert (now.status, now.lesson, now.response) == ("active", MARKUP, "pin")


@pytest.mark.from_base_model
def test_the_queue_has_wrong_answers_and_unsolved_problems(browser, serve, finished):
    run = finished(**{"memory.min_similarity": 0.99})
    served = serve(run.path)
    served.feedback(served.ask("What now?").id, correct=False)
    browser.open(f"{served.url}/#queue")
    assert browser.wait_for("#wrong .text") == ["What now?", "I cannot tell."]
    wanted = browser.texts("#wanted .text")[0]
    for queue, question in (("#wrong", "What now?"), ("#wanted", wanted)):
        browser.type(f"{queue} [name=answer]", "mended")
        browser.press("Enter", control=True)
        browser.wait_for(f"{queue} [role=status]", "Saved")
        assert served.answer(question) == "mended"
    left = served.http.get("/page/queue").json()
    assert left["wrong"] == [] and wanted not in [one["question"] for one in left["wanted"]]


def test_measuring_again_shows_the_problems_that_changed(page, run):
    memory = rft.Memory.open(run.path)
    for lesson in memory.lessons():
        if lesson.answer == "pin":
            memory.edit(lesson.id, answer="loan")
    pins = sum(one.answer == "pin" for one in run.split("eval"))
    page.click("[href='#measure']")
    page.click("#measuring button")
    page.wait_for("#measured", f"0 fixed and {pins} broken")
    assert page.texts("#changes .response") == ["pin", "loan"] * pins != []


def test_a_key_is_asked_for_and_both_schemes_fit_a_phone(browser, serve, run):
    served, papers = serve(run.path, key="sesame"), set()
    browser.open(f"{served.url}/#lessons")
    browser.wait_for("#trouble", "Give the key")
    write(browser, "sesame")
    browser.press("Enter")
    browser.wait_for("#found", "lessons")
    for scheme in ("light", "dark"):
        browser.open(f"{served.url}/?{scheme}#lessons", width=360, scheme=scheme)
        browser.wait_for("#found", "lessons")
        papers.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert len(papers) == 2
