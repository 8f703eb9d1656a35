import json
import re
from importlib.metadata import PathDistribution

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from gfxsmith.base.urls import public_url
from gfxsmith.export.sbom import pinned_by_lock
from tests.support.git import commit
from tests.support.index import sha256, torch_files, wheel
from tests.support.world import TORCH, fill_like_amd, gadget, source_files, venv

UPSTREAM = "https://git.example.invalid/gadget"


def problem_in(document):
    return JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document))


def checked(document):
    """Its components by name, each with the names that it `needs`."""
    assert problem_in(document) is None
    by_ref = {component["bom-ref"]: dict(component) for component in document["components"]}
    by_ref["environment"] = dict(document["metadata"]["component"])
    for edge in document["dependencies"]:
        by_ref[edge["ref"]]["needs"] = {by_ref[ref]["name"] for ref in edge["dependsOn"]}
    for each in by_ref.values():
        if each["type"] == "library":
            purl = PackageURL.from_string(each["purl"])
            assert (purl.type, purl.name, purl.version) == ("pypi", each["name"], each["version"])
    return {each["name"]: each for each in by_ref.values()}


def facts(component, name):
    return [p["value"] for p in component["properties"] if p["name"] == f"gfxsmith:{name}"]


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://me:p@ss@h.example/a b.whl?token=x#sha256=0", "https://h.example/a%20b.whl"),
        ("git+ssh://git@h.example/a.git", "git+ssh://h.example/a.git"),
        ("file:///home/me/a.whl", None),
        ("git+file://localhost/home/me/a", None),
        ("/home/me/a", None),
        ("https://[broken", None),
    ],
)
def test_an_address_loses_what_is_private(url, kept):
    assert public_url(url) == kept


@pytest.mark.long
def test_an_environment_that_others_made(user, tmp_path):
    torch = wheel(tmp_path, "torch", "2.9.0+rocm6.4", torch_files("2.9.0+rocm6.4"))
    prefix = venv(tmp_path / "theirs", torch)
    (site,) = prefix.glob("lib/*/site-packages")
    digest = {"hashes": {"sha256": "a" * 64}}
    for name, headers, origin in [
        ("spdx", "License-Expression: mit or apache-2.0\nRequires-Dist: Torch>=2", None),
        ("prose", "License: Long\n text\nClassifier: License :: OSI Approved :: BSD License", None),
        ("url", "License: Ours", {"url": "https://me:pw@h.example/u.whl", "archive_info": digest}),
        ("git", "", {"url": "ssh://git@h.example/g", "vcs_info": {"commit_id": "b" * 40}}),
        ("odd", "Requires-Dist: absent\nRequires-Dist: not a requirement", ["damaged"]),
    ]:
        (info := site / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{headers}\n")
        (info / "direct_url.json").write_text(json.dumps(origin))
    (site / "empty-1.0.dist-info").mkdir()

    text = user.types("export", "sbom", "--env", prefix, SOURCE_DATE_EPOCH="86400").out
    found = checked(document := json.loads(text))
    assert document["metadata"]["timestamp"] == "1970-01-02T00:00:00Z"
    assert text == user.types("export", "sbom", "--into", prefix, SOURCE_DATE_EPOCH="86400").out
    assert str(tmp_path) not in text and "pw@" not in text
    assert facts(found["torch"], "arch") == ["gfx1100", "gfx942"]
    assert found["spdx"]["licenses"] == [{"expression": "MIT OR Apache-2.0"}]
    assert found["prose"]["licenses"] == [{"license": {"name": "BSD License"}}]
    assert found["url"]["licenses"] == [{"license": {"name": "Ours"}}]
    assert found["url"]["hashes"] == [{"alg": "SHA-256", "content": "a" * 64}]
    assert found["git"]["pedigree"] == {"commits": [{"uid": "b" * 40}]}
    assert found["spdx"]["needs"] == {"torch"}
    assert found["environment"]["needs"] == found.keys() - {"environment", "torch"}

    document["components"][1]["hashes"] = [{"alg": "SHA-256", "content": "short"}]
    assert problem_in(document)
    assert "no environment" in user.types("export", "sbom", status=2).err


@pytest.mark.long
@pytest.mark.needs("git")
def test_a_locked_environment_has_hashes_and_commits(user, pypi, amd, tmp_path):
    fill_like_amd(amd)
    pypi.add("mine", "1.0")
    commit(tmp_path / "upstream", source_files())
    user.configure(mirrors=user.settings["mirrors"] | {UPSTREAM: (tmp_path / "upstream").as_uri()})
    source = {"git": UPSTREAM, "ref": "main"}
    gadget(user, needs=["torch"], source=source, license="BSD-3-Clause", options={"fast": False})
    manifest = 'components = "gadget"\narch = "gfx942"\npackages = ["mine"]\n'
    (user.folder / "gfxsmith.toml").write_text(manifest)
    user.types("lock")
    user.types("install", "--locked")

    assert "Wrote sbom.json" in user.types("export", "sbom", "--out", "sbom.json").out
    text = (user.folder / "sbom.json").read_text()
    found = checked(json.loads(text))
    assert str(tmp_path) not in text
    assert facts(found["environment"], "stack") == ["rocm-10.1"]
    assert facts(found["environment"], "arch") == facts(found["gfxsmith-split-qkv"], "arch")
    assert found["environment"]["needs"] >= {"gadget", "mine"}
    built = found["gadget"]
    pinned = re.search(r'commit = "(\w+)"', (user.folder / "gfxsmith.lock").read_text())[1]
    assert built["pedigree"] == {"commits": [{"uid": pinned}]}
    assert built["externalReferences"] == [{"type": "vcs", "url": UPSTREAM}]
    assert built["hashes"][0]["content"] == sha256(next(user.home.glob("cache/wheels/*/gadget*")))
    assert built["licenses"] == [{"expression": "BSD-3-Clause"}]
    assert (built["needs"], facts(built, "option:fast")) == ({"torch"}, ["false"])
    torch = found["torch"]
    assert torch["hashes"][0]["content"] == sha256(next(amd.folder.glob("torch/*.whl")))
    assert (torch["version"], "stable.repo.amd.com" in torch["purl"]) == (TORCH, True)
    assert torch["needs"] >= {"amd-torch-device-gfx942", "rocm", "triton"}
    assert found["rocm"]["externalReferences"][0]["type"] == "source-distribution"
    assert "hashes" not in found["rocm"]

    # What the user has since replaced is no longer what the lock and the record speak of.
    (site,) = user.folder.glob(".gfxsmith/lib/*/site-packages")
    for info in (*site.glob("gadget-*.dist-info"), *site.glob("sympy-*.dist-info")):
        (info / "direct_url.json").unlink(missing_ok=True)
        info.rename(site / f"{info.name.partition('-')[0]}-9.0.dist-info")
    later = checked(user.asks("export", "sbom").json["sbom"])
    assert "hashes" in found["sympy"]
    assert not {"hashes", "pedigree"} & {*later["gadget"], *later["sympy"]}


def test_the_installed_wheel_is_known_among_a_pins_by_its_tags(tmp_path):
    tags = "Tag: cp311-cp311-manylinux2014_x86_64\nTag: cp311-cp311-manylinux_2_17_x86_64\n"
    (tmp_path / "WHEEL").write_text(tags)
    platforms = {
        "new": "manylinux_2_28_x86_64",
        "old": "manylinux_2_17_x86_64.manylinux2014_x86_64",
    }
    wheels = [
        {"url": f"https://h.example/a-1-cp311-cp311-{platform}.whl", "hashes": {"sha256": digest}}
        for digest, platform in platforms.items()
    ]
    assert pinned_by_lock(PathDistribution(tmp_path), {"wheels": wheels}).sha256 == "old"
    (tmp_path / "WHEEL").write_text("Tag: py3-none-any\n")
    assert pinned_by_lock(PathDistribution(tmp_path), {"wheels": wheels}).sha256 is None
