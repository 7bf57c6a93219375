import io
import subprocess
import sys

import pytest

from rft.core.generation import Completion
from tests.scripted import TOPICS

TRACE = "<thinking>\ncard\n</thinking>\n<reflection>\nNo.\n</reflection>\n<output>\nloan\n</output>"


def test_piped_lines_stand_alone_unless_the_history_is_asked_for(finished, policy, chat):
    run, typed = finished(), f"{TOPICS['pin']} one\n\n{TOPICS['loan']} \\\ntwo\n"
    status, out, err = chat(run, typed)
    assert (status, out) == (0, "pin\nloan\n")
    assert err.count("  lesson ") == 4 and "-> pin" in err
    assert policy.requests[-1].messages[-1]["content"] == f"{TOPICS['loan']} \ntwo"
    assert f"{TOPICS['pin']} one" not in str(policy.requests[-1].messages)

    _, _, err = chat(run, "one\n//two\n/new\nthree\n/quit\nfour\n", "--arm", "base", "--history")
    seen = [[turn["content"] for turn in request.messages[1:]] for request in policy.requests[2:]]
    assert seen == [["one"], ["one", "I cannot tell.", "/two"], ["three"]]
    assert "lesson" not in err and err.count("  confidence ") == 3


def test_the_reflection_is_hidden_until_asked_for_and_escapes_stay_text(finished, policy, chat):
    run, replies = (
        finished(),
        iter([TRACE, Completion("<think>hm", "length"), TRACE, "\x1b]0;x\x07\x9b2J <b"]),
    )
    policy.script = lambda request, rng: next(replies)
    status, out, err = chat(run, "a\nb\n/reflection\nc\n/reflection\nd\n")
    assert (status, out) == (0, f"loan\n\n{TRACE}\n\\x1b]0;x\\x07\\x9b2J <b\n")
    assert "cut off" in err and "all thinking" in err


def test_a_correction_is_saved_and_a_mistake_stops_a_pipe(finished, chat):
    run = finished()
    status, out, err = chat(run, "odd words\n/fix loan\n/new\nodd words\n/fx pin\nmore\n")
    assert (status, out) == (2, "I cannot tell.\nloan\n")
    assert "no longer describes" in err and "Line 5: There is no command /fx. Did you mean /fix?" in err


def test_at_a_terminal_a_mistake_or_ctrl_c_costs_one_message(finished, policy, chat):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    def interrupted(request, rng):
        if request.messages[-1]["content"] == "slow":
            raise KeyboardInterrupt
        return str(len(request.messages))

    run, policy.script = finished(), interrupted
    status, out, err = chat(run, Keyboard("/fix pin\n/image no.png\nslow\nquick\nmore\n"), "--arm", "base")
    assert (status, out) == (0, "2\n4\n")
    assert all(words in err for words in ("Ask something first", "no.png does not exist", "Stopped"))


def test_an_overflow_is_never_silent(finished, policy, chat, tiny_model):
    run = finished(**{"model.name": tiny_model(max_position_embeddings=400)})
    policy.script = lambda request, rng: Completion("", "overflow") if "y" * 500 in str(request) else "pin"
    _, out, err = chat(run, f"{'x' * 100}\n" * 4 + "y" * 500, "--arm", "base", "--history")
    assert out == "pin\n" * 4 + "\n"
    assert "oldest 2 turns" in err and "too long for the model" in err


@pytest.mark.slow
def test_help_loads_neither_torch_nor_lancedb():
    script = """
import contextlib, sys
from rft.cli import main
for command in ("chat", "eval", "export"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {"torch", "lancedb"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("usage: rft")) == (0, 3), result.stderr
