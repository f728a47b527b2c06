from collections.abc import Iterator

import pytest
import torch

from weft_torch import _slow_path


@pytest.fixture(autouse=True, scope="session")
def empty_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEFT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_state() -> None:
    torch.manual_seed(0)
    torch.compiler.reset()
    _slow_path._given.clear()


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    """A test that uses it runs on both devices, with each as PyTorch's default."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    with torch.device(request.param):
        yield request.param
