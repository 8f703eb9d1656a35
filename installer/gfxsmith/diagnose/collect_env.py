"""Finds what is wrong in a report of torch's or vLLM's `collect_env`, which has no error line."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gfxsmith.diagnose.inference import Inferred, inferred
from gfxsmith.diagnose.knowledge import Knowledge
from gfxsmith.diagnose.search import Hit, Matches

_DEVICE_PACKAGE = "amd-torch-device-"


def from_report(
    seen: Matches, archs: Sequence[str], facts: Collection[str], known: Knowledge
) -> Inferred:
    """Check the report's torch against its GPUs and its other packages.

    `archs` are those that the GPUs run as. A report often comes with the log of a failure, and
    that goes first, so all these causes are weak.
    """
    fields = {hit.values["key"].lower(): hit for hit in seen.facts.get("report", ())}
    torch, build = fields.get("pytorch version"), fields.get("rocm used to build pytorch")
    if not (torch and build) or torch.values["value"] == "N/A":
        return
    if build.values["value"] == "N/A":
        if "nvidia-gpu" not in facts:
            yield inferred("non-rocm-torch", build, weak=True)
        return
    version = torch.values["value"]
    listed = {hit.values["name"].lower(): hit for hit in seen.facts.get("listed", ())}
    if "override-unfit" in facts or "override-malformed" in facts:
        yield inferred("wrong-hsa-override", torch, weak=True)
    elif lacking := _lacking(archs, listed, known.torch_archs(version)):
        yield inferred("no-code-object", torch, weak=True, arch=lacking[0], component="torch")
    tritons = [hit for name, hit in listed.items() if name.removesuffix("-rocm").endswith("triton")]
    if len(tritons) > 1:
        yield inferred("triton-clash", tritons[-1], weak=True)
    for name, hit in listed.items():
        component = known.component_of(name) or ""
        if "+cu" in hit.values["version"] or name == "onnxruntime-gpu":
            yield inferred("cuda-build", hit, weak=True, wanter=name, component=component)
        elif not _fits(hit.values["version"], known.companion_range(name, version)):
            yield inferred("torch-abi-skew", hit, weak=True, extension=component)


def _lacking(archs: Sequence[str], listed: Mapping[str, Hit], built: Sequence[str]) -> list[str]:
    """AMD's multi-arch torch has the archs whose packages are installed."""
    devices = [n.removeprefix(_DEVICE_PACKAGE) for n in listed if n.startswith(_DEVICE_PACKAGE)]
    have = devices or built
    return [arch for arch in archs if have and arch not in have]


def _fits(version: str, wanted: str) -> bool:
    """Nightly builds run ahead of the table."""
    with suppress(InvalidVersion):
        parsed = Version(version)
        return parsed.is_prerelease or parsed.base_version in SpecifierSet(wanted)
    return True
