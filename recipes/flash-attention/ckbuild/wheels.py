"""Make the wheel with upstream's setup.py: around our objects, or all in upstream's way."""

import json
import os
import re
import resource
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext

from ckbuild import flags, setup_py, symbols
from ckbuild.options import Slice

RECORD = "gfxsmith_build.json"
UPSTREAM_JOB_BYTES = 2 * 10**9  # a backward kernel peaks at 1.3 GB


class _LinkAndCheck(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: setuptools.Extension) -> None:
        super().build_extension(extension)
        symbols.require_complete(Path(self.get_ext_fullpath(extension.name)))


def from_objects(request: Mapping[str, Any], wanted: Slice, link: Mapping[str, Any]) -> Path:
    # Thousands of paths would pass the limit on a command line.
    objects = Path(request["work"], "objects.rsp")
    quoted = (re.sub(r"""[\s\\'"]""", r"\\\g<0>", item["path"]) for item in request["objects"])
    objects.write_text("\n".join(quoted), encoding="utf-8")
    extension = setuptools.Extension(
        sources=_add_first_use(request), extra_objects=[f"@{objects}"], language="c++", **link
    )
    _record(request, wanted, "fast")
    return _bdist_wheel(
        request,
        {"FLASH_ATTENTION_SKIP_CUDA_BUILD": "TRUE"},
        ext_modules=[extension],
        cmdclass={"build_ext": _LinkAndCheck},
    )


def _add_first_use(request: Mapping[str, Any]) -> list[str]:
    """Put the engine's files into the package. Return the source that names them to the library."""
    if not (files := request.get("first_use")):
        return []
    package, archive = Path(request["source"], "flash_attn"), Path(files["archive"])
    shutil.copyfile(archive, package / archive.name)
    shutil.copyfile(files["loader"], package / "gfxsmith_first_use.py")
    # Imported at a call, it might be half loaded when another thread forks.
    with (package / "__init__.py").open("a", encoding="utf-8") as stream:
        stream.write("from flash_attn import gfxsmith_first_use\n")
    definition = f'extern "C" const char flash_attn_archive[] = "{archive.name}";\n'
    Path(request["source"], "archive_name.cpp").write_text(definition, encoding="utf-8")
    return ["archive_name.cpp"]


def upstreams_way(request: Mapping[str, Any], wanted: Slice) -> Path:
    """Of the slice, setup.py can only be told the tiles."""
    shutil.rmtree(Path(request["source"], "build"), ignore_errors=True)
    # The limit on the linker's command line is a quarter of the limit on the stack.
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    enough = 2**26 if hard == resource.RLIM_INFINITY else min(2**26, hard)
    if 0 <= soft < enough:
        resource.setrlimit(resource.RLIMIT_STACK, (enough, hard))
    jobs = min(request["jobs"], request["memory_bytes"] // UPSTREAM_JOB_BYTES)
    # With only the largest tile, small heads would take it, and its deterministic backward pass
    # would write past a buffer that the glue sizes for the smaller ones.
    tiles = (128, 256) if wanted.tiles == (256,) else wanted.tiles
    _record(request, Slice(softcap="softcap" in request["options"]), "upstream", tiles=tiles)
    return _bdist_wheel(
        request,
        {
            "GPU_ARCHS": ";".join(request["archs"]),
            "OPT_DIM": ",".join(map(str, tiles)),
            "MAX_JOBS": str(max(1, jobs)),
        },
    )


def _record(request: Mapping[str, Any], built: Slice, builder: str, **overrides: object) -> None:
    facts = {"schema": 1, "builder": builder, "archs": request["archs"], "tiles": built.tiles}
    facts |= {key.replace("_", "-"): value for key, value in vars(built).items()} | overrides
    facts |= {
        name: request["options"][name]
        for name in ("kernels", "called")
        if name in request["options"]
    }
    path = Path(request["source"], "flash_attn", RECORD)
    path.write_text(json.dumps(facts, indent=2) + "\n", encoding="utf-8")


def _bdist_wheel(request: Mapping[str, Any], env: Mapping[str, str], **changes: object) -> Path:
    import torch
    from torch.utils.cpp_extension import CUDAExtension

    real_setup = setuptools.setup

    def setup(**keywords: Any) -> None:
        data = keywords.setdefault("package_data", {})
        data["flash_attn"] = [*data.get("flash_attn", ()), "gfxsmith*"]
        real_setup(**keywords | changes | {"version": request["version"]})

    def extension(**keywords: Any) -> object:
        from_amd = request["toolchain"]["from_amd"]
        keywords["extra_compile_args"] = {
            tool: flags.for_torch(flags.for_compiler(given, from_amd=from_amd), torch.__version__)
            for tool, given in keywords["extra_compile_args"].items()
        }
        return CUDAExtension(**keywords)

    _forget_umask(Path(request["source"]))
    setup_py.run(
        Path(request["source"]),
        env,
        setup=setup,
        extension=extension,
        arguments=["--quiet", "bdist_wheel", "--dist-dir", request["out"]],
    )
    return next(Path(request["out"]).glob("*.whl"))


def _forget_umask(source: Path) -> None:
    """A wheel records its files' modes, which must not depend on who builds it."""
    os.umask(0o022)
    for path in source.rglob("*"):
        if stat.S_ISREG(mode := path.lstat().st_mode):
            path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
