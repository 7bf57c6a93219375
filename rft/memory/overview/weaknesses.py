"""Where a model goes wrong, as its memory shows it: by error type, and by cluster of similar questions."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rft.core.meanings import meaning_of
from rft.memory.practice import is_practice
from rft.memory.records import Entry

_MAX_CLUSTERS = 10


def summarize(entries: Sequence[Entry]) -> dict[str, Any]:
    """What `rft memory stats` prints. Deleted lessons and practice count only under `status`."""
    visible = [one for one in entries if one.lesson.status != "deleted" and not is_practice(one.lesson)]
    by_type = _grouped(visible, map(_error_type, visible))
    by_round = _grouped(visible, (entry.lesson.round for entry in visible))
    error_types = [{"error_type": name} | _totals(group) for name, group in by_type.items()]
    clusters = [describe(group) | _totals(group) for group in clusters_of(visible)]
    return _totals(visible) | {
        "status": dict(Counter(entry.lesson.status for entry in entries)),
        "error_types": sorted(error_types, key=lambda row: -row["mistakes"]),
        "rounds": [{"round": number} | _totals(by_round[number]) for number in sorted(by_round)],
        "clusters": sorted(clusters, key=lambda row: -row["mistakes"]),
    }


def _error_type(entry: Entry) -> str:
    """A case from the data's answer has none, until a mistake on its problem is merged into it."""
    merged = (one.details.get("error_type", "") for one in entry.history if one.kind == "merged")
    return entry.lesson.error_type or next(filter(None, merged), "")


def _totals(entries: Sequence[Entry]) -> dict[str, Any]:
    """`mistakes` counts merged repeats too: a problem failed in three rounds is one lesson, but three."""
    # A run's lesson on a phrase repeats the mistake of its case.
    own = (one for one in entries if not (one.lesson.run and meaning_of(one.lesson.lesson)))
    offered = (one.details for entry in own for one in entry.history if one.kind in ("added", "merged"))
    # A case that is only the data's answer came from no mistake.
    mistakes = sum(bool(details.get("wrong_answer") or details.get("lesson")) for details in offered)
    record = {
        name: sum(getattr(entry.lesson, name) for entry in entries) for name in ("uses", "helpful", "harmful")
    }
    return {"lessons": len(entries), "mistakes": mistakes} | record


def clusters_of(entries: Sequence[Entry]) -> list[Sequence[Entry]]:
    count = min(_MAX_CLUSTERS, round(math.sqrt(len(entries) / 2)))
    if count < 2:
        return [entries] if entries else []
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal questions make fewer clusters
        labels = KMeans(count, n_init=3, random_state=0).fit_predict(_vectors(entries))
    return list(_grouped(entries, labels).values())


def describe(cluster: Sequence[Entry]) -> dict[str, Any]:
    vectors = _vectors(cluster)
    central = cluster[int(np.argmax(vectors @ vectors.mean(axis=0)))].lesson
    error_type = Counter(map(_error_type, cluster)).most_common(1)[0][0]
    return {"central_id": central.id, "central_question": central.question, "error_type": error_type}


def _vectors(entries: Sequence[Entry]) -> np.ndarray:
    return np.array([entry.vector for entry in entries])


def _grouped(entries: Sequence[Entry], keys: Iterable[Any]) -> dict[Any, list[Entry]]:
    groups = defaultdict(list)
    for entry, key in zip(entries, keys, strict=True):
        groups[key].append(entry)
    return groups
