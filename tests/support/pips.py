"""What a user does to an environment with tools of their own."""

import subprocess
import sys

from uv import find_uv_bin

_WAITER = """
import sys
print(flush=True)
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


def uv_pip(prefix, *words):
    argv = [find_uv_bin(), "pip", *words, "-q", "--no-cache", "--python", prefix]
    subprocess.run(argv, check=True)


def uv_installs(prefix, *wheels):
    uv_pip(prefix, "install", "--no-deps", *wheels)


def uv_command(prefix, *words):
    """As code for a recipe's build to run, so that it happens in the middle of an install."""
    argv = [find_uv_bin(), "pip", *map(str, words), "-q", "--no-cache", "--python", str(prefix)]
    return f"import subprocess; subprocess.run({argv!r}, check=True)"


def site_of(prefix):
    return prefix / f"lib/python3.{sys.version_info.minor}/site-packages"


class Program:
    """A Python that keeps running, and evaluates what it is asked."""

    def __init__(self, prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([prefix / "bin/python", "-B", "-c", _WAITER], **pipes)
        self.process.stdout.readline()

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return eval(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()
