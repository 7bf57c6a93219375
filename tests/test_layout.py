from collections import Counter
from pathlib import Path

import rft


def test_no_folder_has_more_than_15_modules():
    sizes = Counter(str(path.parent) for path in Path(rft.__file__).parent.rglob("*.py"))
    assert not {folder: size for folder, size in sizes.items() if size > 15}
