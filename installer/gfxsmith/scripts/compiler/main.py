"""Runs one command of a compiler: translated, and from the cache where it can."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from . import flags, precompiled
from .build import Build
from .flags import Command
from .objects import Objects
from .preprocessed import passes_of

_KEPT_ERROR_CHARS = 2**18


def main(description: str, tool: str, *given: str) -> int:
    """Act as `tool`, which is cc, c++, hipcc or nvcc, in the build that a JSON file describes."""
    build, is_hip = Build(**json.loads(Path(description).read_bytes())), tool in ("hipcc", "nvcc")
    if tool == "nvcc" and (answer := _answer_of_nvcc(given, build.cuda_version)):
        print(answer)
        return 0
    words = flags.for_hipcc(given, build.nvcc) if is_hip else list(given)
    words = flags.with_rocm_libraries(flags.with_standard(words, build.standard), build.libraries)
    compiler = build.compilers["hipcc" if is_hip else tool]
    archs = [f"--offload-arch={arch}" for arch in build.archs]
    if "-dlink" in words and "-o" in words:  # clang links the device code in the last link
        output = words[words.index("-o") + 1]
        return subprocess.call([*build.compilers["cc"], "-c", "-xc", os.devnull, "-o", output])
    has_source = any(word.endswith(flags.SOURCE_SUFFIXES) for word in words)
    if is_hip and has_source:
        words = _hipified(words, build) if tool == "nvcc" else words
        words = [*build.nvcc["always"], *archs, "-include", f"{build.include}/from-cuda.h", *words]
    if "-c" not in words and "-o" in words:
        words += build.link_flags
        if any(_rdc_mark(word).exists() for word in words if word.endswith(".o")):
            compiler = [*build.compilers["hipcc"], "-fgpu-rdc", "--hip-link", *archs]
            words = ["-lgomp" if word == "-fopenmp" else word for word in words]
    if has_source:
        words += ["-isystem", build.include, f"-ffile-prefix-map={build.root}=."]
    command = flags.compile_command(compiler, words, is_hip)
    if command is None:
        return subprocess.call([*compiler, *words])
    how, done = _compile(build, command)
    errors = done.stdout.decode(errors="replace")
    sys.stderr.write(errors)
    if done.returncode < 0:
        print(f"{command.source}: Killed by signal {-done.returncode}", file=sys.stderr)
    if "-fgpu-rdc" in command.flags:
        _rdc_mark(command.output).touch()
    build.report(
        source=os.path.abspath(command.source),  # noqa: PTH100 - keeps links
        how="failed" if done.returncode else how,
        is_hip=is_hip,
        cpu_s=sum(os.times()[:4]),
        cwd=str(Path.cwd()),
        errors=errors[-_KEPT_ERROR_CHARS:] if done.returncode else "",
    )
    return int(done.returncode != 0)


def _answer_of_nvcc(words: Sequence[str], version: str) -> str | None:
    if "--version" in words or "-V" in words:
        return (
            "nvcc: gfxsmith's stand-in, which compiles with hipcc\n"
            f"Cuda compilation tools, release {version}, V{version}.0"
        )
    if not words:
        return "nvcc: no input files"
    return None


def _hipified(words: Sequence[str], build: Build) -> list[str]:
    """Translate the sources of a direct call of nvcc, as torch does for its own."""
    sources = [word for word in words if word.endswith(".cu") and build.owns(word)]
    if not sources:
        return list(words)
    pairs = zip(["", *words], words, strict=False)
    directories = [b if a == "-I" else b[2:] for a, b in pairs if "-I" in (a, b[:2]) and b != "-I"]
    with build.locked("hipify"):
        request = json.dumps([build.source, sources, directories])
        argv = [build.python, "-c", f"import _gfxsmith_gpu as g; g.hipify_files(*{request})"]
        reply = subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout
    renamed = json.loads(reply.splitlines()[-1])
    needs_name = "-c" in words and "-o" not in words and len(sources) == 1
    output = ["-o", f"{Path(sources[0]).stem}.o"] * needs_name
    return [*(renamed.get(word, word) for word in words), *output]


def _rdc_mark(path: str) -> Path:
    """Name the file that says that an object's device code is not yet linked."""
    return Path(f"{path}.rdc")


def _compile(build: Build, command: Command) -> tuple[str, subprocess.CompletedProcess[bytes]]:
    """Make the object, and say how. Whatever goes wrong on a short cut, it is compiled plainly."""
    ending, cached = (
        ("-c", command.source, "-o", command.output),
        subprocess.CompletedProcess("", 0, b""),
    )
    objects = key = faster = None
    files: list[str] = [command.source]
    with suppress(OSError, ValueError, IndexError):
        objects = Objects(build, command)
        if (recorded := objects.recorded()) and objects.fetch(recorded[0]):
            _write_depfile(command, recorded[1])
            return "cached", cached
        argv = command.argv("-E", "-dD", command.source)
        read = subprocess.run(argv, capture_output=True, check=False)
        if read.returncode == 0 and b".incbin" not in read.stdout:
            passes = passes_of(read.stdout, build)
            files = sorted(set().union(*(one.files for one in passes)))
            if objects.fetch(key := objects.key_of(read.stdout)):
                _write_depfile(command, files)
                objects.record(key, files)
                return "cached", cached
            del read  # many wrappers may wait at once
            all_are_new = objects.has_new_flags()
            faster = precompiled.arguments_for(build, command, passes, all_are_new=all_are_new)
    how, done = "compiled with precompiled headers", faster and _run([*faster, *ending])
    if not done or done.returncode:
        how, done = "compiled", _run(command.argv(*ending))
    if done.returncode == 0:
        _write_depfile(command, files)
        with suppress(OSError):
            if objects and key:
                objects.store(key)
                objects.record(key, files)
    return how, done


def _write_depfile(command: Command, files: Iterable[str]) -> None:
    if command.depfile:
        names = " ".join(name.replace(" ", "\\ ") for name in files)
        Path(command.depfile).write_bytes(os.fsencode(f"{command.output}: {names}\n"))


def _run(argv: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
