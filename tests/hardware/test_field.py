"""Every machine and tool output of the field data."""

import json

import pytest

from gfxsmith.hardware.arch import Default, load_archs
from gfxsmith.hardware.detect import detect, detect_from

pytestmark = pytest.mark.field


def write_sysroot(host, root):
    root.mkdir()
    for name, text in host.get("files", {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name, target in host.get("links", {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    return root


def test_every_host(field_data, tmp_path):
    expected, got = {}, {}
    for path in sorted((field_data / "hosts").glob("*.json")):
        host = json.loads(path.read_text())
        root = write_sysroot(host, tmp_path / path.stem)
        found = detect(load_archs(), environ=host["env"], sysroot=root)
        expected[path.stem] = host["expect"]
        got[path.stem] = {
            "gpus": [gpu.arch for gpu in found.gpus],
            "build_for": list(found.build_for),
            "kind": "default" if found.arch == Default() else "known",
        }
    assert expected
    assert got == expected


def test_every_tool_output(field_data):
    expected, got = {}, {}
    for path in sorted((field_data / "tool-output").glob("*.txt")):
        expected[path.stem] = json.loads(path.with_suffix(".json").read_text())["expect"]["gpus"]
        got[path.stem] = [gpu.arch for gpu in detect_from(load_archs(), path, environ={}).gpus]
    assert expected
    assert got == expected
