"""`rft serve` with a scripted model, as a process that can be killed."""

import sys

from rft.cli import main
from rft.memory.embedders import text as embedding
from rft.models.generation import backends
from tests.memory.embedders import WordEmbedder
from tests.scripted import ScriptedPolicy, copies_nearest_case

embedding.make_embedder = lambda settings: WordEmbedder()
backends.make_policy = lambda *args, **options: ScriptedPolicy(copies_nearest_case)
sys.exit(main(["serve", *sys.argv[1:], "--port", "0"]))
