"""What an architecture can do. The types and their fields are those of the cubecl runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from types import MappingProxyType


class Plane(StrEnum):
    OPS = auto()
    SYNC = auto()


class Tma(StrEnum):
    BASE = auto()
    IM2COL_WIDE = auto()


class SemanticType(StrEnum):
    BARRIER = auto()
    PIPELINE = auto()
    TENSOR_MAP = auto()


class TypeUsage(StrEnum):
    CONVERSION = auto()
    ARITHMETIC = auto()
    DOT_PRODUCT = auto()
    BUFFER = auto()
    ATOMIC_LOAD_STORE = auto()
    ATOMIC_ADD = auto()
    ATOMIC_MIN_MAX = auto()

    @classmethod
    def all_scalar(cls) -> frozenset["TypeUsage"]:
        return frozenset({cls.CONVERSION, cls.ARITHMETIC, cls.DOT_PRODUCT, cls.BUFFER})

    @classmethod
    def all_atomic(cls) -> frozenset["TypeUsage"]:
        return frozenset({cls.ATOMIC_LOAD_STORE, cls.ATOMIC_ADD, cls.ATOMIC_MIN_MAX})


class ElemType(StrEnum):
    """The type of one element.

    E4M3 and E5M2 are the OCP encodings. CDNA 3 has the FNUZ ones, with another bias.
    """

    E2M1 = auto()
    E2M3 = auto()
    E3M2 = auto()
    E4M3 = auto()
    E5M2 = auto()
    E4M3_FNUZ = auto()
    E5M2_FNUZ = auto()
    UE8M0 = auto()
    F16 = auto()
    BF16 = auto()
    FLEX32 = auto()
    F32 = auto()
    TF32 = auto()
    F64 = auto()
    I8 = auto()
    I16 = auto()
    I32 = auto()
    I64 = auto()
    U8 = auto()
    U16 = auto()
    U32 = auto()
    U64 = auto()
    BOOL = auto()


@dataclass(frozen=True, slots=True)
class Scalar:
    elem: ElemType

    def __str__(self) -> str:
        return self.elem.value


@dataclass(frozen=True, slots=True)
class Packed:
    elem: ElemType
    count: int

    def __str__(self) -> str:
        return f"{self.elem}x{self.count}"


@dataclass(frozen=True, slots=True)
class Atomic:
    elem: ElemType

    def __str__(self) -> str:
        return f"atomic<{self.elem}>"


StorageType = Scalar | Packed | Atomic


@dataclass(frozen=True, slots=True)
class Line:
    """`size` values of one storage type, handled as a vector."""

    storage: StorageType
    size: int


@dataclass(frozen=True, slots=True)
class MmaConfig:
    """A matrix instruction: D[m,n] = A[m,k] B[k,n] + C[m,n]."""

    a_type: StorageType
    b_type: StorageType
    cd_type: StorageType
    m: int
    n: int
    k: int


@dataclass(frozen=True, slots=True)
class ScaledMmaConfig(MmaConfig):
    """A scaled one: each row of A and each column of B has `scales_factor` scales."""

    scales_type: StorageType
    scales_factor: int


@dataclass(frozen=True, slots=True)
class Features:
    """What an arch can do, predicted from its name. `FusedOpCaps` has what was seen to work."""

    plane: frozenset[Plane] = frozenset()
    cube_cluster: bool = False
    dynamic_line_size: bool = False
    storage_types: Mapping[StorageType, frozenset[TypeUsage]] = field(
        default_factory=dict, hash=False
    )
    semantic_types: frozenset[SemanticType] = frozenset()
    tma: frozenset[Tma] = frozenset()
    cmma: frozenset[MmaConfig] = frozenset()
    mma: frozenset[MmaConfig] = frozenset()
    scaled_mma: frozenset[ScaledMmaConfig] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "storage_types", MappingProxyType(dict(self.storage_types)))

    def type_usage(self, storage: StorageType) -> frozenset[TypeUsage]:
        return self.storage_types.get(storage, frozenset())

    def supports_type(self, wanted: StorageType | Line | SemanticType) -> bool:
        """Tell whether the type is listed at all, even with no uses."""
        if isinstance(wanted, SemanticType):
            return wanted in self.semantic_types
        return (wanted.storage if isinstance(wanted, Line) else wanted) in self.storage_types
