"""What an image's build needs from here: the project's files, the flags, and gfxsmith itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Note, Sink, WarningEvent
from gfxsmith.base.files import publishing, read_text
from gfxsmith.base.urls import redact, without_login
from gfxsmith.builder.backends import writing_wheel
from gfxsmith.catalog.load import BUNDLED
from gfxsmith.catalog.recipe import option_text
from gfxsmith.config.load import MANIFEST, load_settings
from gfxsmith.config.settings import Settings
from gfxsmith.lockfile.files import LOCK, PYLOCK
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.operations.project import read_listing
from gfxsmith.operations.replay import settings_of_lock
from gfxsmith.sources.directory import left_out_of
from gfxsmith.toolchain.downloaded import is_archive

# All that is read of a model's directory. Its weights stay behind.
_MODEL_FILES = ("*config.json", "params.json", "model_index.json", "*/config.json")
_PACKAGE = Path(__file__).parents[1]
_WHEEL_DIR = "gfxsmith-wheel"
_WHEEL = "Wheel-Version: 1.0\nGenerator: gfxsmith\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True, slots=True)
class Tree:
    """A project's directory, and what in it is not its source. An editable one `stays`."""

    path: str
    left_out: tuple[str, ...]
    stays: bool


@dataclass(frozen=True, slots=True)
class ImageContext:
    """The files, arguments and secret of an install in an image.

    Paths are relative to the project. `recipes` are those that `verify` reads later.
    """

    files: tuple[str, ...]
    recipes: tuple[str, ...]
    trees: tuple[Tree, ...]
    arguments: tuple[str, ...]
    cache_secret: str | None


def context_of(planned: InstallPlan, settings: Settings, emit: Sink) -> ImageContext:
    """Collect the build context of a plan, and warn of settings that cannot reach the image."""
    project = settings.project
    # What the image's gfxsmith will read by itself: the project's file, and no more.
    in_image = load_settings(environ={"GFXSMITH_HOME": os.devnull}, cwd=project)
    kinds = ("mirrors", "stacks", "packages")
    if private := [kind for kind in kinds if getattr(settings, kind) != getattr(in_image, kind)]:
        text = f"Your own {' and '.join(private)} are not in the Dockerfile. Pass them to the build"
        emit(Note(f"{text} in a {MANIFEST}: --secret id=settings,src=FILE."))
    remote = settings.cache if settings.cache and _is_remote(settings.cache) else None
    if settings.cache and not remote:
        emit(
            WarningEvent(
                f"an image's build cannot reach the shared cache {settings.cache}, a directory"
            )
        )
    if (project / MANIFEST).is_file() and _has_secrets(read_text(project / MANIFEST)):
        text = f"{MANIFEST} has a password or token, and is copied into the build stage"
        emit(WarningEvent(f"{text}; keep those in the secret netrc"))
    if not all(verdict.known for verdict in planned.translation.verdicts):
        text = "If a requirement turns out to need compiling, the image will lack the tools"
        emit(Note(f"{text}. Run gfxsmith lock, and export with --locked."))
    recipes = [step.recipe for step in planned.plan.steps]
    own = (recipe.folder for recipe in recipes if recipe.is_own and not recipe.extension)
    trees = (
        Tree(
            relative_to_project(recipe.folder, project),
            tuple(left_out_of(recipe.folder, settings.environ)),
            recipe.extension.is_live,
        )
        for recipe in recipes
        if recipe.extension and recipe.extension.directory
    )
    files = {relative_to_project(path, project) for path in _files(planned, settings)}
    return ImageContext(
        tuple(sorted(f for f in files if files.isdisjoint(map(str, Path(f).parents)))),
        tuple(sorted({relative_to_project(directory, project) for directory in own})),
        tuple(trees),
        tuple(_arguments(planned, settings, in_image)),
        remote and ("aws" if remote.lower().startswith("s3:") else "cache-token"),
    )


def relative_to_project(path: Path, project: Path) -> str:
    """Make a path relative to the project. COPY sees nothing outside, even through a link."""
    real, root = path.resolve(), project.resolve()
    if not real.is_relative_to(root):
        message = f"{path} is outside {project}, so an image's build cannot see it"
        raise UsageError(message, hint="copy it into the project")
    is_plain = path.is_relative_to(project) and ".." not in path.parts
    return str(path.relative_to(project) if is_plain else real.relative_to(root))


def without_secrets(url: str) -> str:
    """Strip a URL's login, which belongs in the secret `netrc`. Reject a URL with a token."""
    bare = without_login(url)
    if _has_secrets(bare):
        message = f"{redact(url)} holds a secret, which must not go into a Dockerfile"
        raise UsageError(message, hint="use an address that takes its login from ~/.netrc")
    return bare


def _files(planned: InstallPlan, given: Settings) -> Iterator[Path]:
    locks = planned.locks
    settings = settings_of_lock(given, locks.lock)[0] if locks else given
    names = (MANIFEST, LOCK, PYLOCK) if locks else (MANIFEST,)
    yield from filter(Path.exists, (settings.project / name for name in names))
    yield from settings.recipes
    for step in planned.plan.steps:
        source = None if step.recipe.bundled or step.recipe.extension else step.variant.source
        if source and source.path:
            yield step.recipe.folder / source.path
    yield from read_listing(settings).files
    if is_archive(settings.rocm) and "://" not in settings.rocm:
        yield Path(settings.rocm.partition("#sha256=")[0])
    for path in filter(Path.is_absolute, map(Path, settings.for_model)):
        if locks and not path.is_relative_to(settings.project):
            continue  # the lock has what it needs
        directory = path.parent if path.name == "model_index.json" else path
        found = [file for pattern in _MODEL_FILES for file in directory.glob(pattern)]
        yield from found or [path]


def _arguments(planned: InstallPlan, settings: Settings, in_image: Settings) -> Iterator[str]:
    """List the arguments for whatever the image would otherwise decide differently."""

    def differs(name: str) -> bool:
        return bool(getattr(settings, name) != getattr(in_image, name))

    def place(text: str | Path) -> str:
        is_path = Path(text).is_absolute()
        return (
            relative_to_project(Path(text), settings.project)
            if is_path
            else without_secrets(str(text))
        )

    plan = planned.plan

    def argument(text: str) -> str:
        path, bracket, extras = text.partition("[")
        return (
            f"./{place(path)}{bracket}{extras}" if text.startswith("/") else without_secrets(text)
        )

    yield from map(argument, settings.components) if differs("components") else ()
    yield from (f"--editable={argument(text)}" for text in settings.editable if differs("editable"))
    for name in filter(differs, ("extra", "group", "relax", "exclude", "cpu_only")):
        yield f"--{name.replace('_', '-')}={','.join(getattr(settings, name))}"
    if planned.locks:
        yield "--locked"
    else:
        yield from (f"--arch={','.join(settings.arch)}", f"--python={plan.python}")
        has_its_stack = plan.stack and not plan.stack.local
        yield from [f"--stack={plan.stack.name}"] if plan.stack and has_its_stack else ()
        for name, table in settings.options.items():
            for option, value in table.items():
                if in_image.options.get(name, {}).get(option) != value:
                    parts: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
                    yield f"--set={name}.{option}={','.join(map(option_text, parts))}"
        if differs("for_model"):
            yield from (f"--for-model={place(text)}" for text in settings.for_model)
        yield from ["--training"] if settings.training and differs("training") else ()
    yield from (f"--recipes={place(p)}" for p in settings.recipes if p not in in_image.recipes)
    if differs("requirements"):
        yield from (f"--requirements={place(path)}" for path in settings.requirements)
    if differs("rocm"):  # a directory is one in the image
        yield f"--rocm={place(settings.rocm) if is_archive(settings.rocm) else settings.rocm}"
    yield from (f"--{n}={getattr(settings, n)}" for n in ("driver", "kernel") if differs(n))
    if settings.cache and _is_remote(settings.cache):  # a token goes only to a named cache
        yield f"--cache={without_secrets(settings.cache)}"
    for name in ("gfx_override", "cache_read_only"):
        yield from [f"--{name.replace('_', '-')}"] if getattr(settings, name) else ()
    if settings.require:  # no build has a GPU
        yield f"--require={'compiled' if settings.require == 'gpu' else settings.require}"


def _has_secrets(text: str) -> bool:
    return redact(text) != text


def _is_remote(cache: str) -> bool:
    return "://" in cache and not cache.lower().startswith("file:")


# How gfxsmith itself gets into an image. It is on no index, so by default it packs itself.


@dataclass(frozen=True, slots=True)
class Tool:
    """gfxsmith as pip installs it: a requirement, and the project's files that it needs."""

    requirement: str
    files: tuple[str, ...] = ()


def tool_for(named: str | None, project: Path, *, with_s3: bool) -> Tool:
    """Resolve --gfxsmith: a wheel, a clone, a URL or a requirement. Default: its own wheel."""
    extras, text = "[s3]" if with_s3 else "", (named or "").strip()
    if not named:
        file = f"{_WHEEL_DIR}/{_stem()}-py3-none-any.whl"
        return Tool(f"./{file}{extras}", (file,))
    if "://" not in text and ("/" in text or text.endswith(".whl")):
        if not (path := project / Path(text).expanduser()).exists():
            raise UsageError(f"{path} does not exist", hint="give --gfxsmith a wheel or a clone")
        file = relative_to_project(path, project)
        return Tool(f"./{file}{extras}", (file,))
    is_bare_url = "://" in text and "@" not in text.partition("://")[0]
    try:
        requirement = Requirement(without_secrets(f"gfxsmith @ {text}" if is_bare_url else text))
    except InvalidRequirement:
        requirement = None
    if not requirement or requirement.name.lower() != "gfxsmith" or "file:" in str(requirement):
        raise UsageError(
            f"--gfxsmith cannot be {redact(text)!r}",
            hint="give a wheel or clone in the project, a URL, or gfxsmith==VERSION for your index",
        )
    requirement.extras |= {"s3"} if with_s3 else set()
    return Tool(str(requirement))


def write_own_wheel(path: Path) -> Path:
    """Pack the running gfxsmith as a wheel, so that the image has the locks' exact recipes."""
    own, info = distribution("gfxsmith"), f"{_stem()}.dist-info"
    members = {
        f"{top}/{file.relative_to(directory)}": file
        for top, directory in (("gfxsmith", _PACKAGE), ("gfxsmith/_recipes", BUNDLED))
        for file in directory.rglob("*")
        if file.is_file() and "__pycache__" not in file.relative_to(directory).parts
    }
    with publishing(path) as pending, writing_wheel(pending, info) as wheel:
        for name, file in sorted(members.items()):
            wheel.add(name, file.read_bytes())
        for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
            if text := own.read_text(name):
                wheel.add(f"{info}/{name}", text.encode())
        wheel.add(f"{info}/WHEEL", _WHEEL.encode())
    return path


def _stem() -> str:
    return f"gfxsmith-{distribution('gfxsmith').version}"
