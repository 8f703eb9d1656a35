"""Throwaway Debian roots, in which system commands may run. Each is an overlay on one base."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import tomli_w
from filelock import FileLock

from gfxsmith.base.files import json_digest, publishing
from tests.support.paths import CHECKOUT, DOWNLOADS
from tests.support.user import Ran

KERNEL = "6.1.0-30-amd64"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# The libraries of a Python, the other three package managers, and what makes their repositories.
_PACKAGES = (
    "python3 sudo ca-certificates curl gpg gpg-agent apt-utils rpm createrepo-c dnf zypper "
    "pacman-package-manager"
)
# Every mount and process ends with the command.
_APART = ["unshare", "--mount", "--cgroup", "--pid", "--fork", "--kill-child", "sh", "-euc"]


def base_root():
    """Made once, in a few minutes, and kept."""
    base = DOWNLOADS / f"debian-12-{json_digest(_PACKAGES)[:8]}"
    base.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{base}.lock"):
        if not base.exists():
            with publishing(base) as pending:
                _bootstrap(pending)
    return base


def _bootstrap(root):
    ask = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirrors = subprocess.check_output(ask, text=True).split() or ["http://deb.debian.org/debian"]
    script = f"""
        debootstrap --variant=minbase bookworm "$1" "$2"
        mount -t proc proc "$1/proc"
        chroot "$1" apt-get install -y --no-install-recommends {_PACKAGES}
        chroot "$1" apt-get clean
    """
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run([*_APART, script, "sh", root, mirrors[0]], env=env, check=True)


class Root:
    """`files` holds all that differs from the base. The directories in `lent` are read-only."""

    def __init__(self, folder):
        self.files = folder / "files"
        self.lent = {CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")}
        self._folder = folder
        self._base = base_root()
        for name in ("files/root", "work", "mounted"):
            (folder / name).mkdir(parents=True)
        (folder / "version").write_text(f"Linux version {KERNEL} (builder)\n")
        for name in ("hosts", "resolv.conf"):
            self.write(f"/etc/{name}", Path("/etc", name).read_text())

    def write(self, path, text):
        file = self.files / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def configure(self, path, **tables):
        self.write(path, tomli_w.dumps(tables))

    def run(self, script, *, status=0, user="root"):
        lend = "mkdir -p mounted{0}; mount --bind -o ro {0} mounted{0}; "
        enter = f"""
            mount -t overlay overlay -o lowerdir="$1",upperdir=files,workdir=work mounted
            mount -t proc proc mounted/proc
            mount -t devpts -o ptmxmode=666 devpts mounted/dev/pts
            mount --bind version mounted/proc/version
            {"".join(lend.format(shlex.quote(str(path))) for path in sorted(self.lent))}
            exec chroot mounted setpriv --reuid "$2" --regid "$2" --init-groups sh -euc "$3"
        """
        home = "/root" if user == "root" else f"/home/{user}"
        env = {"PATH": _PATH, "HOME": home, "GFXSMITH_RECIPES": "/srv/recipes"}
        env |= {"GFXSMITH_HOME": "/srv/home", "PYTHONPATH": str(CHECKOUT / "installer")}
        script = f'gfxsmith() {{ {shlex.quote(sys.executable)} -m gfxsmith "$@"; }}\n{script}'
        argv = [*_APART, enter, "sh", self._base, user, script]
        done = subprocess.run(
            argv,
            cwd=self._folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return Ran(status, done.stdout, done.stderr)

    def state(self):
        """Every file that was ever written, with the time at which it last was."""
        files = (path for path in self.files.rglob("*") if not path.is_dir())
        return {str(path.relative_to(self.files)): path.lstat().st_ctime_ns for path in files}
