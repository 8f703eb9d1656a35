"""Makes torch show a GPU to a setup.py, and sends its builds through gfxsmith's compilers.

It is copied into a build's own venv as _gfxsmith_gpu, where a .pth file calls `install`. Each
module is patched when it is imported. The environment that is built for never has this.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_HEADERS = (".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp")
_USES_CUDA = re.compile(rb"\bcuda[A-Z]\w+|(ATen|c10)/cuda/|cuda_runtime")
_settings: dict[str, Any] = {}


class _Patcher:
    """An import hook that runs a function on a module as soon as that has been executed."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if (patch := self._patches.pop(name, None)) is None:
            return None
        try:
            spec: Any = find_spec(name)
        finally:
            self._patches[name] = patch  # the caller may only be asking whether it is there
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def install(settings: str) -> None:
    """Set the hooks up, from a JSON file."""
    if _settings:  # Python may read a .pth file twice
        return
    _settings.update(json.loads(Path(settings).read_bytes()))
    patches = {
        "torch": _show_a_gpu,
        "torch.utils.cpp_extension": _adapt_builds,
        "torch.utils.hipify.hipify_python": _watch_hipify,
        "urllib.request": _refuse_wheels,
    }
    for name in patches.keys() & sys.modules.keys():
        patches.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _Patcher(patches))


def _show_a_gpu(torch: Any) -> None:
    major, minor = _settings["capability"]
    cuda_version, archs = _settings["cuda_version"], _settings["archs"]
    device = SimpleNamespace(name=archs[0], gcnArchName=archs[0], major=major, minor=minor)
    device.warp_size, device.total_memory, device.multi_processor_count = _settings["lanes"], 0, 1
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": device.name,
        "get_device_properties": device,
        "get_arch_list": [f"sm_{major}{minor}"] if cuda_version else archs,
        "is_bf16_supported": True,
        "init": None,
        "set_device": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(answer))
    torch.backends.cuda.is_built = _answering(True)
    torch.version.cuda = cuda_version


def _answering(answer: object) -> Callable[..., object]:
    return lambda *arguments, **keywords: answer


def _adapt_builds(module: Any) -> None:
    module.CUDA_HOME = _settings["cuda_home"]
    join, make, command = module._join_rocm_home, module.CUDAExtension, module.BuildExtension
    build = command.build_extensions

    def join_rocm_home(*parts: str) -> Any:
        return _settings["hipcc"] if parts == ("bin", "hipcc") else join(*parts)

    def cuda_extension(name: str, sources: Any, *arguments: Any, **keywords: Any) -> Any:
        if not arguments and (more := _directories_to_hipify(keywords.get("extra_compile_args"))):
            keywords["include_dirs"] = [*(keywords.get("include_dirs") or ()), *more]
        return make(name, sources, *arguments, **keywords)

    def build_extensions(self: Any) -> Any:
        for extension in self.extensions:
            _skip_stripped_debug_info(extension)
        _list_sources(self.extensions)
        return build(self)

    module._join_rocm_home, module.CUDAExtension = join_rocm_home, cuda_extension
    command.build_extensions = build_extensions
    if _settings["cuda_version"] and hasattr(command, "_hipify_compile_flags"):
        rename = command._hipify_compile_flags

        def hipify_compile_flags(self: Any, extension: Any) -> None:
            """torch turns -DWITH_CUDA into -DWITH_HIP, but the source still asks for the first."""
            before = _flags(extension.extra_compile_args, "nvcc")
            rename(self, extension)
            after = _flags(extension.extra_compile_args, "nvcc")
            if lost := [f for f in before if f not in after and re.match(r"-D(?!__CUDA)", f)]:
                extension.extra_compile_args["nvcc"] = after + lost

        command._hipify_compile_flags = hipify_compile_flags


def _flags(given: Any, compiler: str) -> list[str]:
    """Return one compiler's part of an extension's extra_compile_args."""
    return list((given.get(compiler) if isinstance(given, dict) else given) or ())


def _directories_to_hipify(given: Any) -> list[str]:
    """Find the source's -I directories that hold CUDA. hipify looks only in include_dirs."""
    flags = _flags(given, "cxx") + _flags(given, "nvcc")
    named = dict.fromkeys(Path(flag[2:]).resolve() for flag in flags if re.match(r"-I.", flag))
    return [
        str(directory)
        for directory in named
        if directory.is_relative_to(Path.cwd())
        and any(
            path.suffix in _HEADERS and path.is_file() and _USES_CUDA.search(path.read_bytes())
            for path in directory.rglob("*")
        )
    ]


def _skip_stripped_debug_info(extension: Any) -> None:
    """Python's own CFLAGS have -g, whose work is lost if the link strips the library."""
    if "-s" in (extension.extra_link_args or ()):
        given = extension.extra_compile_args
        flags = [*_flags(given, "cxx"), "-g0"]
        extension.extra_compile_args = {**given, "cxx": flags} if isinstance(given, dict) else flags


def _list_sources(extensions: Sequence[Any]) -> None:
    """Tell the compilers which files are coming, in groups that could share precompiled headers."""
    groups: dict[str, list[str]] = {}
    for extension in extensions:
        for source in map(os.path.abspath, extension.sources):
            compiler = "nvcc" if source.endswith((".cu", ".hip")) else "cxx"
            flags = _flags(extension.extra_compile_args, compiler)
            shared = [flag for flag in flags if not flag.startswith(("-D", "-U", "-I"))]
            groups.setdefault(repr([compiler, shared]), []).append(source)
    Path(_settings["work"], "sources.json").write_text(json.dumps(list(groups.values())))


def _watch_hipify(module: Any) -> None:
    hipify = module.hipify

    def hipify_and_record(*arguments: Any, **keywords: Any) -> Any:
        # Where it renames a directory, it leaves behind the included files of unknown kinds.
        if len(arguments) < 3:
            keywords.setdefault(
                "extensions", (".cu", ".c", ".cc", ".cpp", ".cxx", ".in", *_HEADERS)
            )
        results = hipify(*arguments, **keywords)
        made = {getattr(result, "hipified_path", None): path for path, result in results.items()}
        with Path(_settings["work"], "hipified").open("a") as record:
            print(json.dumps({new: old for new, old in made.items() if new}), file=record)
        return results

    module.hipify = hipify_and_record


def hipify_files(root: str, sources: list[str], directories: list[str]) -> None:
    """Translate sources for a direct call of nvcc, and print their new paths."""
    from torch.utils.hipify import hipify_python

    paths = {source: os.path.abspath(source) for source in sources}  # noqa: PTH100 - as torch does
    results = hipify_python.hipify(
        project_directory=root,
        output_directory=root,
        header_include_dirs=[d for d in map(os.path.abspath, directories) if d.startswith(root)],
        includes=[f"{root}/*"],
        extra_files=list(paths.values()),
        is_pytorch_extension=True,
        hipify_extra_files_only=True,
    )
    print(json.dumps({given: results[path].hipified_path or path for given, path in paths.items()}))


def _refuse_wheels(module: Any) -> None:
    """Say that no prebuilt wheel exists. A setup.py that looks for one then builds."""
    open_url = module.OpenerDirector.open

    def open_unless_wheel(self: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
        url = getattr(request, "full_url", request)
        if re.match(r"https?://[^?#]*\.whl($|[?#])", url) and not _settings["network"]:
            raise module.HTTPError(url, 404, "gfxsmith builds it from its source", {}, None)
        return open_url(self, request, *arguments, **keywords)

    module.OpenerDirector.open = open_unless_wheel
