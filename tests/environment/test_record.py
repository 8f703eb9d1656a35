import json
from dataclasses import asdict

import gfxsmith
from tests.support.user import python_says

IN_THE_ENVIRONMENT = "import gfxsmith_split_qkv as g; print(g.fused_op_caps()._asdict())"


def edit_record(user, **changes):
    path = user.env / "current/gfxsmith.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_caps_are_read_from_python_and_renewed_by_verify(user):
    assert gfxsmith.fused_op_caps(user.env) == gfxsmith.FusedOpCaps()
    user.asks("install", "split-qkv")
    edit_record(user, caps={"rocm_gemm": True}, added_by_a_later_release=1)
    stored = gfxsmith.fused_op_caps(user.env)
    assert stored == gfxsmith.FusedOpCaps(rocm_gemm=True)
    assert python_says(user.env, IN_THE_ENVIRONMENT) == str(asdict(stored))

    summary = user.folder / "summary.md"
    summary.write_text("An earlier step\n")
    ran = user.asks("verify", "--junit", "reports/checks.xml", GITHUB_STEP_SUMMARY=str(summary))
    assert (
        ran.json["caps"]
        == asdict(gfxsmith.fused_op_caps(user.env))
        == asdict(gfxsmith.FusedOpCaps())
    )
    assert "<skipped" in (user.folder / "reports/checks.xml").read_text()
    assert summary.read_text().startswith("An earlier step\n")
    assert "emulated" in summary.read_text()

    edit_record(user, format=2)
    assert "newer gfxsmith" in user.asks("verify", status=2).err


def test_every_public_name_resolves():
    assert all(getattr(gfxsmith, name) for name in gfxsmith.__all__)
    assert gfxsmith.features_of("MI300X").supports_type(gfxsmith.Scalar(gfxsmith.ElemType.BF16))
