"""Builds a torch extension that was written for NVIDIA, on a machine with or without a GPU."""

import json
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from gfxsmith.base.errors import BuildError, TimeLimitReached
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.files import SCRIPTS_DIR, json_digest, read_text_or_empty, write_json
from gfxsmith.binaries.scan import scan
from gfxsmith.builder import backends, cuda_source
from gfxsmith.builder.cuda_source import DATA, BuildScripts, knowledge
from gfxsmith.builder.unportable import Origins, find_cause
from gfxsmith.builder.workspace import BuildOptions
from gfxsmith.diagnose.errors import first_error
from gfxsmith.engine.units import BuildJob
from gfxsmith.hardware.arch import load_archs, version_of_arch
from gfxsmith.packages.uv import Uv
from gfxsmith.planner.key import FROM_CUDA_FORMAT
from gfxsmith.planner.plan import Step
from gfxsmith.scripts.compiler.build import Build
from gfxsmith.toolchain.toolchain import host_compiler, named_compilers

OBJECTS = "objects/files"
_START = "import sys; sys.path.append(sys.argv[1]); from compiler.main import main"
_OLDEST_STANDARD = 17
_OWN_VARIABLES = ("FORCE_CUDA", "PYTORCH_ROCM_ARCH", "TORCH_CUDA_ARCH_LIST", "CUDAHOME")


@dataclass(frozen=True, slots=True)
class Compiled:
    """A line of the compilers' journal. `cwd` and `errors` are those of a file that failed."""

    source: str
    how: str
    is_hip: bool
    cpu_s: float
    cwd: str = ""
    errors: str = ""


def build(step: Step, job: BuildJob, uv: Uv, options: BuildOptions, emit: Sink) -> Path:
    """Build the wheel with the source's own backend, and make sure that it has gfx code."""
    scripts = BuildScripts.of(job.source)
    adapted = prepare(job, scripts, options.cache_dir, network=step.variant.build.network)
    try:
        wheel = backends.build_with_backend(adapted, uv, options.limits)
    except TimeLimitReached as error:
        error.hint = "run again; the files that were finished are kept"
        raise
    except BuildError as error:
        raise explained(job, error) from error
    finally:
        _log_journal(job)
    if not scan(wheel).targets:
        raise _without_gfx_code(adapted, scripts, is_drafted=bool(step.recipe.extension))
    counts = Counter(entry.how.partition(" ")[0] for entry in journal(job))
    if counts["cached"]:
        total = counts["compiled"] + counts["cached"]
        emit(Note(f"Compiled {counts['compiled']} of {total} files; the others were cached."))
    return wheel


def prepare(job: BuildJob, scripts: BuildScripts, cache_dir: Path, *, network: bool) -> BuildJob:
    """Adapt the source and the build's venv, and return the job with its new variables."""
    files = cuda_source.native_files(job.work.parent / "source")
    lanes = max((*load_archs().info(arch).wave_sizes, 64)[0] for arch in job.archs)
    has_warps = cuda_source.can_have_warps_of_32(files, scripts, lanes)
    renamed = [p for p in files if cuda_source.adapt(p, halves_waves=has_warps and lanes != 32)]
    home, tools = job.work / "cuda", job.work / "bin"
    _write_headers(home / "include", has_warps, bool(renamed))
    write_json(job.work / "build.json", asdict(_description(job, home / "include", cache_dir)))
    for tool in (tools / "cc", tools / "c++", tools / "hipcc"):
        _write_tool(tool, job.work / "build.json")
    defaults = {"FORCE_CUDA": "1", "PYTORCH_ROCM_ARCH": ";".join(job.archs)}
    env = defaults | scripts.forcing_a_build | dict(job.env)
    env |= {
        "CC": str(tools / "cc"),
        "CXX": str(tools / "c++"),
        "PYTORCH_NVCC": str(tools / "hipcc"),
    }
    for language in ("C", "CXX"):
        env.pop(f"CMAKE_{language}_COMPILER_LAUNCHER", None)
    gpu: dict[str, object] = {"cuda_home": None, "cuda_version": None}
    if scripts.know_rocm:
        gpu["capability"] = list(map(int, version_of_arch(job.archs[0]).split(".")[:2]))
    else:
        _write_tool(home / "bin/nvcc", job.work / "build.json")
        (home / "lib64").mkdir()
        capability = knowledge()["capability"]
        gpu = {"cuda_home": str(home), "cuda_version": knowledge()["cuda-version"]}
        gpu["capability"] = capability
        env.setdefault("TORCH_CUDA_ARCH_LIST", ".".join(map(str, capability)))
        env |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAHOME"), str(home))
        env["PATH"] = f"{home / 'bin'}{os.pathsep}{env['PATH']}"
    gpu |= {"archs": job.archs, "lanes": lanes, "hipcc": env["PYTORCH_NVCC"], "network": network}
    write_json(settings := job.work / "gpu.json", gpu | {"work": str(job.work)})
    site = _site(job)
    shutil.copyfile(SCRIPTS_DIR / "pretend_gpu.py", site / "_gfxsmith_gpu.py")
    line = f"import _gfxsmith_gpu; _gfxsmith_gpu.install({str(settings)!a})\n"
    (site / "gfxsmith-gpu.pth").write_text(line)
    return replace(job, env=env)


def _site(job: BuildJob) -> Path:
    return next(job.python.parents[1].glob("lib/*/site-packages"))


def _description(job: BuildJob, headers: Path, cache_dir: Path) -> Build:
    toolchain, root = job.toolchain, job.work.parent
    assert toolchain is not None
    sites = [_site(job), *sorted(job.python.parents[1].glob("target-*"))]
    torch = next((site / "torch" for site in sites if (site / "torch/include").is_dir()), root)
    # torch's headers say which standard they need: #error C++17 or later ...
    standard = re.search(r"#error C\+\+(\d\d)", read_text_or_empty(torch / "include/ATen/ATen.h"))
    compilers = [toolchain.identity, job.host_identity, named_compilers(job.env)]
    return Build(
        root=str(root),
        source=str(root / "source"),
        work=str(job.work),
        cache=str(cache_dir / OBJECTS),
        identity=json_digest([FROM_CUDA_FORMAT, compilers, job.torch_identity]),
        python=str(job.python),
        torch_include=str(torch / "include"),
        compilers={
            "cc": host_compiler("CC", job.env),
            "c++": host_compiler("CXX", job.env),
            "hipcc": [str(toolchain.hipcc)],
        },
        archs=list(job.archs),
        include=str(headers),
        link_flags=[f"-L{toolchain.prefix}/lib"] if toolchain.prefix else [],
        standard=int(standard[1]) if standard else _OLDEST_STANDARD,
        cuda_version=knowledge()["cuda-version"],
        nvcc=knowledge()["nvcc"],
        libraries=knowledge()["libraries"],
    )


def _write_headers(directory: Path, has_warps_of_32: bool, has_renamed: bool) -> None:
    texts = {name: f"#include <{hip}>\n" for name, hip in knowledge()["headers"].items()}
    for name in knowledge()["math-constants"]:
        texts["math_constants.h"] += f"#define CUDART_{name} HIP_{name}\n"
    texts["from-cuda.h"] = "#define GFXSMITH_WARPS_OF_32\n" * has_warps_of_32
    texts["from-cuda.h"] += (DATA / "from-cuda.h").read_text(encoding="utf-8")
    if has_renamed:
        texts["from-cuda.h"] += (DATA / "from-cuda-renamed.h").read_text(encoding="utf-8")
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def _write_tool(path: Path, description: Path) -> None:
    code = f"{_START}; sys.exit(main(*sys.argv[2:]))"
    argv = [sys.executable, "-ISB", "-c", code, str(SCRIPTS_DIR), str(description), path.name]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    path.chmod(0o755)


def journal(job: BuildJob) -> list[Compiled]:
    """List what the build's compilers did, file by file."""
    return [Compiled(**line) for line in _json_lines(job.work / "journal")]


def _json_lines(path: Path) -> list[dict[str, Any]]:
    found = []
    with suppress(OSError, ValueError), path.open("rb") as file:  # a killed writer leaves half
        for line in file:
            found.append(json.loads(line))
    return found


def _log_journal(job: BuildJob) -> None:
    with suppress(OSError), job.log.open("a", errors="replace") as log:
        for entry in journal(job):
            name = entry.source.removeprefix(f"{job.work.parent}/source/")
            compiler = "hipcc" if entry.is_hip else "c++"
            log.write(f"gfxsmith: {compiler}, {entry.cpu_s:.1f} s of CPU, {entry.how}: {name}\n")


def explained(job: BuildJob, error: BuildError) -> BuildError:
    """Name CUDA that cannot be ported as the cause, and any place as the user's source has it."""
    renamed = {new: old for line in _json_lines(job.work / "hipified") for new, old in line.items()}
    origins = Origins(job.work.parent / "source", renamed)
    for entry in journal(job):
        if cause := find_cause(entry.errors, Path(entry.cwd), origins):
            message = f"{job.name} cannot be built for AMD GPUs: {cause.where} uses {cause.what}"
            return BuildError(message, hint=cause.hint, log=job.log)
    return BuildError(origins.in_text(error.message, job.source), hint=error.hint, log=job.log)


def _without_gfx_code(job: BuildJob, scripts: BuildScripts, *, is_drafted: bool) -> BuildError:
    hints = [f"--cpu-only {job.name} accepts a build without GPU code"] if is_drafted else []
    if failed := [entry for entry in journal(job) if entry.errors]:  # setup.py went on without it
        failed.sort(key=lambda entry: not entry.is_hip)
        message = f"{job.name} was built without GPU code: {first_error(failed[0].errors)}"
        error = explained(job, BuildError(message, hint="the log has the full output"))
        error.hint = "; ".join([error.hint, *hints])
        return error
    if switches := [name for name in scripts.switches if name not in _OWN_VARIABLES]:
        hints.insert(
            0, f"its setup.py reads {', '.join(switches)}, and one may turn the GPU code on"
        )
    return BuildError(
        f"{job.name} was built without GPU code, though its build was shown a GPU",
        hint="; ".join(hints) or "see in its setup.py what turns the GPU code on",
        log=job.log,
    )
