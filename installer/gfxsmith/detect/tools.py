"""Asks the vendor tools, on machines whose sysfs shows no GPU: WSL and some sandboxes."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gfxsmith import proc
from gfxsmith.detect.found import Survey
from gfxsmith.detect.outputs.read import read_output
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import MASKS, OVERRIDE

TIMEOUT_S = 20
_ROCM_TOOLS = (("rocminfo",), ("offload-arch",), ("amdgpu-arch",), ("amd-smi", "static", "--asic"))
# Windows knows the card before ROCm is installed in WSL.
_ADAPTERS = "(Get-CimInstance Win32_VideoController).PNPDeviceID"
_WINDOWS_TOOLS = (("powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _ADAPTERS),)


def ask_tools(root: Path, table: ArchTable, environ: Mapping[str, str], *, wsl: bool) -> Survey:
    """The first answer that names a GPU. Tools run unmasked, as the masks are applied later."""
    env = {k: v for k, v in environ.items() if k not in MASKS and not k.startswith(OVERRIDE)}
    if wsl:
        env.setdefault("HSA_ENABLE_DXG_DETECTION", "1")
    search_path = os.pathsep.join(_folders(root, environ))
    failures = []
    for name, *arguments in _ROCM_TOOLS + (_WINDOWS_TOOLS if wsl else ()):
        if (program := shutil.which(name, path=search_path)) is None:
            continue
        finished = proc.run([program, *arguments], env=env, timeout_s=TIMEOUT_S)
        survey = read_output(finished.output, table, source=name)
        if survey and survey.gpus:
            return survey
        if finished.timed_out:
            failures.append(f"{name} gave no answer in {TIMEOUT_S} s")
        else:
            failures.append(survey.why_none if survey else f"{name} names no AMD GPU")
    place = "WSL has no driver topology" if wsl else "sysfs is hidden here"
    answers = "; ".join(failures) or "no rocminfo, offload-arch or amd-smi is installed to ask"
    return Survey("the vendor tools", why_none=f"{place}, and {answers}")


def _folders(root: Path, environ: Mapping[str, str]) -> Iterator[str]:
    yield from filter(None, environ.get("PATH", "").split(os.pathsep))
    trees = [Path(environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if environ.get(name)]
    for pattern in ("opt/rocm/core*", "opt/rocm", "opt/rocm-*"):
        trees += sorted(root.glob(pattern), reverse=True)
    for tree in trees:
        yield from (os.fspath(tree / folder) for folder in ("bin", "lib/llvm/bin", "llvm/bin"))
