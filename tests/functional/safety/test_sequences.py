"""Seeded sequences of our commands and a user's, held against a model of what the user owns."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from gfxsmith.validate import run, smoke
from tests.support.index import wheel
from tests.support.kills import Point, kill_at
from tests.support.pips import Program, site_of, uv_command, uv_installs, uv_pip
from tests.support.user import User, python_says
from tests.support.world import gadget, venv

SEED = int(os.environ.get("SEQUENCE_SEED", 12))
PARTS, SEQUENCES, STEPS = 26, 8, 8
PLACES = ("share/mine", "etc/mine", "bin", "src/checkout", "", "SITE", "SITE/notes")


class World:
    """`files`, `packages` and `programs` are the model. `steps` is told when a check fails."""

    def __init__(self, folder, pypi, chance, closing):
        self.user, self.chance, self.closing = User(folder, pypi).has_clang(), chance, closing
        self.into, self.folder, self.number = chance.random() < 0.3, folder, 0
        self.env = venv(folder / "env-0") if self.into else folder / "env-0"
        self.files, self.packages, self.programs, self.recorded, self.steps = {}, {}, [], [], []
        self.install()

    @property
    def flags(self):
        return ["--into", self.env, "--yes"] if self.into else ["--env", self.env]

    def next_number(self):
        self.number += 1
        return self.number

    def next_recipe(self, code="", **keys):
        requires = self.chance.sample(["sympy", "fsspec"], self.chance.randrange(3))
        code = f"ANSWER = {self.next_number()}\n{code}"
        gadget(self.user, code=code, run={"requires": requires}, **keys)

    def next_package(self):
        name, version = self.chance.choice(["mine", "yours"]), f"{self.next_number()}.0"
        # uv leaves a module's byte code behind, and Python trusts it at an equal size and second.
        code = {f"{name}.py": f"def main(): print({version!r})" + "\n" * self.number}
        self.packages[name] = version
        return wheel(self.folder, name, version, code, scripts={name: f"{name}:main"})

    def path(self, name):
        return self.env / name.replace("SITE", str(site_of(Path())))

    def install(self):
        self.next_recipe()
        self.user.types("install", "gadget", *self.flags)

    def fail_to_install(self):
        self.next_recipe("raise ImportError")
        self.user.types("install", "gadget", *self.flags, status=6)

    def install_while_pip_runs(self):
        self.next_recipe(before=uv_command(self.env, "install", self.next_package()))
        self.user.types("install", "gadget", *self.flags)

    def kill_an_install(self):
        self.next_recipe()

        def work():
            self.user.types("install", "gadget", *self.flags)

        point = Point(self.chance.randrange(1, 110))
        assert kill_at(point, work, [self.env]) in (0, -signal.SIGKILL)

    def remove(self):
        if (site_of(self.env) / "gadget").exists():
            self.user.types("remove", "gadget", *self.flags)

    def roll_back(self):
        if not self.into:
            self.user.starts("rollback", *self.flags).communicate()

    def pip_install(self):
        uv_installs(self.env, self.next_package())

    def write(self):
        name = str(Path(self.chance.choice(PLACES), self.chance.choice("ab")))
        self.files[name], path = f"text {self.next_number()}", self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.chance.random() < 0.5:  # as an editor that saves by renaming does
            path.unlink(missing_ok=True)
        path.write_text(self.files[name])

    def pip_uninstall(self):
        if self.packages:
            uv_pip(self.env, "uninstall", self.packages.popitem()[0])

    def start_a_program(self):
        if not self.into and (source := site_of(self.env) / "gadget/__init__.py").exists():
            program = self.closing.enter_context(Program(self.env))
            self.programs.append((program, source.read_text()))
            self.recorded.append(program("sys.executable"))

    def move(self):
        if not (self.into or self.programs):
            new = self.folder / f"env-{self.next_number()}"
            subprocess.run(["cp", self.chance.choice(["-a", "-r"]), self.env, new], check=True)
            shutil.rmtree(self.env)
            self.env = new
            self.user.types("env", *self.flags)

    def step(self):
        ours = [self.install] * 4 + [self.fail_to_install, self.install_while_pip_runs]
        ours += [self.kill_an_install, self.kill_an_install, self.remove, self.roll_back]
        theirs = [self.write] * 4 + [self.pip_install] * 2 + [self.pip_uninstall]
        action = self.chance.choice([*ours, *theirs, self.start_a_program, self.move])
        self.steps.append(action.__name__)
        action()

    def check(self):
        code = "from importlib.metadata import distributions as every\n"
        code += "print([(each.name, each.version) for each in every()])"
        installed = eval(python_says(self.env, code))
        assert len(installed) == len(dict(installed))
        assert self.packages.items() <= dict(installed).items()
        python_says(self.env, "import gadget" if "gadget" in dict(installed) else "")
        for name, version in self.packages.items():
            assert subprocess.check_output([self.env / "bin" / name], text=True).strip() == version
        assert {name: self.path(name).read_text() for name in self.files} == self.files
        for program, source in self.programs:
            find = "__import__('importlib.util').util.find_spec('gadget').origin"
            assert program(f"open({find}).read()") == source
        assert all(Path(python).exists() for python in self.recorded)


@pytest.mark.parametrize(
    "part",
    [pytest.param(n, marks=pytest.mark.slow if n else pytest.mark.long) for n in range(PARTS)],
)
def test_nothing_of_the_users_is_ever_lost(tmp_path, pypi, monkeypatch, part):
    monkeypatch.setattr(run, "check_emulated", cache(smoke.check_emulated))
    for number in range(SEQUENCES):
        with ExitStack() as closing:
            chance = random.Random(f"{SEED} {part} {number}")
            world = World(tmp_path / str(number), pypi, chance, closing)
            for _ in range(STEPS):
                try:
                    world.step()
                    world.check()
                except BaseException as error:
                    error.add_note(f"sequence {number}, into={world.into}: {world.steps}")
                    raise
