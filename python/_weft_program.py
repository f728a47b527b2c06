"""Starts the wheel's `weft` program. It lies outside the package, whose import would load PyTorch."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "weft_torch" / "weft", ["weft", *sys.argv[1:]])
