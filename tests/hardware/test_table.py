import json
import tomllib
from dataclasses import fields

import pytest

from gfxsmith.hardware.arch import (
    DATA,
    FEATURE_NAMES,
    ArchInfo,
    arch_name,
    arch_of_version,
    features_json,
    load_archs,
    version_of_arch,
)
from gfxsmith.hardware.features import (
    Atomic,
    ElemType,
    Features,
    Line,
    Packed,
    Scalar,
    SemanticType,
    TypeUsage,
)
from gfxsmith.hardware.host import Gpu, compare_with_device

TABLE = load_archs()
MATRIX = "matrix-f16 matrix-bf16 matrix-i8"


@pytest.mark.parametrize(
    ("arch", "family", "names"),
    [
        ("gfx906", "gcn5", "wave64"),
        ("gfx908", "cdna1", f"wave64 mfma {MATRIX}"),
        ("gfx90a", "cdna2", f"wave64 mfma {MATRIX} matrix-f64"),
        ("gfx942", "cdna3", f"wave64 mfma {MATRIX} matrix-f64 matrix-fp8"),
        ("gfx950", "cdna4", f"wave64 mfma {MATRIX} matrix-f64 matrix-fp8 scaled-mma"),
        ("gfx1030", "rdna2", "wave32"),
        ("gfx1151", "rdna3", f"wave32 wmma {MATRIX}"),
        ("gfx1201", "rdna4", f"wave32 wmma {MATRIX} matrix-fp8"),
        ("gfx1250", "gfx125x", f"wave32 wmma {MATRIX} matrix-fp8 scaled-mma"),
    ],
)
def test_the_names_that_recipes_select_on(arch, family, names):
    assert (TABLE.info(arch).family, TABLE.info(arch).feature_names) == (family, set(names.split()))


def test_every_feature_name_holds_somewhere():
    assert set().union(*(row.feature_names for row in TABLE.rows.values())) == FEATURE_NAMES


def test_an_unknown_arch_has_an_empty_record():
    info = TABLE.info("gfx1300")
    assert info == ArchInfo("gfx1300")
    assert (info.features, info.feature_names) == (Features(), set())
    assert features_json(info)["mma"] == []


def test_fp8_is_fnuz_on_cdna3_only():
    fnuz, ocp = Scalar(ElemType.E4M3_FNUZ), Scalar(ElemType.E4M3)
    for arch, has, lacks in (("gfx942", fnuz, ocp), ("gfx950", ocp, fnuz), ("gfx1201", ocp, fnuz)):
        features = TABLE.info(arch).features
        assert features.type_usage(has) == {TypeUsage.CONVERSION, TypeUsage.BUFFER}
        assert not features.supports_type(lacks)


def test_type_usage_and_supports_type():
    f16, packed = Scalar(ElemType.F16), Packed(ElemType.E2M1, 2)
    features = TABLE.info("gfx1100").features
    assert features.type_usage(f16) == TypeUsage.all_scalar()
    assert features.type_usage(Atomic(ElemType.U32)) == TypeUsage.all_atomic()
    assert features.type_usage(packed) == set()
    assert features.supports_type(Line(f16, 4))
    assert not features.supports_type(SemanticType.BARRIER)
    bare = Features(storage_types={packed: frozenset()}, semantic_types={SemanticType.BARRIER})
    assert bare.supports_type(packed)
    assert bare.supports_type(SemanticType.BARRIER)


def test_features_cannot_be_changed():
    features = TABLE.info("gfx942").features
    assert features in {features}
    with pytest.raises(TypeError):
        features.storage_types[Scalar(ElemType.F16)] = frozenset()


def test_the_json_has_all_nine_fields_and_plain_type_names():
    result = json.loads(json.dumps(features_json(TABLE.info("gfx950"))))
    assert {field.name for field in fields(Features)} | {"wave_sizes"} <= result.keys()
    assert result["cmma"] == result["mma"]
    bf16 = {"a_type": "bf16", "b_type": "bf16", "cd_type": "f32", "m": 16, "n": 16, "k": 32}
    assert bf16 in result["mma"]
    scales = {(row["k"], row["scales_type"], row["scales_factor"]) for row in result["scaled_mma"]}
    assert scales == {(128, "ue8m0", 4), (64, "ue8m0", 2)}


def test_the_table_is_consistent():
    for name, row in TABLE.rows.items():
        assert arch_name(name) == name
        assert arch_of_version(*map(int, version_of_arch(name).split("."))) == name
        for config in row.features.mma | row.features.scaled_mma:
            assert row.features.supports_type(config.a_type)
        if row.override:
            stand_in = arch_of_version(*map(int, row.override.split(".")))
            assert TABLE.info(stand_in).family == row.family


def test_pci_ids_are_distinct_and_lead_to_known_archs():
    data = tomllib.loads((DATA / "pci.toml").read_text())
    ids = [i for chips in data["chips"].values() for text in chips.values() for i in text.split()]
    assert len(ids) == len(set(ids))
    assert data["names"].keys() <= set(ids)
    assert data["chips"].keys() <= set(TABLE.names)


def test_a_device_is_compared_with_the_table():
    def compare(arch, **reported):
        gpu = Gpu(arch, "card", integrated=False, visible=True, runs_as=arch, reported=reported)
        return compare_with_device(TABLE.info(arch), gpu)

    assert compare("gfx950", wave_front_size=64, lds_size_in_kb=160) == []
    assert compare("gfx950") == compare("gfx1300", wave_front_size=32) == []
    assert compare("gfx942", wave_front_size=32, lds_size_in_kb=160) == [
        "the driver reports wave_front_size 32, but the table has 64 for gfx942",
        "the driver reports lds_size_in_kb 160, but the table has 64 for gfx942",
    ]
