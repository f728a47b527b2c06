#!/usr/bin/env python3
"""Fails unless each C++ sample in the README and docs/ is an excerpt of code that the build compiles.

Blank lines cut a sample into pieces, which must all be in one file of docs/samples/ or examples/. White space
does not count.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def squeezed(code: str) -> str:
    return "".join(code.split())


def strays(page: Path, sources: list[str]) -> Iterator[str]:
    text = page.read_text(encoding="utf-8")
    for sample in re.finditer(r"^ *```(?:cpp|c\+\+)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
        pieces = [squeezed(piece) for piece in sample[1].split("\n\n")]
        if not any(all(piece in source for piece in pieces) for source in sources):
            line = text.count("\n", 0, sample.start()) + 1
            yield f"{page.relative_to(ROOT)}:{line}: this sample is in no file of docs/samples/ or examples/"


def main() -> None:
    files = [*ROOT.glob("docs/samples/*.cc"), *ROOT.glob("examples/*.cc")]
    sources = [squeezed(file.read_text(encoding="utf-8")) for file in files]
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if problems := [problem for page in pages for problem in strays(page, sources)]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
