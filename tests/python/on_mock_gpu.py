"""Runs every operator on the mock CUDA driver, whose kernels do nothing, while it captures a graph.

So an operator fails if it waits for the device, copies to or from the host, or takes memory from the driver.
The tensors are the CPU's, and claim to be on the GPU. test_mock_gpu.py starts this, with the mock in place.
"""

import ctypes
import os
from typing import Any

import cases
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from weft_torch import _native

STREAM, OTHER_CONTEXT = 7, 2
NATIVE = _native.built_in()
driver = ctypes.CDLL(os.environ["WEFT_CUDA_LIBRARY"])


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def get_device(self) -> int:
        return 0


def call_on_gpu(name: str, arguments: Any) -> Any:
    driver.cuCtxSetCurrent(ctypes.c_void_p(OTHER_CONTEXT))
    try:
        return NATIVE[name](*tree_map_only(torch.Tensor, lambda tensor: tensor.as_subclass(OnGpu), arguments))
    finally:
        context = ctypes.c_void_p()
        driver.cuCtxGetCurrent(ctypes.byref(context))
        assert context.value == OTHER_CONTEXT


class OnMockGpu(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "weft":
            return op(*args, **(kwargs or {}))
        print(op.name())
        return call_on_gpu(op.name().removeprefix("weft::"), args)


def main() -> None:
    torch._C._cuda_getCurrentRawStream = lambda ordinal: STREAM
    os.environ["MOCK_CAPTURING"] = "1"
    for make in [*cases.OPERATORS.values(), lambda: cases.experts(cases.GATED, fp8=True)]:
        case = make()
        with OnMockGpu():
            case.weft(*case.inputs(torch.bfloat16)).sum().backward()
    # Quantizing reads back whether the weights are finite.
    with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
        call_on_gpu("quantize", (torch.ones(1, 64, 64), "nf4", 64))


if __name__ == "__main__":
    main()
