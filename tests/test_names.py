import re
from collections import Counter
from pathlib import Path

import rolloutbench


def test_a_class_name_has_one_meaning_in_the_package():
    files = Path(rolloutbench.__file__).parent.rglob("*.py")
    names = Counter(n for f in files for n in re.findall(r"^class (\w+)", f.read_text(), re.M))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
