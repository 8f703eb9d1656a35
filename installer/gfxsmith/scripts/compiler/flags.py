"""Translates command lines that were written for nvcc, and takes a compile command apart."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

CUDA_SUFFIXES = (".cu", ".hip")
SOURCE_SUFFIXES = (*CUDA_SUFFIXES, ".c", ".cc", ".cpp", ".cxx")
_HAS_VALUE = re.compile(
    r"-(o|x|[DUIB]|M[FTQ]|include|imacros|isystem|iquote|idirafter|isysroot|mllvm|target|X\w+)"
    r"|--(param|sysroot)"
)
# With these, a compiler reads or writes other files than sources, headers and one object.
_NOT_PLAIN = re.compile(
    r"@.*|-(E|S|M|MM|v|###|fsyntax-only|gsplit-dwarf|ftest-coverage|fstack-usage|include-pch)"
    r"|--?(save-temps|coverage|specs|fprofile|fauto-profile|fplugin|fdump|ftime-trace|fmodule).*"
    r"|-Wp,-M.*|--(genco|(cuda|offload)-(device|host)-only)"
)
_STANDARD = re.compile(r"-std=(c|gnu)\+\+(98|03|0x|1[147yz])")
_YEARS = {"98": 0, "03": 3, "0x": 11, "1y": 14, "1z": 17}


def for_hipcc(words: Sequence[str], nvcc: Mapping[str, Any]) -> list[str]:
    """Replace or leave out the flags that only nvcc has."""
    translated = []
    for flag in _joined(words, re.compile(nvcc["take-a-value"])):
        if host := re.fullmatch(r"--?(?:Xcompiler|compiler-options)=(.*)", flag):
            for each in re.findall(r"""-Wl,[^\s'"]+|[^\s,'"]+""", host[1]):
                translated += _replaced(each, nvcc["host-flags"])
        else:
            translated += _replaced(flag, nvcc["flags"])
    if "-fgpu-rdc" in translated:  # torch adds the opposite
        return [word for word in translated if word != "-fno-gpu-rdc"]
    return translated


def _joined(words: Sequence[str], takes_a_value: re.Pattern[str]) -> Iterator[str]:
    """Write each of nvcc's flags as one word, NAME=VALUE."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, _, value = word.strip().partition(" ")
        if takes_a_value.fullmatch(name) and (value or rest):
            yield f"{name}={value.strip() or rest.pop(0)}"
        elif word == "-Werror" and rest and re.fullmatch(r"[a-z]+(-[a-z]+)+|reorder", rest[0]):
            yield f"--Werror={rest.pop(0)}"
        elif word:
            yield word


def _replaced(flag: str, table: Mapping[str, Sequence[str]]) -> list[str]:
    for pattern, replacements in table.items():
        if match := re.fullmatch(pattern, flag):
            return [match.expand(replacement) for replacement in replacements]
    return [flag]


def with_standard(words: Sequence[str], oldest: int) -> list[str]:
    """Raise a C++ standard that is older than `oldest`."""

    def raised(word: str) -> str:
        old = _STANDARD.fullmatch(word)
        if old and (_YEARS[old[2]] if old[2] in _YEARS else int(old[2])) < oldest:
            return f"-std={old[1]}++{oldest}"
        return word

    return list(map(raised, words))


def with_rocm_libraries(words: Sequence[str], libraries: Mapping[str, Sequence[str]]) -> list[str]:
    """Link ROCm's libraries in place of CUDA's. One that is not used is not needed at run time."""
    translated, rest = [], list(words)
    while rest:
        word = rest.pop(0)
        word += rest.pop(0) if word == "-l" and rest else ""
        if word.startswith("-l") and word[2:] in libraries:
            names = [f"-l{name}" for name in libraries[word[2:]]]
            translated += ["-Wl,--push-state,--as-needed", *names, "-Wl,--pop-state"]
        else:
            translated.append(word)
    return translated


@dataclass(frozen=True)
class Command:
    """A command that compiles one source into one object.

    `macros` has its -D and -U, `directories` its -I, and `flags` all else that shapes the object.
    """

    compiler: Sequence[str]
    is_hip: bool
    source: str
    output: str
    depfile: str | None
    macros: Sequence[str]
    directories: Sequence[str]
    flags: Sequence[str]

    def argv(self, *last: str, macros: Sequence[str] | None = None) -> list[str]:
        chosen = self.macros if macros is None else macros
        return [*self.compiler, *self.directories, *chosen, *self.flags, *last]


def compile_command(compiler: Sequence[str], words: Sequence[str], is_hip: bool) -> Command | None:
    """Take a command apart, or return None if it does anything but compile one source."""
    if "-c" not in words or any(map(_NOT_PLAIN.fullmatch, words)):
        return None
    sources, macros, directories, flags, values = [], [], [], [], {}
    rest = list(words)
    while rest:
        word = rest.pop(0)
        value = [rest.pop(0)] if _HAS_VALUE.fullmatch(word) and rest else []
        if word in ("-o", "-MF", "-MT", "-MQ"):
            values[word] = "".join(value)
        elif word[:2] in ("-D", "-U"):
            macros.append("".join([word, *value]))
        elif word[:2] == "-I":
            directories.append("".join([word, *value]))
        elif not word.startswith("-"):
            sources.append(word)
        elif word not in ("-c", "-MD", "-MMD", "-MP"):
            flags += [word, *value]
    if len(sources) != 1 or not sources[0].endswith(SOURCE_SUFFIXES) or not values.get("-o"):
        return None
    if ("-MD" in words or "-MMD" in words) and "-MF" not in values:
        return None
    output, depfile = values["-o"], values.get("-MF")
    return Command(compiler, is_hip, sources[0], output, depfile, macros, directories, flags)


def macro_name(flag: str) -> str:
    """Return the name that a -D or -U is about."""
    return re.split(r"[=(]", flag[2:])[0]
