import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cases import OPERATORS


@pytest.mark.skipif("WEFT_MOCKS" not in os.environ, reason="WEFT_MOCKS does not name the built tests/mocks")
def test_operators_neither_wait_nor_change_the_context(tmp_path: Path) -> None:
    mocks = Path(os.environ["WEFT_MOCKS"])
    # That mock takes its minor version from the name of its folder.
    (tmp_path / "99").mkdir()
    variables = {
        "CUDA_VISIBLE_DEVICES": "0",
        "WEFT_CACHE_DIR": str(tmp_path / "cache"),
        "WEFT_CUDA_LIBRARY": str(mocks / "libmock_cuda.so"),
        "WEFT_NVRTC_LIBRARY": str(shutil.copy(mocks / "libmock_nvrtc.so", tmp_path / "99")),
    }
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("on_mock_gpu.py")],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {
        f"weft::{name}{end}" for name in OPERATORS for end in ("", "_backward")
    }
