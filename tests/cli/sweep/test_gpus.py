import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rft.cli.sweep import gpus
from rft.runs.config.checks import to_config


@pytest.mark.parametrize(
    ("listed", "names"), [("3, 5,3", ["3", "5"]), ("GPU-a", ["GPU-a"]), ("", []), ("-1", [])]
)
def test_the_users_choice_of_gpus_stands(monkeypatch, listed, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert gpus.visible_gpus() == names


@pytest.mark.parametrize(
    ("keys", "count"),
    [({}, 1), ({"model.device": "cpu"}, 0), ({"dpo.processes": 2}, 2), ({"backend.devices": [1, 2]}, 3)],
)
def test_a_job_gets_as_many_gpus_as_it_uses(keys, count):
    assert gpus.gpus_needed(to_config({"data.train": "rows.csv"}, keys)) == count


def test_no_gpu_has_two_jobs_and_no_job_waits_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "_SECONDS_BETWEEN_TRIES", 0.001)
    in_use = {name: threading.Lock() for name in ("4", "6", "7")}

    def job(count):
        with gpus.taken(list(in_use), count, tmp_path) as own:
            assert all(in_use[name].acquire(blocking=False) for name in own)
            threading.Event().wait(0.01)
            for name in own:
                in_use[name].release()
            return len(own)

    counts = [1, 2, 2, 3, 1, 1] * 3
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(job, counts, timeout=120)) == counts
