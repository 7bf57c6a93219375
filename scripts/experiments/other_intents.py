"""Messages of the intents that a file of training rows lacks, one a line: 300, drawn with a fixed seed.

python scripts/experiments/other_intents.py ten_train.csv test.csv > others.txt
"""

import csv
import random
import sys
from pathlib import Path

if __name__ == "__main__":
    taught, every = (list(csv.DictReader(Path(name).read_text().splitlines(True))) for name in sys.argv[1:3])
    intents = {row["category"] for row in taught}
    others = [" ".join(row["text"].split()) for row in every if row["category"] not in intents]
    print(*random.Random(0).sample(others, 300), sep="\n")
