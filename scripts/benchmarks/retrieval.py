"""How often a search finds a question of the same shape, on GeoQuery's training rows.

Each question whose query has the template of another's is searched for among the rest. No model answers.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import lancedb
from lancedb.index import FTS

from rft.core.shape import same_shape
from rft.memory.embedders.text import SentenceEmbedder
from rft.runs.planning.settling import CASES_IN_WAVES
from rft.runs.results.evaluation import wilson

SHORTLIST = 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds geoquery/")
    lines = (parser.parse_args().data / "geoquery/train.jsonl").read_text().splitlines()
    rows = [{key: row[key] for key in ("question", "template")} for row in map(json.loads, lines)]
    vectors = SentenceEmbedder().embed([row["question"] for row in rows])
    rows = [row | {"id": at, "vector": vectors[at]} for at, row in enumerate(rows)]
    sizes, hits = Counter(row["template"] for row in rows), Counter[str]()
    asked = [row for row in rows if sizes[row["template"]] > 1]
    with tempfile.TemporaryDirectory() as folder:
        table = lancedb.connect(folder).create_table("questions", rows)
        # "How many" and "which" are the shape, so stop words stay.
        table.create_index("question", config=FTS(remove_stop_words=False))
        for row in asked:
            text, vector = row["question"], row["vector"]
            searches = {
                "embedding": table.search(vector),
                "LanceDB's full text": table.search(text, query_type="fts"),
                "LanceDB's hybrid": table.search(query_type="hybrid").vector(vector).text(text),
            }
            found = {
                name: search.where(f"id != {row['id']}", prefilter=True).limit(SHORTLIST).to_list()
                for name, search in searches.items()
            }
            found["embedding and word order"] = sorted(
                found["embedding"],
                key=lambda one: -vector @ one["vector"] - same_shape(text, one["question"]),
            )
            for name, best in found.items():
                hits[name] += row["template"] in [one["template"] for one in best[:CASES_IN_WAVES]]
    for name, count in hits.items():
        low, high = wilson(count, len(asked))
        print(f"{name}: {count}/{len(asked)} ({low:.3f}-{high:.3f})")


if __name__ == "__main__":
    main()
