"""Precompiles torch's headers, where several files will use them and that changes no meaning.

A file gets a precompiled header only if, before any code of its own, it reads every file in it
anyway. The only difference is then the order among torch's headers and those that they include.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .build import Build, digest_of
from .flags import CUDA_SUFFIXES, Command, macro_name
from .objects import record_path
from .preprocessed import Pass, defined_in, passes_of

# The headers that are worth it, the largest first.
_LARGE = (
    *("torch/extension.h", "torch/torch.h", "torch/python.h", "torch/all.h", "torch/script.h"),
    *("torch/serialize/tensor.h", "torch/types.h", "ATen/ATen.h", "ATen/hip/HIPContext.h"),
)
# It only declares PyObject, and torch skips it in a file that has read Python.h first.
_PYTHON_STUB = "torch/csrc/utils/python_stub.h"
_ROOM_BYTES = 4 * 2**30  # g++ writes up to 1 GB, and the build needs room too
_LINE_COMMENT = re.compile(rb"\n[ \t]*//.*")


@dataclass(frozen=True)
class Header:
    """A header in `directory` that includes some of torch's, and what it depends on.

    `rank` is its place in _LARGE. `words` has every word of its files, and `defined` their
    macros. It is compiled with `macros`. `files` and `initial` have an item for each pass.
    """

    directory: str
    rank: int
    words: str
    defined: list[str]
    macros: list[str]
    files: list[list[str]]
    initial: list[dict[str, str]]

    def mentions(self, name: str) -> bool:
        return f" {name} " in self.words


def arguments_for(
    build: Build, command: Command, passes: Sequence[Pass], *, all_are_new: bool
) -> list[str] | None:
    """Return the command with a precompiled header, which is made if need be, or else None.

    `all_are_new` says that the other sources will be compiled too, though the cache knows them.
    """
    names = _merged(_torch_headers(build, passes[-1]), command)
    if command.source.endswith(".c") or (rank := _rank(names)) == len(_LARGE):
        return None
    group = Path(build.work, "headers", digest_of([command.compiler, command.flags])[:16])
    group.mkdir(parents=True, exist_ok=True)
    with build.locked(group.name):
        made = (Header(**json.loads(path.read_bytes())) for path in group.glob("*/header.json"))
        fitting = (header for header in made if _fits(header, passes, build))
        header = min(fitting, key=lambda header: header.rank, default=None)
        if header is None or header.rank > rank:
            others = (_merged(each, command) for each in _coming(build, command, all_are_new))
            if users := [each for each in others if _rank(each) == rank]:
                common = [name for name in names if all(name in user for user in users)]
                header = _make(build, command, passes, group, common) or header
    return _using(header, command) if header else None


def _torch_headers(build: Build, one: Pass) -> list[str]:
    """Name the headers of torch that a file starts with, as it spells them."""
    top = re.escape(f"{build.torch_include}/")
    pattern = re.compile(rf"{top}(?:torch/csrc/api/include/)?(.*)")
    return [match[1] for each in one.includes if (match := pattern.fullmatch(each.path))]


def _merged(names: Iterable[str], command: Command) -> list[str]:
    """With the macro that torch's builds set, torch.h is another name for extension.h."""
    is_alias = "-DTORCH_API_INCLUDE_EXTENSION_H" in command.macros
    return ["torch/extension.h" if is_alias and name == "torch/torch.h" else name for name in names]


def _rank(names: Collection[str]) -> int:
    return next((rank for rank, name in enumerate(_LARGE) if name in names), len(_LARGE))


def _coming(build: Build, command: Command, all_are_new: bool) -> Iterator[set[str]]:
    """Yield the library headers of each other file that is still to be compiled with such flags."""
    listing = Path(build.work, "sources.json")
    groups: list[list[str]] = json.loads(listing.read_bytes()) if listing.exists() else []
    own = os.path.abspath(command.source)  # noqa: PTH100 - keeps links
    for source in {source for group in groups if own in group for source in group} - {own}:
        if source.endswith(CUDA_SUFFIXES) == command.is_hip:
            outline, includes = build.outline(source)
            if all_are_new or not record_path(build, outline).exists():
                yield includes


def _fits(header: Header, passes: Sequence[Pass], build: Build) -> bool:
    """Tell whether reading the header first leaves a file's meaning as it is."""
    if len(passes) != len(header.files):
        return False
    for one, files, initial in zip(passes, header.files, header.initial, strict=True):
        differing = {name for name, _ in one.initial.items() ^ initial.items()}
        if any(map(header.mentions, differing)):
            return False
        unread = set(files) - {f"{build.torch_include}/{_PYTHON_STUB}"}
        for each in one.includes:
            is_foreign = each.path and not each.path.startswith(f"{build.torch_include}/")
            if is_foreign and each.path not in unread:  # its macros might steer torch's headers
                return False
            if any(map(header.mentions, each.changed)) or each.tested & {*header.defined}:
                return False
            if not (unread := unread - each.files):
                break
        else:
            return False
    return True


def _make(
    build: Build, command: Command, passes: Sequence[Pass], group: Path, names: Sequence[str]
) -> Header | None:
    """Precompile these headers, unless that has failed before, or would not serve this file."""
    directory = group / digest_of([names, command.macros, command.directories])[:16]
    if directory.exists() or shutil.disk_usage(group).free < _ROOM_BYTES:
        return None
    directory.mkdir()
    path, language = directory / "torch.h", "hip" if command.is_hip else "c++-header"
    path.write_text("".join(f"#include <{name}>\n" for name in names))
    text = _run(command.argv("-E", "-dD", "-x", language, str(path)))
    if text is None:
        return None
    files = [sorted(one.files - {str(path)}) for one in passes_of(text, build)]
    words = set(re.findall(r"\w+", " ".join(flag.partition("=")[2] for flag in command.macros)))
    for name in set().union(*files):
        content = _LINE_COMMENT.sub(b"", Path(name).read_bytes())
        words.update(word.decode() for word in set(re.findall(rb"\w+", content)))
    header = Header(
        directory=str(directory),
        rank=_rank(names),
        words=f" {' '.join(words)} ",
        defined=sorted(defined_in(text).difference(*(one.initial for one in passes))),
        macros=[flag for flag in command.macros if macro_name(flag) in words],
        files=files,
        initial=[one.initial for one in passes],
    )
    if not _fits(header, passes, build):
        shutil.rmtree(directory)  # another file may do better with the same
        return None
    before = os.times()
    is_made = all(_run(argv) is not None for argv in _commands(header, command, build.archs))
    cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
    how = "precompiled" if is_made else "not precompiled"
    build.report(source=" ".join(names), how=how, is_hip=command.is_hip, cpu_s=cpu_s)
    if not is_made:
        return None
    (directory / "header.json").write_text(json.dumps(asdict(header)))
    return header


def _commands(header: Header, command: Command, archs: Sequence[str]) -> Iterator[list[str]]:
    path = f"{header.directory}/torch.h"
    if not command.is_hip:
        yield command.argv("-x", "c++-header", path, "-o", f"{path}.gch", macros=header.macros)
        return
    Path(header.directory, "passes").mkdir()
    emit = ("-S", "-Xclang", "-emit-pch", "-Xclang", "-fpch-instantiate-templates", "-x", "hip")
    for name in ("host", *archs):
        side = "--offload-host-only" if name == "host" else "--offload-device-only"
        output = f"{header.directory}/passes/{name}.pch"
        argv = command.argv(side, *emit, path, "-o", output, macros=header.macros)
        others = {f"--offload-arch={arch}" for arch in archs if name not in ("host", arch)}
        yield [word for word in argv if word not in others]


def _using(header: Header, command: Command) -> list[str]:
    """Put the header first. clang wants the very same -D, so the others go into a file."""
    lines = []
    for flag in command.macros:
        if not header.mentions(name := macro_name(flag)):
            head, has_value, value = flag[2:].partition("=")
            lines.append(f"#undef {name}\n")
            lines += [f"#define {head} {value if has_value else 1}\n"] * (flag[:2] == "-D")
    macros = Path(header.directory, f"macros-{os.getpid()}.h")
    macros.write_text("".join(lines), errors="surrogateescape")
    # From a directory, each of hipcc's passes takes the file that was made for it.
    first = (
        ["-Xclang", "-include-pch", "-Xclang", f"{header.directory}/passes"]
        if command.is_hip
        else ["-include", f"{header.directory}/torch.h"]
    )
    return command.argv(macros=[*header.macros, *first, "-include", str(macros)])


def _run(argv: Sequence[str]) -> bytes | None:
    done = subprocess.run(argv, capture_output=True, check=False)
    return done.stdout if done.returncode == 0 else None
