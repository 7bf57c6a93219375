"""What would otherwise waste a run in silence."""

import re

import pytest

import rft
from rft.cli import main
from rft.core.generation import Completion
from rft.runs.store.folder import RunFolder
from tests.scripted import ScriptedPolicy, copies_nearest_case, true_label

QUICK = {"rounds": 1, "memory.k": 1, "memory.background": 0, "memory.form": "turns", "memory.written": False}


def runs_on(request, rng):
    return Completion("On and on", "length")


@pytest.mark.parametrize("command", ["train", "check"])
def test_a_task_that_does_not_fit_the_default_data_asks_for_yours(command, capsys):
    assert main([command, "task=math", "model.name=nowhere"]) == 2
    assert "task=math needs your problems: give data.train" in capsys.readouterr().err


@pytest.mark.from_base_model
def test_a_run_stops_while_most_samples_are_cut_off_and_takes_the_cure(scripted_run):
    policy = ScriptedPolicy(runs_on)
    with pytest.raises(rft.InputError, match=r"cut off at 5 tokens.*sampling\.max_tokens=20"):
        scripted_run(policy, sampling__max_tokens=5, **QUICK)
    assert all(request.temperature for request in policy.requests)
    assert scripted_run(sampling__max_tokens=20, **QUICK).best_round == 1


@pytest.mark.from_base_model
def test_cut_off_responses_are_counted_apart(scripted_run, capsys):
    scripted_run(ScriptedPolicy(runs_on), **QUICK)
    said = "".join(capsys.readouterr())
    assert re.search(r"unreadable +cut off.*\nbase +0/\d+ .* 0% +100%", said)
    assert "samples were cut off at the token limit" in said


def test_gold_pairs_are_advised_only_where_they_would_help(scripted_run, tmp_path, capsys):
    never = ScriptedPolicy(lambda request, rng: "No idea")
    scripted_run(never, pairs__gold=False, method="plain_dpo", rounds=1)
    assert "pairs.gold=true" in capsys.readouterr().err
    (tmp_path / "grader.py").write_text("def grade(response):\n    return response == 'never'\n")
    scripted_run(
        never, task="custom", task__function=f"{tmp_path}/grader.py:grade", run_dir=tmp_path / "b", **QUICK
    )
    said = capsys.readouterr().err
    assert "does not train" in said and "pairs.gold" not in said


@pytest.mark.from_base_model
def test_a_reflector_that_writes_nothing_is_named(scripted_run, capsys):
    scripted_run(ScriptedPolicy(copies_nearest_case, lambda request, rng: ""), **QUICK)
    said = capsys.readouterr().err
    assert re.search(r"reflector wrote nothing in (\d+) of its \1 replies.* the policy itself", said)


@pytest.mark.from_base_model
def test_a_cluster_is_counted_out_of_its_own_problems(scripted_run):
    run = RunFolder(scripted_run(**QUICK).run_dir)
    clusters = run.report.read_text().partition('class="clusters"')[2].partition("</table>")[0]
    counts = re.findall(r"(\d+)/(\d+)", re.sub("<.*?>", "", clusters))
    assert len(counts) > 1 and all(failed == total for failed, total in counts)


@pytest.mark.from_base_model
def test_the_report_shows_what_a_loose_grader_lets_through(scripted_run, tmp_path):
    def lists_all_for_loans(request, rng):
        label = true_label(request.messages[-1]["content"])
        return "card, loan or <pin>" if label == "loan" else label

    (tmp_path / "grader.py").write_text("def grade(response, answer):\n    return answer in response\n")
    summary = scripted_run(
        ScriptedPolicy(lists_all_for_loans),
        task="custom",
        task__function=f"{tmp_path}/grader.py:grade",
        **QUICK,
    )
    shown = (
        RunFolder(summary.run_dir)
        .report.read_text()
        .partition('class="accepted"')[2]
        .partition("</table>")[0]
    )
    assert shown.count("card, loan or &lt;pin&gt;") == shown.count("<tr>") - 1 == 10


@pytest.mark.from_base_model
def test_rows_left_out_for_balance_are_announced(scripted_run, tmp_path, capsys):
    def reflect(request, rng):
        kind = "logic" if "plastic" in request.messages[-1]["content"] else "knowledge"
        return (
            f"Reflection: It guessed without reading.\nError type: {kind}\nLesson: Read all the words first."
        )

    run = scripted_run(ScriptedPolicy(copies_nearest_case, reflect), task="exact", **QUICK).run_dir
    assert main(["export", run, "--as", "pairs", "--to", str(tmp_path / "pairs")]) == 0
    assert re.search(r"NOTE: \d+ sound rows were left out.*--no-balance", capsys.readouterr().out)
