"""Plans an install for an image that has no GPU and no ROCm, and writes its Dockerfile."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.base.files import publishing, read_text
from gfxsmith.base.urls import redact
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import LOCAL, ROCM
from gfxsmith.config.load import MANIFEST, ROCM_WORDS
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import ManagedEnvironment
from gfxsmith.environment.torch_guard import PINS
from gfxsmith.export.base_image import check_base, choose_base
from gfxsmith.export.build_context import ImageContext, Tree, context_of, tool_for, write_own_wheel
from gfxsmith.hardware.arch import Default
from gfxsmith.lockfile.files import has_locks, read_locks
from gfxsmith.lockfile.schema import Locks
from gfxsmith.operations import system
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.plan import InstallPlan, plan_for
from gfxsmith.planner.plan import Plan
from gfxsmith.system.needs import packages_of
from gfxsmith.toolchain.downloaded import is_archive

_ROCM_LOADS = ("libatomic", "libquadmath")
SYNTAX = "# syntax=docker/dockerfile:1"
HEADING = f"{SYNTAX}\n# Written by gfxsmith export dockerfile."
PROJECT, ROOT, HOME = "/project", "/opt/gfxsmith", "/var/lib/gfxsmith"
ENVIRONMENT, _TOOL, _CACHE = f"{ROOT}/env", f"{ROOT}/tool", f"{HOME}/cache"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_SECRETS = (
    "type=secret,id=netrc,target=/root/.netrc",
    f"type=secret,id=certificates,target={_CERTIFICATES}",
)
# All that is worth keeping between builds, but for the toolchains.
_CACHED = ("ccache", "downloads", "git", "objects", "uv", "wheels")
_APT = "apt-get install -y --no-install-recommends"
_TIDY = " && rm -rf /var/lib/apt/lists/*"
_LINKED = rf"""
# The Debian packages whose libraries the environment links to.
RUN find {ENVIRONMENT} -type f \( -name '*.so*' -o -perm -u+x \) -exec ldd {{}} + 2>/dev/null \
  | awk '$2 == "=>" && $3 ~ /^(\/usr)?\/lib/ {{ print $3 }}' | sort -u | xargs -r realpath \
  | sed -E 's|^(/usr)?|*|' | xargs -r dpkg-query --search \
  | sed -nE 's/^([^ :,]+)[:,].*/\1/p' | sort -u > /linked.txt"""


# The text of a Dockerfile. Users' words go into exec forms only, which no shell reads.


@dataclass(frozen=True, slots=True)
class Image:
    """Everything that goes into a Dockerfile.

    `running` and `building` are Debian packages, and `arguments` those of `gfxsmith install`.
    `tool` is gfxsmith as pip takes it. `tool_files` and `files` are copied from the project for
    the build, and `recipes` stay in the image. `cache_secret` is "aws" or "cache-token".
    """

    base: str
    running: Sequence[str]
    building: Sequence[str]
    tool: str
    tool_files: Sequence[str]
    files: Sequence[str]
    recipes: Sequence[str]
    arguments: Sequence[str]
    keeps_toolchain: bool = False
    constraints: str | None = None
    cache_secret: str | None = None
    trees: Sequence[Tree] = ()


def dockerfile(image: Image) -> str:
    """Render the image's three stages: base, build and final."""
    lines = [f"{HEADING} Building it needs no GPU.", *_base(image), *_build(image), *_final(image)]
    return "\n".join(lines) + "\n"


def _base(image: Image) -> Iterator[str]:
    if not re.fullmatch(r"[A-Za-z0-9][\w./:-]*(@sha256:[0-9a-f]{64})?", image.base, re.ASCII):
        message = f"{redact(image.base)!r} is not the name of an image"
        raise UsageError(message, hint="give --base one such as ubuntu:24.04")
    yield f"\nFROM {image.base} AS base"
    yield "ARG DEBIAN_FRONTEND=noninteractive"
    yield "# What it needs when it runs, or compiles on first use."
    yield _apt(image.running)
    yield f"ENV GFXSMITH_ENV={ENVIRONMENT} PATH=$PATH:{_TOOL}/bin"


def _build(image: Image) -> Iterator[str]:
    yield "\nFROM base AS build"
    yield "ARG DEBIAN_FRONTEND=noninteractive"
    yield _apt(image.building)
    yield f"ENV GFXSMITH_HOME={HOME} UV_PYTHON_INSTALL_DIR={ROOT}/python \\"
    yield f"    UV_LINK_MODE=copy PIP_CERT={_CERTIFICATES}"
    yield f"WORKDIR {PROJECT}"
    yield "ARG PIP_INDEX_URL"
    yield _run([], ["python3", "-m", "venv", _TOOL])
    yield from map(_copy, image.tool_files)
    pip = [f"{_TOOL}/bin/pip", "install", image.tool]
    yield _run(["type=cache,target=/root/.cache/pip", *_SECRETS], pip)
    yield from map(_copy, image.files)
    for tree in image.trees:  # its history may give it its version
        flags = _excludes(name for name in tree.left_out if name != ".git")
        yield _copy(tree.path).replace("COPY ", f"COPY {flags}", 1)
    yield from ("ARG GFXSMITH_JOBS", "ARG GFXSMITH_MEMORY")
    caches = [f"{_CACHE}/{name}" for name in _CACHED] if image.keeps_toolchain else [_CACHE]
    mounts = [*(f"type=cache,target={directory}" for directory in caches), *_SECRETS]
    mounts.append(f"type=secret,id=settings,target={HOME}/gfxsmith.toml")
    if image.cache_secret == "aws":
        mounts.append("type=secret,id=aws,target=/root/.aws/credentials")
        yield from ("ARG AWS_ENDPOINT_URL", "ARG AWS_REGION")
    elif image.cache_secret:
        mounts.append("type=secret,id=cache-token,env=GFXSMITH_CACHE_TOKEN")
    yield _run(mounts, ["gfxsmith", "install", *image.arguments])
    yield _LINKED.lstrip()


def _final(image: Image) -> Iterator[str]:
    yield "\nFROM base"
    yield "ARG DEBIAN_FRONTEND=noninteractive"
    yield "RUN --mount=type=bind,from=build,source=/linked.txt,target=/tmp/linked.txt \\"
    yield f"    apt-get update \\\n && xargs -r -a /tmp/linked.txt {_APT} \\\n{_TIDY}"
    for path in (ROOT, *[f"{_CACHE}/toolchains"] * image.keeps_toolchain):
        yield f"COPY --from=build {path} {path}"
    for path in image.recipes:
        yield f"COPY --from=build {_exec_form([f'{PROJECT}/{_copyable(path)}'] * 2)}"
    for tree in (tree for tree in image.trees if tree.stays):
        flags = _excludes({*tree.left_out, ".git", MANIFEST})
        yield f"COPY --from=build {flags}{_exec_form([f'{PROJECT}/{_copyable(tree.path)}'] * 2)}"
    yield f"ENV VIRTUAL_ENV={ENVIRONMENT} PATH={ENVIRONMENT}/bin:$PATH"
    if image.constraints:
        yield f"ENV UV_CONSTRAINT={ENVIRONMENT}/{image.constraints}"
    yield _run([], ["gfxsmith", "verify"])
    yield 'CMD ["python"]'


def _apt(packages: Sequence[str]) -> str:
    for name in packages:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.:=~-]*", name):
            raise UsageError(f"{name!r} is not a Debian package's name", hint="fix system.toml")
    return f"RUN apt-get update \\\n && {_APT} {' '.join(packages)} \\\n{_TIDY}"


def _run(mounts: Iterable[str], argv: Sequence[str]) -> str:
    return "RUN " + " \\\n    ".join([*(f"--mount={mount}" for mount in mounts), _exec_form(argv)])


def _copy(path: str) -> str:
    return f"COPY {_exec_form([f'./{_copyable(path)}'] * 2)}"


def _excludes(names: Iterable[str]) -> str:
    """Write COPY's flags. A ? stands for any character that a flag or a pattern would interpret."""
    patterns = {re.sub(r"[^\w./-]", "?", name) for name in names if "__pycache__" not in name}
    patterns |= {"**/__pycache__", "**/.netrc"}
    return "".join(f"--exclude={pattern} \\\n    " for pattern in sorted(patterns))


def _copyable(path: str) -> str:
    """Reject quotes, variables and patterns, which COPY interprets even in its JSON form."""
    if found := re.search(r"""["'$\\*?[]""", path):
        raise UsageError(
            f"a Dockerfile cannot copy {path!r}, as it contains {found[0]}", hint="rename it"
        )
    return path


def _exec_form(words: Sequence[str]) -> str:
    for word in words:
        if not word.isprintable():
            raise UsageError(
                f"{redact(word)!r} has a line break or another unprintable character",
                hint="a Dockerfile cannot hold that; leave it out",
            )
    return json.dumps(list(words), ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Exported:
    """A Dockerfile's text, its image, and the files that were written."""

    text: str
    image: Image
    written: tuple[Path, ...]


def export_dockerfile(
    settings: Settings,
    emit: Sink = discard,
    *,
    base: str | None = None,
    gfxsmith: str | None = None,
    out: Path | None = None,
) -> Exported:
    """Make the project's Dockerfile, with its directory as context. On error, write nothing."""
    if out and out.exists() and read_text(out).strip() and not read_text(out).startswith(HEADING):
        raise UsageError(
            f"{out} was not written by gfxsmith, and would be lost", hint="give --out a new name"
        )
    locks = read_locks(settings.project) if has_locks(settings.project) else None
    if locks and locks.lock.kept:
        raise UsageError(
            "the locks are for an environment with its own torch, and an image has none",
            hint="run gfxsmith lock without --into",
        )
    settings = replace(settings, into=None, locked=bool(locks))
    if settings.python and "/" in settings.python:
        raise UsageError(
            "an image cannot use this machine's Python", hint="give --python a version"
        )
    if not locks:
        found = archs_for(settings, None, emit, installing=True)
        archs = ("default",) if isinstance(found.arch, Default) else found.build_for
        settings = replace(settings, arch=archs)
    planned = _plan_image(settings, locks, base, emit)
    context = context_of(planned, settings, emit)
    tool = tool_for(gfxsmith, settings.project, with_s3=context.cache_secret == "aws")
    needs_git = "git+" in tool.requirement or any(".git" in t.left_out for t in context.trees)
    running, building = _packages(planned, settings, needs_git=needs_git)
    wheels = [step.wheel for step in locks.lock.steps if step.wheel] if locks else []
    image = Image(
        base=base or choose_base(planned.plan.python, wheels),
        running=running,
        building=building,
        tool=tool.requirement,
        tool_files=tool.files,
        files=context.files,
        recipes=context.recipes,
        arguments=context.arguments,
        keeps_toolchain=_keeps_toolchain(planned.plan),
        constraints=PINS if any(step.name == TORCH for step in planned.plan.steps) else None,
        cache_secret=context.cache_secret,
        trees=context.trees,
    )
    text, written = dockerfile(image), []
    check_base(image.base, wheels, emit)
    _warn_of_pins(locks, context, emit)
    if not gfxsmith:
        written.append(write_own_wheel(settings.project / tool.files[0]))
    if out:
        with publishing(out) as pending:
            pending.write_text(text, encoding="utf-8")
        written.append(out)
    return Exported(text, image, tuple(written))


def _plan_image(
    settings: Settings, locks: Locks | None, base: str | None, emit: Sink
) -> InstallPlan:
    """Plan the image's install. This machine's ROCm counts only if a system ROCm is asked for."""
    blank, stack = ManagedEnvironment(settings.env, settings.environ), locks and locks.lock.stack
    rocm = (locks and settings.rocm == "auto" and locks.lock.toolchain.rocm) or settings.rocm
    is_local = (settings.stack or stack or "").startswith(LOCAL) or rocm not in ROCM_WORDS
    on_machine = rocm == "system" or (is_local and not is_archive(rocm))
    hint = "give --base an image that has that ROCm, or use a stack that includes ROCm"
    if on_machine and not base:
        raise ResolveError("this asks for a ROCm on the machine, and Debian's has none", hint=hint)
    with TemporaryDirectory(prefix="gfxsmith-") as empty_root:
        if not on_machine:
            environ = {k: v for k, v in settings.environ.items() if not k.startswith("ROCM_")}
            settings = replace(settings, sysroot=Path(empty_root), environ=environ)
        planned = plan_for(blank, settings, emit, locks and _without_floors(locks))
    compiler = planned.plan.compiler
    if compiler and compiler.provider == "none" and not base:
        raise ResolveError(compiler.why, hint=hint)
    return planned


def _without_floors(locks: Locks) -> Locks:
    """Keep the planner from holding the wheels against this machine's glibc."""
    steps = tuple(
        step.model_copy(update={"wheel": step.wheel and replace(step.wheel, glibc=None, needs=())})
        for step in locks.lock.steps
    )
    return replace(locks, lock=locks.lock.model_copy(update={"steps": steps}))


def _packages(
    planned: InstallPlan, settings: Settings, *, needs_git: bool
) -> tuple[Sequence[str], Sequence[str]]:
    """List the Debian packages for running and for building. ROCm's own parts come with ROCm."""
    built = [step for step in planned.plan.steps if step.variant.source]
    names = [step.name for step in built]
    system.missing_prerequisites(planned, settings, names)  # refuses a name that nothing defines
    site, _, to_run = system.prerequisites_of_plan(planned, settings, ())
    to_build = list(system.prerequisites_of_plan(planned, settings, names)[2])
    pins = planned.locks.pins if planned.locks else ()
    needs_git |= any("git+" in text for text in planned.packages) or any("vcs" in p for p in pins)
    needs_git |= any("git+" in text for step in planned.plan.steps for text in step.requires)
    if needs_git or any(step.variant.source and step.variant.source.patches for step in built):
        to_build.append("git")

    def apt_packages(wanted: Iterable[str]) -> set[str]:
        rows = filter(None, map(site.facts.prerequisites.get, wanted))
        return {p for row in rows if row.part_of != "rocm" for p in packages_of(row, "apt", "3")}

    running = apt_packages(
        [*to_run, "ca-certificates", *(_ROCM_LOADS if planned.plan.stack else ())]
    )
    building = {"python3-venv", *apt_packages(to_build)} - running
    if any(s.variant.build.compiler == "hip" and not s.variant.build.hook for s in built):
        building.add("ccache")
    return sorted({"python3", *running}), sorted(building)


def _keeps_toolchain(plan: Plan) -> bool:
    """Keep it if something compiles on first use, or takes ROCm's libraries from it."""
    if not (plan.compiler and plan.compiler.provider in ("pip", "tarball")):
        return False
    is_the_runtime = plan.compiler.whole and not (plan.stack and ROCM in plan.stack.packages)
    return is_the_runtime or any(step.compiles_later for step in plan.steps)


def _warn_of_pins(locks: Locks | None, context: ImageContext, emit: Sink) -> None:
    steps = locks.lock.steps if locks else ()
    names = [step.name for step in steps if step.wheel and step.wheel.glibc]
    if names and not context.cache_secret:
        text = f"the image must build {', '.join(names)} again, and match the lock's hashes"
        emit(WarningEvent(f"{text}; give --cache an HTTP or S3 cache that has them"))
