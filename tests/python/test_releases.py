import json
from pathlib import Path

import pytest
from interface import entries

RELEASES = sorted((Path(__file__).parents[1] / "package/released").glob("*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_calls_that_a_release_took_still_work(release: Path) -> None:
    present = dict(entries())
    for name, promised in json.loads(release.read_bytes()).items():
        assert present[name][: len(promised)] == promised, name
        assert all("=" in added for added in present[name][len(promised) :]), name
