"""Install and build ROCm software for an AMD GPU, and prove that it works.

The names here are the public API. Each is imported at first use, so that the command starts fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gfxsmith.api import call as call
    from gfxsmith.api import fused_op_caps as fused_op_caps
    from gfxsmith.base.errors import GfxsmithError as GfxsmithError
    from gfxsmith.environment.report import FusedOpCaps as FusedOpCaps
    from gfxsmith.hardware.arch import Default as Default
    from gfxsmith.hardware.arch import GpuArch as GpuArch
    from gfxsmith.hardware.arch import Known as Known
    from gfxsmith.hardware.features import ElemType as ElemType
    from gfxsmith.hardware.features import Features as Features
    from gfxsmith.hardware.features import Scalar as Scalar
    from gfxsmith.operations.detect import features_of as features_of
    from gfxsmith.validate.split_qkv import MetadataBinding as MetadataBinding
    from gfxsmith.validate.split_qkv import SplitQkvOp as SplitQkvOp

_MODULES = {
    "call": "api",
    "fused_op_caps": "api",
    "features_of": "operations.detect",
    "GfxsmithError": "base.errors",
    "Default": "hardware.arch",
    "GpuArch": "hardware.arch",
    "Known": "hardware.arch",
    "ElemType": "hardware.features",
    "Features": "hardware.features",
    "Scalar": "hardware.features",
    "MetadataBinding": "validate.split_qkv",
    "FusedOpCaps": "environment.report",
    "SplitQkvOp": "validate.split_qkv",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gfxsmith' has no attribute {name!r}")
    return getattr(import_module(f"gfxsmith.{_MODULES[name]}"), name)
