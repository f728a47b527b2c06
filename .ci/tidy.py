#!/usr/bin/env python3
"""Runs clang-tidy on each unit of a build folder. Its arguments are that folder, the jobs and the command.

Most of a unit's time would go into parsing system headers, so the common ones are precompiled. A unit gets
only headers that it includes anyway, and so a missing `#include` still fails.
"""

import functools
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FEW = {"string", "vector"}
COMMON = FEW | {"array", "functional", "memory", "optional", "span"}
MANY = COMMON | {"algorithm", "absl/strings/str_cat.h"}
# A unit takes the first that it can.
PRECOMPILED = [COMMON | {"gmock/gmock.h"}, MANY | {"filesystem", "map"}, MANY, COMMON, FEW]
# These have to agree between a precompiled header and its users.
FLAGS = ["-std=c++20", "-O2", "-fPIC"]


@functools.cache
def system_headers(file: Path) -> frozenset[str]:
    """Those that the file includes, itself or through Weft's headers."""
    text = file.read_text(encoding="utf-8")
    own = re.findall(r'^#include "weft/(.+?)"', text, re.MULTILINE)
    direct = frozenset(re.findall(r"^#include <(.+?)>", text, re.MULTILINE))
    return direct.union(*(system_headers(ROOT / name) for name in own))


def precompile(headers: set[str], stem: Path) -> Path:
    source, output = stem.with_suffix(".h"), stem.with_suffix(".pch")
    source.write_text("".join(f"#include <{header}>\n" for header in sorted(headers)), encoding="utf-8")
    command = ["clang++-19", *FLAGS, "-DNDEBUG", "-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.run([*command, source, "-o", output], check=True)
    return output


def main() -> None:
    build, jobs, tidy = Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3:]
    outputs = [precompile(headers, build / f"system{i}") for i, headers in enumerate(PRECOMPILED)]

    def passes(unit: Path) -> bool:
        usable = [pch for pch, own in zip(outputs, PRECOMPILED, strict=True) if own <= system_headers(unit)]
        flags = [*FLAGS, "-include-pch", usable[0]] if usable else []
        extra = [f"--extra-arg={flag}" for flag in flags]
        return subprocess.run([*tidy, *extra, "-p", build, unit], check=False).returncode == 0

    units = [Path(unit["file"]) for unit in json.loads((build / "compile_commands.json").read_bytes())]
    with ThreadPoolExecutor(jobs) as pool:
        failed = [str(unit) for unit, ok in zip(units, pool.map(passes, units), strict=True) if not ok]
    if failed:
        sys.exit(f"clang-tidy failed on {', '.join(failed)}")


if __name__ == "__main__":
    main()
