"""The page's jobs, in Chromium."""

import shutil
from dataclasses import replace

import pytest

from rft.core.errors import ServerError
from rft.core.types import Lesson
from rft.memory.practice import practice_sources
from rft.runs.store.feedback import Feedback
from tests.models.generation.mock_server import answer, serving
from tests.report.browser import Browser
from tests.serving.server.conftest import QUESTION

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
    # The browser logs each refusal, which the tests look for on the page.
    assert not [one for one in browser.errors() if one.get("source") != "network"]
    assert browser.evaluate("document.title") == "rft"
    assert all(url.startswith(served.url) for url in browser.requests())


def write(page, text):
    page.call("Input.insertText", text=text)


def press(page, name, within="body"):
    found = f"[...document.querySelectorAll('{within} button')].find(one => one.textContent === '{name}')"
    page.evaluate(f"(one => one.checkVisibility() ? one.click() : one.isHidden())({found})")


def ask(page, question=QUESTION):
    page.evaluate("document.querySelectorAll('#answer .response').forEach(one => one.remove())")
    page.type("#asking [name=question]", question)
    page.press("Enter", control=True)
    return page.wait_for("#answer .response")[0]


def save(page, said="Saved", within="#answer", **fields):
    page.evaluate(f"document.querySelector('{within} [role=status]').textContent = ''")
    for name, text in fields.items():
        page.type(f"{within} [name={name}]", text)
    press(page, "Save correction", within)
    return page.wait_for(f"{within} [role=status], [role=alert]:not([hidden])", said)


def edit(page, lesson_id, ending="Save", **fields):
    page.evaluate(f"openLesson('{lesson_id}')")
    for name, text in fields.items():
        page.type(f"#editor [name={name}]", text)
    if ending:
        press(page, ending, "#editor")
        page.wait_for("dialog:not([open])")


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
def test_search_edit_retire_and_restore(page, memory):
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


def test_measuring_again_shows_the_problems_that_changed(page, run, memory):
    for lesson in memory.lessons():
        if lesson.answer == "pin":
            memory.edit(lesson.id, answer="loan")
    pins = sum(one.answer == "pin" for one in run.split("eval"))
    page.click("[href='#measure']")
    page.click("#measuring button")
    page.wait_for("#measured", f"0 fixed and {pins} broken")
    assert page.texts("#changes .response") == ["pin", "loan"] * pins != []


def test_any_wrong_key_is_asked_for_again_and_both_schemes_fit_a_phone(browser, serve, run):
    served, papers = serve(run.path, key="sesame"), set()
    browser.open(f"{served.url}/#lessons")
    browser.wait_for("#trouble", "Give the key")
    for wrong in ("ключ", "sésame", "other"):
        browser.evaluate("document.querySelector('#trouble').textContent = ''")
        browser.type("#unlock input", wrong)
        browser.press("Enter")
        browser.wait_for("#trouble", "wrong key")
        browser.open(f"{served.url}/?{wrong}#lessons")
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


@pytest.mark.parametrize("change", [{"ending": "Retire"}, {"answer": "pin"}])
def test_saving_again_after_a_retirement_or_an_edit_puts_it_in_force(page, served, run, change):
    ask(page)
    save(page, answer="loan")
    edit(page, run.feedback.all()[0].lesson_id, **change)
    assert served.answer(QUESTION) != "loan"
    save(page, answer="loan")
    assert served.answer(QUESTION) == "loan"


def test_a_correction_that_cannot_be_right_is_refused_with_the_reason(browser, serve, sql_run):
    served = serve(sql_run.path)
    browser.open(f"{served.url}/")
    browser.wait_for("#name", "run")
    ask(browser, "Who is paid most?")
    for wrong, reason in (("DELETE FROM staff", "cannot be the right"), ("SELECT nmae FROM staff", "nmae")):
        save(browser, reason, answer=wrong)
    assert not served.ask("Who is paid most?").corrected


def test_a_card_that_outlives_a_failed_question_shows_and_corrects_its_own(page, served, run):
    ask(page)
    page.type("#asking [name=question]", "word " * 30_000)
    page.press("Enter", control=True)
    page.wait_for("#trouble", "Send less")
    assert page.texts("#answer .question") == [QUESTION]
    save(page, answer="loan")
    assert [one.question for one in run.feedback.all()] == [QUESTION]


def test_one_click_withdraws_a_correction(page, served):
    ask(page)
    save(page, answer="loan")
    press(page, "Withdraw")
    page.wait_for("#answer [role=status]", "withdrawn")
    assert served.answer(QUESTION) == "card"


def test_advice_is_shown_as_in_the_prompt_only_if_it_was_sent(page, policy):
    for fields, is_sent in (
        ({"answer": "loan", "lesson": "Kept back."}, False),
        ({"lesson": "Passed on."}, True),
    ):
        ask(page, f"{QUESTION} {is_sent}")
        save(page, **fields)
        ask(page, f"{QUESTION} {is_sent} again")
        sent = [turn["content"] for turn in policy.requests[-1].messages]
        assert (fields["lesson"] in page.texts("#used")[0]) == (fields["lesson"] in str(sent)) == is_sent
        assert page.texts("#turns .text") == sent


def test_every_wrong_answer_waits_with_its_turns_until_it_is_dismissed(browser, served, run):
    turns = [{"role": "user", "content": "Hello there"}, {"role": "assistant", "content": "Welcome"}]
    first = served.openai.chat.completions.create(
        model="memory", messages=[*turns, {"role": "user", "content": "And now?"}]
    )
    served.feedback(first.id, correct=False)
    time = run.feedback.get(first.id).time + 1
    run.feedback.put(Feedback(id="later-0", time=time, question="Later", response="card", correct=False))
    line = (run.feedback.path / "later-0.jsonl").read_text()
    for number in range(1, 2200):
        own = line.replace("later-0", f"later-{number}").replace(
            'ct": false', 'ct": false' if number < 120 else 'ct": true'
        )
        (run.feedback.path / f"later-{number}.jsonl").write_text(own)

    browser.open(f"{served.url}/#queue")
    browser.wait_for("#view-queue h2", "(121)")
    press(browser, "Show more")
    assert browser.wait_for("#wrong > :nth-child(121) .text")[:3] == ["Hello there", "Welcome", "And now?"]
    press(browser, "Dismiss", "#wrong > :last-child")
    browser.wait_for("#wrong [role=status]", "Dismissed")
    browser.open(f"{served.url}/?again#queue")
    browser.wait_for("#view-queue h2", "(120)")


def test_retiring_restoring_or_closing_drops_no_edit(page, memory):
    id = memory.lessons()[0].id
    for ending, status in (("Retire", "deleted"), ("Restore", "active")):
        edit(page, id, ending, lesson=f"Before {ending}.")
        assert (memory.get(id).lesson.lesson, memory.get(id).lesson.status) == (f"Before {ending}.", status)
    edit(page, id, None, lesson="Unsaved.")
    page.press("Escape")
    page.wait_for("dialog[open] [role=alert]", "not saved")


def test_an_edit_changes_nothing_else(page, memory):
    (old,) = memory.add([Lesson(question="Two\r\nlines", answer="pin", response="So: pin", lesson="")])
    edit(page, old.id, None, answer="loan")
    memory.edit(old.id, pinned=True)
    press(page, "Save", "#editor")
    page.wait_for("dialog:not([open])")
    assert memory.get(old.id).lesson == replace(old, answer="loan", pinned=True)
    edit(page, old.id, lesson="Advice.")
    assert memory.get(old.id).lesson == replace(old, answer="loan", pinned=True, lesson="Advice.")


@pytest.mark.parametrize("count", [3, 60])
def test_pins_leave_the_nearest_case_in_the_prompt(page, memory, count):
    nearest = memory.search(QUESTION, 1)[0].lesson
    memory.add([Lesson(question=f"rule {n}", lesson=f"Rule {n}. " * 12, pinned=True) for n in range(count)])
    ask(page)
    (used,) = page.texts("#used")
    assert nearest.question in used and "Rule" in used


def test_counts_are_true_words_match_text_and_written_lessons_lead(page, memory):
    memory.add([Lesson(id=f"feed{n}", question=f"zebra {n}", answer=f"a{n}", lesson="") for n in range(70)])
    memory.add([Lesson(id="x", question="What to feed?", lesson="Hay.")])
    memory.add([Lesson(id="y", question="The newest", answer="b", lesson="")])
    written = sum(bool(one.lesson) for one in memory.lessons())
    page.click("[href='#lessons']")
    page.wait_for("#found", f"of {len(memory)} lessons")
    page.type("[name=words]", "FEED")
    page.wait_for("#found", "of 1 lesson")
    page.click("[name=by_meaning]")
    page.type("[name=words]", "zebra")
    page.wait_for(
        "#found",
        f"of {len(memory)} lessons ({written} written, {len(memory) - written} plain cases), nearest",
    )
    page.open(f"{page.evaluate('location.origin')}/?again#lessons")
    assert page.wait_for("#list .tag")[: written + 1] == [*["written lesson"] * written, "plain case"][:25]


def test_practice_is_told_apart_and_the_editor_says_what_becomes_of_it(page, memory):
    (rule,) = memory.add([Lesson(id="rule", question="A late zebra", lesson='"late" means loan')])
    made_up = {"lesson": "", "answer": "loan", "sources": practice_sources([rule])}
    memory.add([Lesson(id=f"p{n}", question=f"late zebra {n}", **made_up) for n in range(2)])
    page.click("[href='#lessons']")
    page.type("[name=words]", "zebra")
    page.wait_for("#found", "of 3 (1 written, 0 plain cases, 2 practice problems)")
    assert page.wait_for("#list .tag") == ["written lesson", "2 practice problems", "practice", "practice"]
    page.click("#list button[value=rule]")
    page.wait_for("#outlook", "If you change or retire it, the next from_run drops its 2 practice problems.")
    page.wait_for("#practice", "late zebra 1")
    page.click("#toggle")
    page.wait_for("#saved", "The next from_run drops its 2 practice problems")
    page.wait_for("#list", "out of date")


def test_measuring_with_nothing_changed_changes_nothing_and_the_result_stays(
    browser, serve, run, memory, policy
):
    def refusing(request, write):
        raise ServerError("It refuses.")

    served, policy.script = serve(run.path), lambda request, rng: "noise"
    browser.open(f"{served.url}/#measure")
    browser.wait_for("#name", "run")
    browser.click("#measuring button")
    (result,) = browser.wait_for("#measured", "no problem changed")

    answering, policy.stream = policy.stream, refusing
    memory.delete(*(one.id for one in memory.lessons() if one.answer == "pin"))
    browser.click("#measuring button")
    assert result in browser.wait_for("#measured", "It refuses")[0]
    policy.stream = answering
    browser.open(f"{serve(run.path).url}/#measure")
    assert browser.wait_for("#measured", "got") == [result]


def test_another_model_is_not_compared_with_the_runs(browser, serve, run):
    with serving(lambda route, body: answer("card")) as other:
        served = serve(run.path, upstream=other)
        assert served.http.post("/page/measurement", json={"arm": "memory"}).status_code == 400
        browser.open(f"{served.url}/#measure")
        browser.wait_for("#measured", "Another model")


def test_rows_are_a_table_of_text_and_a_declined_answer_says_so(browser, serve, sql_run, policy):
    browser.open(f"{serve(sql_run.path, rows=True).url}/")
    browser.wait_for("#name", "run")
    quoted = MARKUP.replace("'", "''")
    policy.script = lambda request, rng: f"SELECT '{quoted}' AS \"<i>\", pay - 100, NULL FROM staff LIMIT 1"
    ask(browser, "pay of anyone")
    assert browser.texts("#answer th")[0] == "<i>" and browser.texts("#answer td") == [MARKUP, "0", "NULL"]
    assert browser.evaluate("document.title") == "rft"
    policy.script = lambda request, rng: "SELECT pay FROM nowhere"
    ask(browser, "pay of nobody")
    assert browser.wait_for("#answer small", "Declined") and not browser.texts("#answer td")


def test_a_fallbacks_answer_waits_beside_the_attempt_and_can_be_made_ones_own(browser, served, run):
    given = {"response": "loan", "answered_by": "<b>strong</b>", "attempt": "card"}
    run.feedback.put(Feedback(id="borrowed", time=1, question=QUESTION, **given))
    browser.open(f"{served.url}/#queue")
    assert browser.wait_for("#fallback .text") == [QUESTION, "loan", "card"]
    assert browser.texts("#fallback small")[0].startswith("From <b>strong</b>.")
    press(browser, "It is right", "#fallback")
    browser.wait_for("#fallback [role=status]", "Saved")
    assert (served.answer(QUESTION), served.page("queue")["fallback"]) == ("loan", [])
