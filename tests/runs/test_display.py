import io
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from rft.core.progress import Progress
from rft.runs.results.display import summary_lines
from tests.loop.test_from_run import QUICK


@pytest.mark.from_base_model
def test_advice_that_held_out_data_contradicts_is_not_left_standing(scripted_run, capsys):
    summary = scripted_run(**QUICK)
    printed = capsys.readouterr().out
    assert summary.recommended == "dpo+memory" and "clearly better" not in printed
    assert "Part of the gain may be the answer's format" in printed
    # The run does not show written lessons, so none is presented as having helped.
    assert "  lesson   " in printed and "helped: " not in printed
    misled = summary_lines(replace(summary, recommended="dpo"), Path(summary.run_dir), ())
    assert any("memory is clearly better. To use it, give --arm memory" in line for line in misled)


@pytest.mark.from_base_model
def test_a_written_lesson_is_shown_where_the_model_saw_it(scripted_run, capsys):
    scripted_run(**QUICK | {"memory__written": True})
    printed = capsys.readouterr().out
    assert '  lesson   "code digits secret" means pin' in printed and "  record   helped: " in printed


def test_a_log_shows_life_before_any_item_has_finished(monkeypatch, capsys):
    monkeypatch.setattr("rft.core.progress._SECONDS_BETWEEN_LINES", 0.01)
    printed, deadline = "", time.monotonic() + 60
    with Progress().stage("retry", 120):
        while "so far" not in printed and time.monotonic() < deadline:
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert "retry: 0/120 0:00:" in printed


def test_a_bar_shows_the_count_and_the_time_left():
    progress = Progress()
    progress.console = Console(
        file=io.StringIO(), force_terminal=True, color_system=None, width=100, _environ={}
    )
    with progress.stage("train", 100, 50) as tick:
        for _ in range(10):
            tick()
    assert re.search(r"60/100 \S+ so far \d:\d\d:\d\d left", progress.console.file.getvalue())
