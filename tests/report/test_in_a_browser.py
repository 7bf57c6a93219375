import shutil

import pytest

from rft.memory.memory import Memory
from rft.report import write_report
from tests.memory.embedders import WordEmbedder
from tests.memory.records import picture
from tests.report.browser import Browser
from tests.report.folders import Page, write_run, write_sweep

MARKUP = (
    "</title></script></style><script>ran=1</script><img src=absent onerror=ran=1 class=planted>"
    "\"'><b class=planted onclick=ran=1><!--<script>{{7*7}}"
)
FIRST_CLUSTER = """[data-view*='"by-cluster": "1"']"""
AWKWARD = " مرحبا 🙂 \u202eoverride \ud800 \x00\x7f \u2028 " + "W" * 5000


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    opened = Browser(program, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture
def browser(chromium):
    """Opening the same page again would be a reload, which keeps its filters."""
    chromium.open("about:blank")
    return chromium


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordinary")
    images = [picture(folder / f"{colour}.png", colour) for colour in ("red", "blue")]
    run = write_run(folder / "run", images=images, lessons=24)
    memory = Memory.open(run.memory, embedder=WordEmbedder())
    memory.edit("lesson-train7", lesson="Prüfe die ÜBERWEISUNG (a+b)*")
    memory.delete("lesson-train1")
    return write_report(run.path)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    text, folder = MARKUP + AWKWARD, tmp_path_factory.mktemp("hostile")
    run = write_run(folder / "<b class=planted>", text=text)
    sweep = write_sweep(folder / "sweep", [([f"key={text}"], {}), ([f"key={MARKUP}"], {})])
    return {"run": write_report(run.path), "sweep": write_report(sweep.path)}


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_hostile_text_is_escaped_in_the_file(hostile, kind):
    page = Page(hostile[kind])
    assert "<script>ran=1</script>" in page.text and "\u202e" not in page.source
    assert not any("planted" in str(attributes) for _, attributes in page.elements)
    assert [tag for tag, _ in page.elements].count("script") == (2 if kind == "run" else 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_hostile_text_stays_text_even_without_the_policy(browser, hostile, kind):
    browser.open(hostile[kind], width=360, enforce_policy=False)
    for _ in range(2):
        browser.click("details:not([open]) > summary")
    assert browser.evaluate("typeof ran") == "undefined" and browser.texts(".planted") == []
    assert (browser.requests(), browser.errors()) == ([hostile[kind].as_uri()], [])
    assert browser.evaluate("document.documentElement.scrollWidth") == 360
    if kind == "run":
        for selector in (".problem > .question", ".response", ".advice", ".problem details .text"):
            assert MARKUP + " مرحبا 🙂 \\u202eoverride" in browser.texts(selector)[0]
        assert "<script>ran=1</script>" in browser.texts(".fixed .text")[0]
        assert "\\ud800 \\x00\\x7f" in browser.texts(".response")[0]


@pytest.mark.slow
def test_the_policy_would_stop_markup_that_got_through(browser, ordinary):
    spoiled = ordinary.with_name("spoiled.html")
    source = ordinary.read_text(encoding="utf-8")
    spoiled.write_text(source.replace("<h1>", "<script>ran=1</script><h1>"), encoding="utf-8")
    for enforced, outcome in ((False, "number"), (True, "undefined")):
        browser.open(spoiled, enforce_policy=enforced)
        assert browser.evaluate("typeof ran") == outcome


@pytest.mark.slow
def test_the_memory_can_be_searched_filtered_and_paged(browser, ordinary):
    def status():
        return browser.texts("#lesson-list [role=status]")[0]

    browser.open(ordinary)
    assert status() == "1–6 of 23"
    for _ in range(3):
        browser.click("#lesson-list .pager button:last-child")
    assert (status(), len(browser.texts("#lesson-list article"))) == ("19–23 of 23", 5)
    for words in ("mortgage überweisung", "(A+B)*"):
        browser.type("#search", words)
        assert browser.texts("#lesson-list .asked") == ["borrow interest debt mortgage train7"]
    browser.type("#search", "visa überweisung")
    assert status() == "None that match"
    browser.type("#search", "train2")
    browser.choose("[data-filter=error_type]", "logic")
    assert [one.split()[-1] for one in browser.texts("#lesson-list .asked")] == ["train21", "train23"]
    (link,) = browser.texts(FIRST_CLUSTER)
    browser.click(FIRST_CLUSTER)
    assert status().endswith(f"of {link.split()[2]} that match")
    assert (browser.requests(), browser.errors()) == ([ordinary.as_uri()], [])


@pytest.mark.slow
def test_a_broken_problem_shows_its_image_answers_and_lessons(browser, ordinary):
    browser.open(ordinary)
    assert browser.texts("#kinds button") == ["22 fixed", "1 broken", "8 still wrong"]
    browser.click("#kinds button:nth-child(2)")
    assert browser.texts(".verdict b") == ["base", "memory", "dpo", "dpo+memory"]
    assert browser.texts(".problem .response") == ["card", *["no idea about held0"] * 3]
    assert (
        len(set(browser.evaluate("[...document.querySelectorAll('.answers > *')].map(a => a.offsetTop)")))
        == 1
    )
    assert (
        browser.evaluate(
            "(image => image.decode().then(() => image.naturalWidth))(document.querySelector('.problem img'))"
        )
        == 64
    )
    browser.click(".problem summary")
    kept, deleted = browser.texts(".problem article")
    assert "visa wallet train0" in kept and "no longer in the memory" in deleted
    browser.choose("#change", "2")
    assert browser.texts("#kinds button")[:2] == ["14 fixed", "3 broken"]
    assert (browser.requests(), browser.errors()) == ([ordinary.as_uri()], [])


def on_screen(browser):
    controls = browser.evaluate("[...document.querySelectorAll('select, input')].map(one => one.value)")
    return controls, *map(
        browser.texts, ("[aria-pressed=true]", ".problem .question", ".asked", "[role=status]")
    )


@pytest.mark.slow
def test_back_and_forward_bring_back_each_filter_with_its_list(browser, ordinary):
    browser.open(ordinary)
    seen = [on_screen(browser)]
    for step in (
        lambda: browser.choose("#change", "2"),
        lambda: browser.click("#kinds button:nth-child(3)"),
        lambda: browser.click("#problem-list .pager button:last-child"),
        lambda: browser.type("#search", "mortgage"),
        lambda: browser.click(FIRST_CLUSTER),
        lambda: browser.click(".opening [data-view*=broken]"),
    ):
        step()
        seen.append(on_screen(browser))
        assert seen[-1] != seen[-2]
    browser.click("nav a[href='#cost']")
    seen.append(seen[-1])
    for step, expected in ((-1, seen[-2::-1]), (1, seen[1:])):
        for one in expected:
            browser.go(step)
            assert on_screen(browser) == one


@pytest.mark.slow
def test_the_list_matches_the_filter_on_coming_back_from_another_page(browser, ordinary, hostile):
    browser.open(ordinary)
    browser.evaluate("document.getElementById('change').focus()")
    browser.press("ArrowDown")
    browser.type("#search", "mortgage")
    left = on_screen(browser)
    assert left[1] == ["21 fixed"]
    browser.open(hostile["sweep"])
    browser.go(-1)
    assert on_screen(browser) == left


@pytest.mark.slow
def test_the_keyboard_reaches_every_control_and_focus_shows(browser, ordinary):
    browser.open(ordinary)
    count = browser.evaluate(
        "var all = [...document.querySelectorAll('a, button:enabled, input, select, summary')]"
        ".filter(one => one.checkVisibility()); all.length"
    )
    focused = "(one => [all.indexOf(one), getComputedStyle(one).outlineWidth])(document.activeElement)"
    for place in range(count):
        browser.press("Tab")
        assert browser.evaluate(focused) == [place, "3px"]

    # On the last page the button is disabled, and must not take the focus with it.
    browser.click("#kinds button:nth-child(3)")
    browser.evaluate("document.querySelector('#problem-list .pager button:last-child').focus()")
    browser.press("Enter")
    browser.press("Tab")
    assert browser.texts("#problem-list [role=status]") == ["5–8 of 8"]
    assert browser.texts(".problem:first-child summary:focus") == ["Shown to memory and dpo+memory (2)"]


@pytest.mark.slow
def test_it_follows_the_colour_scheme(browser, ordinary):
    def brightness(scheme):
        browser.open(ordinary, scheme=scheme)
        colours = browser.evaluate(
            "(one => [one.color, one.backgroundColor])(getComputedStyle(document.body))"
        )
        return [sum(map(int, colour[4:-1].split(","))) / 765 for colour in colours]

    (ink, paper), (dark_ink, dark_paper) = brightness("light"), brightness("dark")
    assert max(ink, dark_paper) < 0.2 < 0.8 < min(paper, dark_ink)
