import ast
import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft.cli import main
from rft.core.config.data import DataSettings
from rft.data.sources import read_source
from rft.tasks import regex
from rft.tasks.inspection import inspect_response
from rft.tasks.kinds import needs_of
from rft.tasks.regex.patterns import joined, terms
from rft.tasks.regex.strings import read_strings
from scripts.experiments import structured_regex
from tests.scripted import MemorisingTrainer, ScriptedPolicy

CODE = "Two or three capital letters, a dash, and then one or more digits."
RIGHT = "[A-Z]{2,3}-[0-9]+"


def strings(match, no_match):
    return json.dumps({"match": match.split(), "no_match": no_match.split()})


CODES = strings("AB-1 XYZ-204", "A-1 AB1 ab-1")


@pytest.mark.parametrize(
    "answer",
    [
        '{"match": ["a b", "1.50"], "no_match": ["x,y"]}',
        '{"shouldNotMatch": ["x,y"], "should match": ["a b", 1.50]}',
        "{'positive': ['a b', '1.50'], 'negatives': ['x,y']}",
        '{"valid": "a b\\n1.50", "invalid": "\\"x,y\\""}',
        '{"a b": true, "x,y": false, "1.50": true}',
        """{"match": "['a b' '1.50']", "no_match": "['x,y']"}""",
        '[["a b", "1.50"], ["x,y"]]',
        "+ a b\n-x,y\n\n+1.50",
        "Matches: a b, 1.50\nMustn't match: 'x,y'",
        'accept: ["a b", "1.50"]\nreject: ["x,y"]',
        "match:\n  - a b\n  - '1.50'\nno_match:\n  - x,y",
    ],
)
def test_the_answer_is_read_as_people_write_it(answer):
    assert read_strings(answer) == (("a b", "1.50"), ("x,y",))


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (RIGHT, "does not say whether"),
        ('["a", "b"]', "does not say which"),
        ('{"match": ["a"]}', "no string that must not match"),
        ('{"match": [], "no_match": ["a"]}', "no string that must match"),
        ('{"match": ["a"], "no_match": ["a"]}', "'a' both"),
        ('{"match": ["a"], "others": ["b"]}', "'others' is neither"),
        ('{"match": [["a"]], "no_match": ["b"]}', "no string in quotes"),
        ('{"match": ["a"],\n"no_match": ["b"]', "not valid JSON"),
        ("match: 1,000\nno match: x", "put each in quotes"),
    ],
)
def test_an_answer_in_doubt_is_refused(make_task, answer, said):
    with pytest.raises(rft.InputError, match=rf"train\.csv:2.*{said}.*should look like"):
        make_task("regex", answer)


def test_two_columns_are_the_answer_and_a_bad_row_costs_only_itself(tmp_path):
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        rows = [[CODE, "AB-1\nXYZ-204", "A-1, AB1"], ["Three digits", "007", '["", " 12"]'], ["x", "x", ""]]
        csv.writer(file).writerows([["Description", "Should match", "Should not match"], *rows])
    source = read_source(str(path), "train", DataSettings(), needs_of("regex"))
    assert [read_strings(one.answer) for one in source.examples] == [
        (("AB-1", "XYZ-204"), ("A-1", "AB1")),
        (("007",), ("", " 12")),
    ]
    assert "rows.csv:5" in source.problems[0] and "must not match" in source.problems[0]


def test_rft_grade_reads_those_columns_too(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("response,match,no_match\na+,aa,b\na,aa,b\n")
    assert main(["grade", str(tmp_path / "rows.csv"), "--task", "regex"]) == 0
    assert [json.loads(row)["verdict"] for row in capsys.readouterr().out.splitlines()] == [
        "correct",
        "wrong",
    ]


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        (RIGHT, "correct"),
        (r"^[A-Z][A-Z][A-Z]?\-\d+$", "correct"),
        (f"```regex\n{RIGHT}\n```\nIt matches `AB-1`.", "correct"),
        (f"Use `{RIGHT}`, where `[0-9]+` is the number.", "correct"),
        (f"<think>`.*`</think>Regex: r'{RIGHT}'", "correct"),
        (f"<answer>/^{RIGHT}$/</answer>", "correct"),
        ("[A-Z]{2,3}-[0-9]", "wrong"),  # found in each string, but not the whole of it
        (".*", "wrong"),
        (f"(?=A|X){RIGHT}", "wrong"),
        ("[A-Z", "wrong"),
        ("((a{999}){999}){999}", "wrong"),
        (RIGHT + "x?" * 500, "wrong"),
        (f"`{RIGHT}` or `[a-z]+`", "unreadable"),
        (f"{RIGHT}\n[a-z]+", "unreadable"),
        (f"<think>{RIGHT}</think>", "unreadable"),
    ],
)
def test_verdicts(response, verdict, capfd):
    grade = regex.grade(response, CODES, CODE)
    assert (grade.verdict, grade.doubt, grade.score == 1) == (verdict, "", verdict == "correct")
    assert capfd.readouterr().err == ""


def test_a_pattern_that_would_backtrack_for_ever_is_graded():
    assert regex.grade("(a*)*b", strings("ab", "a" * 5000), "a and b").correct


def test_a_near_miss_scores_more_than_matching_everything():
    assert regex.grade("[A-Z]+-[0-9]+", CODES, CODE).score > regex.grade(".*", CODES, CODE).score == 0


@pytest.mark.parametrize(
    ("question", "answer", "pattern", "said"),
    [
        (CODE, CODES, "AB-1|XYZ-204", "list its strings"),
        (CODE, CODES, "[ABXYZ]{2,3}-[0-9]+", "list its strings"),
        (CODE, CODES, "[A-Z]{2,3}-.*", "nearly anything"),
        (CODE, CODES, "[A-Z]{2,}-[0-9]+", "passes too"),
        (CODE, CODES, r"[A-Z]{2,3}-\w+", "passes too"),
        (
            "Starts with 3 'h', and ends with a digit",
            strings("hhh1", "hh1"),
            "[a-z]{3}[0-9]",
            "h{3}[0-9] passes",
        ),
        ("Starts with a digit, then letters", strings("1ab", "ab"), r"\d.*", "passes too"),
        ("2 'y', then 1 or more letters", strings("yyabc yydef", "yab"), "y{2}[A-Za-z]*", "differs on 'yy'"),
        ("Eine Postleitzahl", strings("10115 80331", "123"), ".{5}", "nearly anything"),
        ("Eine Postleitzahl", strings("10115 80331", "123"), r"\d{5}", ""),
        ("Anything that contains a digit", strings("a1b 2", "ab"), r".*\d.*", ""),
        ("A web address", strings("http://a.b https://c.d", "a.b"), r"https?://\w+\.\w+", ""),
        ("A hex colour", strings("#00ff7a #123456", "#12"), "#[0-9a-f]{6}", ""),
        ("cat or dog", strings("cat dog", "cow"), "cat|dog", ""),
    ],
)
def test_luck_is_doubted_and_knowledge_is_not(question, answer, pattern, said):
    grade = regex.grade(pattern, answer, question)
    assert grade.correct and said in grade.doubt and bool(said) == bool(grade.doubt)


@pytest.mark.parametrize(
    ("question", "response", "wanted"),
    [
        (CODE, "[a-z]+", RIGHT),
        (CODE, "<think>Hm.</think>`[A-Z]{2`", f"<think>Hm.</think>`{RIGHT}`"),
        ("2 capital Gs, then optionally 'ab' or 'c.d'", "G", r"G{2}(ab|c\.d)?"),
        ("Between 1 and 3 characters that are not digits, then the number 7", "7", "[^0-9]{1,3}7"),
        ("A list of 3 dot separated strings of letters and digits", "a", r"\.".join(["[A-Za-z0-9]+"] * 3)),
        ("Any number of strings separated by ';'. Each has 2 digits.", "a", "[0-9]{2}(;[0-9]{2})*"),
        # The word list knows no euro sign, and the model no count.
        ("A euro sign, 'x', and then 2 to 4 digits", "€-?x[0-9]+", "€-?x[0-9]{2,4}"),
    ],
)
def test_repair(question, response, wanted):
    assert wanted in regex.repair(question, response)


def test_reuse_keeps_what_the_case_knows_of_the_order():
    asked = "It starts and ends with {}, and has {} in between."
    solved = {"question": asked.format("2 digits", "an 'x'"), "response": r"^\d{2}x\d{2}$"}
    case = rft.Case(lesson_id="1", answer="", lesson="", **solved)
    assert regex.reuse(asked.format("3 or more capitals", "a dot"), case) == [r"^[A-Z]{3,}\.[A-Z]{3,}$"]
    assert regex.reuse("Just 2 digits", case) == []


BITS = [
    *"()[]{}|\\^$.*+?-,\"'`\n \ud800é²٣a1",
    "(?:",
    "(?i)",
    "{2,",
    "[^",
    r"\p{L}",
    " or ",
    "more than ",
    "ſix ",
]
BITS += ["2 ", "0 ", "digits ", "optional ", "comma ", "separated ", "strings ", "not ", "'x' ", "matches "]
TEXTS = st.lists(st.sampled_from(BITS), max_size=14).map("".join)


@given(TEXTS, TEXTS)
def test_no_text_raises(question, response):
    assert joined(terms(response)) == response
    assert regex.grade(response, strings("1 a", "x"), question).feedback
    assert regex.grade("[a1]", strings("1 a", "x"), question).correct
    assert len(regex.repair(question, response)) <= 80
    regex.reuse(question, rft.Case(lesson_id="", question=question, answer="", response=response, lesson=""))


@pytest.mark.parametrize(
    ("question", "response", "verdict"),
    [
        (CODE, "[a-z]", "passed"),
        (CODE, "[a-z", "failed"),
        (CODE, "", "failed"),
        ("A code. It should match 'AB-1' and 'XY-22', but not 'A-1'.", RIGHT, "passed"),
        ("A code. It should match 'AB-1' and 'XY-22', but not 'A-1'.", "[A-Z]{2}-[0-9]", "doubtful"),
        ("A code. It should match 'AB-1' and 'XY-22', but not 'A-1'.", "[A-Z]+-[0-9]+", "doubtful"),
        ('A code. Examples: "AB-1", "12"', RIGHT, "doubtful"),
        ("Capitals, a sign such as '-', and digits. The start must match 'AB'.", RIGHT, "passed"),
        ("Match 'AB' followed by a dash and digits.", RIGHT, "passed"),
    ],
)
def test_the_check_without_strings(make_task, question, response, verdict):
    task, [example] = make_task("regex", {"question": question, "answer": CODES})
    assert inspect_response(task, example, response).verdict == verdict


def test_the_functions_use_only_public_names():
    for path in set(Path(regex.__file__).parent.glob("*.py")) - {Path(regex.__file__).with_name("task.py")}:
        used = {
            ast.unparse(one)
            for one in ast.walk(ast.parse(path.read_text()))
            if isinstance(one, ast.Attribute)
        }
        assert {name[4:] for name in used if name.startswith("rft.")} <= set(rft.__all__)
        assert not re.search(r"(from|import) rft(?!\.tasks\.regex\.(?!task)|\n)", path.read_text())


def test_as_a_users_hooks_they_teach_the_same(scripted_run, tmp_path):
    shapes = {"{} digits, then a dash": "{}-", "It starts and ends with {} digits around a dash": "{0}-{0}"}
    rows = [
        {"question": asked.format(n), "answer": strings(shape.format("1" * n), shape.format("1" * (n + 1)))}
        for asked, shape in shapes.items()
        for n in range(2, 8)
    ]
    for name, own in {"train": rows[:4] + rows[6:10], "validation": rows[4::6], "eval": rows[5::6]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, own)))
    settings = {f"data.{name}": tmp_path / f"{name}.jsonl" for name in ("train", "validation", "eval")}
    settings |= {"rounds": 1, "memory.min_similarity": -1, "task.instruction": "", "practice.count": 0}
    settings |= {"sampling.waves": 0, "sampling.n": 8}
    hooks = {f"task.{key}": f"rft.tasks.regex:{key}" for key in ("repair", "reuse")}
    taught = []
    for own in ({"task": "regex"}, {"task": "custom", "task.function": "rft.tasks.regex:grade", **hooks}):
        policy = ScriptedPolicy(
            lambda request, rng: (
                "x" if "2" not in request.messages[-1]["content"] else rng.choice(["x", r"\d{2}-\d{2}"])
            )
        )
        trainer = MemorisingTrainer()
        summary = scripted_run(policy, trainer, run_dir=tmp_path / own["task"], **settings, **own)
        assert {step.shortcut for step in summary.rounds[0].exploration.waves if step.solved} == {
            "mend",
            "reuse",
        }
        taught.append({pair.prompt[-1]["content"]: pair.chosen[0]["content"] for pair in trainer.jobs[-1]})
    assert taught[0] == taught[1] and len(taught[0]) == 8
    assert taught[0][rows[9]["question"]] == "[0-9]{5}-[0-9]{5}"


def test_structured_regex_reads_as_published_and_its_references_fit_their_strings(shared_data, tmp_path):
    folder = shared_data / "structured_regex"
    source = read_source(str(folder / "dev.tsv"), "train", DataSettings(), needs_of("regex"))
    assert len(source.examples) > 300 and "-rJeTyltiuWt" in read_strings(source.examples[0].answer).match
    structured_regex.write_rows(folder, tmp_path)
    for row in map(json.loads, (tmp_path / "validation.jsonl").read_text().splitlines()):
        matches = re.compile(structured_regex.as_pattern(structured_regex.parse(row["notation"]))).fullmatch
        assert all(map(matches, row["answer"]["match"])) and not any(map(matches, row["answer"]["no_match"]))


@pytest.mark.parametrize("pattern", ["[0-9]{2,3},a?", "[0-9]{2,},a?", "[0-9]{2,3},a", "[0-9]{2,3},[a-z]?"])
def test_fresh_strings_tell_a_pattern_from_its_neighbours(pattern):
    notation = "concat(repeatrange(<num>,2,3),concat(<,>,optional(<a>)))"
    assert structured_regex.agrees(pattern, notation) == (pattern == "[0-9]{2,3},a?")
