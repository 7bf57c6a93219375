"""The size of a large run's report, and the time to write, load and search it. Needs Chromium.

Run it from the repository's root: python -m scripts.benchmarks.report --lessons 10000
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from rft.report import write_report
from tests.report.browser import Browser
from tests.report.folders import write_run

_SEARCH = """(() => {
  const box = document.getElementById("search"), start = performance.now();
  box.value = %r;
  box.dispatchEvent(new Event("input"));
  document.body.offsetHeight;
  return performance.now() - start;
})()"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", type=int, default=10_000)
    parser.add_argument("--words", type=int, default=40, help="in each of a lesson's five texts")
    arguments = parser.parse_args()
    rng = random.Random(0)
    text = "".join(f" w{rng.randrange(5000)}" for _ in range(arguments.words))

    with tempfile.TemporaryDirectory() as folder:
        run = write_run(Path(folder, "run"), text=text, lessons=arguments.lessons, held_out=range(1000))
        start, cpu = time.perf_counter(), time.process_time()
        page = write_report(run.path)
        print(f"write: {time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU)")
        print(f"size: {page.stat().st_size / 1e6:.1f} MB")
        browser = Browser("chromium", Path(folder, "profile"))
        try:
            browser.open(page)
            loaded = browser.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
            print(f"load: {loaded / 1000:.2f} s")
            for title, words in (("first search", "number12"), ("next search", "mortgage number7")):
                print(f"{title}: {browser.evaluate(_SEARCH % words):.0f} ms")
        finally:
            browser.close()


if __name__ == "__main__":
    main()
