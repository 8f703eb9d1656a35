import json
import os
import subprocess
import sys
import venv
from itertools import count

import pytest

from gfxsmith.builder import from_cuda
from gfxsmith.builder.cuda_source import BuildScripts
from gfxsmith.engine.units import BuildJob
from gfxsmith.toolchain.toolchain import Toolchain


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Prepared:
    """A build directory as `build.from-cuda` leaves it, before the backend starts."""

    def __init__(self, root, cache, files, library, archs, hipcc, env):
        self.root, self.source = root, root / "source"
        write(self.source, files)
        write(root / "venv/target-0", library)
        venv.create(root / "venv", symlinks=True)
        site = next(root.glob("venv/lib/*/site-packages"))
        (site / "target.pth").write_text(str(root / "venv/target-0"))
        (root / "work").mkdir()
        job = BuildJob(
            *("thing", "1", "", None, self.source, root / "work", root / "out"),
            python=root / "venv/bin/python",
            env={"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1", **env},
            archs=archs,
            options={},
            toolchain=Toolchain("system", (), (), "", "rocm", {}, hipcc=hipcc),
            torch_identity="torch",
            host_identity="host",
            log=root / "log",
        )
        self.job = from_cuda.prepare(job, BuildScripts.of(self.source), cache, network=False)
        sources = [str(self.source / name) for name in files if name.endswith((".cpp", ".cu"))]
        (root / "work/sources.json").write_text(json.dumps([sources]))

    def run(self, *argv, status=0):
        pipes = {"capture_output": True, "text": True, "check": False}
        done = subprocess.run(argv, cwd=self.source, env=self.job.env, **pipes)
        assert done.returncode == status, done.stderr
        return done.stdout

    def compile(self, name, *flags, status=0):
        """Returns how the object came about."""
        tool = self.job.env["PYTORCH_NVCC" if name.endswith((".cu", ".hip")) else "CXX"]
        torch = f"-I{self.root}/venv/target-0/torch/include"
        self.run(tool, torch, "-c", name, "-o", f"{name}.o", *flags, status=status)
        return from_cuda.journal(self.job)[-1].how

    def result_of(self, name):
        """Links an object that has a main, and returns what it prints."""
        self.run(self.job.env["CXX"], f"{name}.o", "-o", "program")
        return self.run("./program")


@pytest.fixture
def prepared(tmp_path):
    """Each call makes another build directory. All share one cache."""
    numbers = count()
    echo = tmp_path / "hipcc"
    echo.write_text(f"#!{sys.executable}\nimport sys\nprint(*sys.argv[1:])\n")
    echo.chmod(0o755)

    def prepare(files, library=None, *, archs=("gfx942",), hipcc=echo, env=None):
        root = tmp_path / f"build-{next(numbers)}"
        return Prepared(root, tmp_path / "cache", files, library or {}, archs, hipcc, env or {})

    return prepare
