"""The CPU time of three CUDA extensions: gfxsmith's build beside pip's, and a build after an edit.

Run it in the rig. Both build the same sdists against the same torch, with the same compilers and
flags. The GPU code of the two builds is then compared, kernel by kernel.
"""

import argparse
import os
import re
import resource
import sys
import sysconfig
import zipfile
from collections import Counter
from pathlib import Path

from uv import find_uv_bin

from gfxsmith.base import proc
from gfxsmith.base.files import remove
from gfxsmith.builder.cuda_source import DATA
from gfxsmith.sources.archives import unpack
from tests.support.code_objects import code_objects
from tests.support.paths import RIG_DATA

ARCH = "gfx942"
VERSIONS = {"torch-spline-conv": "1.2.2", "torch-scatter": "2.1.2", "torch-cluster": "1.6.3"}
TARGET_RATIO = 2
# What gfxsmith sets by itself, and pip must be told. These three strip their libraries, for which
# gfxsmith adds -g0.
_HOST_FLAGS = f"{sysconfig.get_config_var('CFLAGS')} -g0"
FOR_PIP = {
    "FORCE_CUDA": "1",
    "PYTORCH_ROCM_ARCH": ARCH,
    "CFLAGS": _HOST_FLAGS,
    "CXXFLAGS": _HOST_FLAGS,
    "HIPCC_COMPILE_FLAGS_APPEND": f"-DGFXSMITH_WARPS_OF_32 -include {DATA / 'from-cuda.h'}",
}
_JOURNAL = re.compile(r"^gfxsmith: (\S+), ([\d.]+) s of CPU, (.*?): ", re.MULTILINE)


class Contest:
    def __init__(self, folder: Path, jobs: int) -> None:
        self.folder, self.venv, self.cache = folder, folder / "venv", folder / "home/cache"
        self.jobs = str(jobs)
        self.env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"GFXSMITH_HOME": str(folder / "home"), "MAX_JOBS": self.jobs}

    def cpu_s(self, *argv: str | Path, **variables: str) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        log = self.folder / "commands.log"
        done = proc.run(argv, env=self.env | variables, cwd=self.folder, log=log)
        if not done.ok:
            sys.exit(done.output[-4000:])
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def prepare(self) -> None:
        for name in ("venv", "pip-venv", "home", "pip", "edited", "wheels", "logs", "commands.log"):
            remove(self.folder / name)
        for name in ("wheels", "logs"):
            (self.folder / name).mkdir(parents=True)
        self.make_venv(self.venv)
        self.make_venv(self.folder / "pip-venv")  # gfxsmith's guard would stop pip in the other
        self.install("torch")

    def make_venv(self, venv: Path) -> None:
        packages = [next(RIG_DATA.glob("wheels/torch-*.whl")), "pip", "setuptools", "scipy"]
        self.cpu_s(find_uv_bin(), "venv", "--no-project", "--python", sys.executable, venv)
        self.cpu_s(find_uv_bin(), "pip", "install", "--python", venv, *packages)
        self.cpu_s(venv / "bin/python", "-c", "import torch.utils.cpp_extension")  # byte code

    def install(self, what: str | Path) -> float:
        words = ["install", what, "--into", self.venv, "--arch", ARCH, "--jobs", self.jobs]
        return self.cpu_s(sys.executable, "-m", "gfxsmith", *words)

    def cold(self, name: str) -> float:
        cpu_s = self.install(f"{name}=={VERSIONS[name]}")
        self.print_profile(name, "cold", cpu_s)
        wheel = self._file("wheels", name, "whl")
        (self.folder / "wheels" / wheel.name).hardlink_to(wheel)
        return cpu_s

    def after_an_edit(self, name: str) -> None:
        """Install from a directory with one more line in the smallest CUDA file, and go back."""
        unpack(self._file("downloads", name, "tar.gz"), source := self.folder / "edited" / name, ())
        path = min(source.rglob("*.cu"), key=lambda path: path.stat().st_size)
        path.write_text(f"{path.read_text()}\nint edited = 1;\n")
        self.print_profile(name, f"after an edit to {path.name}", self.install(source))
        self.install(f"{name}=={VERSIONS[name]}")

    def pip(self, name: str) -> float:
        flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-index", "-v"]
        flags += ["--target", str(self.folder / "pip" / name)]
        sdist, python = self._file("downloads", name, "tar.gz"), self.folder / "pip-venv/bin/python"
        return self.cpu_s(python, "-m", "pip", "install", *flags, sdist, **FOR_PIP)

    def same_kernels(self, name: str) -> str:
        (wheel,) = self.folder.glob(f"wheels/{name.replace('-', '_')}-*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(ours := self.folder / "pip" / f"{name}-by-gfxsmith")
        theirs, own = _kernels(self.folder / "pip" / name), _kernels(ours)
        return f"{len(theirs & own)} of {len(theirs)}"

    def print_profile(self, name: str, title: str, cpu_s: float) -> None:
        log = max(self.cache.glob(f"logs/{name}-*.log"), key=lambda path: path.stat().st_mtime)
        (self.folder / "logs" / f"{name} {title}.log").write_bytes(log.read_bytes())
        files, times = Counter[str](), dict[str, float]()
        for compiler, seconds, how in _JOURNAL.findall(log.read_text(errors="replace")):
            files[kind := f"{compiler}, {how}"] += 1
            times[kind] = times.get(kind, 0) + float(seconds)
        for compiler in ("c++", "hipcc"):  # it is in the time of the file that came first too
            if making := times.get(f"{compiler}, precompiled"):
                times[f"{compiler}, compiled with precompiled headers"] -= making
        print(f"\n{name}, {title}: {cpu_s:.0f} s\n\n| work | files | CPU |\n|---|---|---|")
        for kind in sorted(times):
            print(f"| {kind} | {files[kind]} | {times[kind]:.0f} s |")
        print(f"| the rest | | {cpu_s - sum(times.values()):.0f} s |", flush=True)

    def _file(self, kind: str, name: str, suffix: str) -> Path:
        return next(self.cache.glob(f"{kind}/*/{name.replace('-', '_')}-*.{suffix}"))


def _kernels(directory: Path) -> set[tuple[str, bytes]]:
    objects = (each for path in directory.rglob("*.so") for each in code_objects(path, ARCH))
    return {kernel for each in objects for kernel in each.kernels().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(VERSIONS))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=RIG_DATA / "extensions")
    given = parser.parse_args()
    contest, names = Contest(given.folder.resolve(), given.jobs), given.only or list(VERSIONS)
    contest.prepare()
    own = {name: contest.cold(name) for name in names}
    print("\n| extension | pip | gfxsmith | ratio | target | same kernels |\n" + "|---" * 6 + "|")
    for name in names:
        ratio = (baseline := contest.pip(name)) / own[name]
        figures = f"{baseline:.0f} s | {own[name]:.0f} s | {ratio:.2f}"
        met = "met" if ratio >= TARGET_RATIO else "MISSED"
        print(f"| {name} | {figures} | {met} | {contest.same_kernels(name)} |", flush=True)
    contest.after_an_edit(names[-1])


if __name__ == "__main__":
    main()
