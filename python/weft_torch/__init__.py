"""Weft's kernels as PyTorch operators.

If transformers is installed, importing this package also registers `experts_implementation="weft"` and
`attn_implementation="weft"` there.
"""

import importlib.metadata
import importlib.util
import warnings

from ._functions import (
    attention,
    experts,
    gated_delta_rule,
    grouped_mm,
    linear_cross_entropy,
    rms_norm,
    route,
)
from ._load import load
from ._quantized import QuantizedWeights, quantize
from ._slow_path import SlowPathWarning

__all__ = [
    "QuantizedWeights",
    "SlowPathWarning",
    "attention",
    "experts",
    "gated_delta_rule",
    "grouped_mm",
    "linear_cross_entropy",
    "load",
    "quantize",
    "rms_norm",
    "route",
]


def _has_transformers() -> bool:
    if importlib.util.find_spec("transformers") is None:
        return False
    version = importlib.metadata.version("transformers")
    if [int(part) for part in version.split(".")[:2]] >= [5, 27]:
        return True
    warnings.warn(f"Weft: the drop-in needs transformers 5.27 or newer, and this is {version}.", stacklevel=2)
    return False


if _has_transformers():
    from ._hf_patch import patch

    __all__ += ["patch"]
