"""`doctor`: runs the checks, applies their fixes, and undoes those."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import GfxsmithError, InstallError, UsageError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.base.files import SCRIPTS_DIR, read_text_or_empty, remove_empty_parents
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.config.settings import Settings
from gfxsmith.diagnose.findings import Finding, Repair, Severity
from gfxsmith.doctor import build_tools, driver, libraries, runtime, torch
from gfxsmith.doctor.context import DoctorContext, EnvironmentFacts, UnusedCards, finding
from gfxsmith.doctor.driver import check_wsl
from gfxsmith.doctor.report import facts, report, scrubber
from gfxsmith.doctor.torch import check_tritons
from gfxsmith.environment import external, managed, torch_guard
from gfxsmith.environment.activation import variables_pth
from gfxsmith.environment.environment import ChangeOptions, Environment, ManagedEnvironment
from gfxsmith.environment.transaction import Transaction
from gfxsmith.hardware.host import MASKS
from gfxsmith.hardware.sysfs import NVIDIA_VENDOR, read_cards, read_topology
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import detect, driver_of
from gfxsmith.operations.environments import active_environment, changing, find_environment
from gfxsmith.operations.plan import plan_for
from gfxsmith.operations.services import Services
from gfxsmith.operations.system import cards_of, prerequisites, site_for
from gfxsmith.packages.interpreter import inspect_python
from gfxsmith.packages.uv import Changes, InstallSpec
from gfxsmith.scripts.journal import Journal
from gfxsmith.system.driver import DRIVER, driver_need
from gfxsmith.system.machine import Site
from gfxsmith.system.needs import NeedStatus

_TIMEOUT_S = 60
VARIABLES_FILE = "gfxsmith-doctor.pth"
# The journal of the last fix, with the files that it replaced, and a digest of what it left.
UNDO = ".gfxsmith-undo"
_DIGEST_FILE = "left"


@dataclass(frozen=True, slots=True)
class Examination:
    """Doctor's findings, likeliest first. `target` is None if only the machine was examined."""

    context: DoctorContext
    environment: Environment | None
    findings: tuple[Finding, ...]

    @property
    def facts(self) -> dict[str, str]:
        return dict(facts(self.context))

    def anonymous(self) -> tuple[str, list[Finding]]:
        """Return a report and the findings, without user names, host names or tokens."""
        scrub = scrubber(self.context)
        findings = [
            replace(
                f, evidence=scrub(f.evidence), fix=scrub(f.fix), commands=(*map(scrub, f.commands),)
            )
            for f in self.findings
        ]
        return scrub(report(self.context, self.findings)), findings


def doctor(settings: Settings, emit: Sink = discard) -> Examination:
    """Examine the machine, and the selected environment if there is one."""
    target = select_environment(settings, emit)
    if target and not target.managed and external.has_open_journal(target.path):
        context = _gather_context(settings, None)  # a partial install would give false findings
        unfinished = finding(
            "unfinished-install",
            f"{target.path} has the journal of an install, so its packages were not examined",
            "Wait for it to end. If it was killed, the next command there undoes it.",
            f"gfxsmith verify{flag_for(target)}",
        )
        return Examination(context, None, (unfinished, *examine(context)))
    context = _gather_context(settings, target)
    return Examination(context, target, tuple(examine(context)))


def select_environment(settings: Settings, emit: Sink) -> Environment | None:
    """Pick the named environment, else the active one, else gfxsmith's own if it exists."""
    if settings.into or settings.env_was_named:
        return find_environment(replace(settings, into=settings.into or settings.env))
    own = settings.env if (settings.env / "bin").exists() else None
    if not (path := active_environment(settings) or own):
        return None
    is_default = not (active_environment(settings) or path.is_relative_to(settings.data_dir))
    if is_default and not (managed.is_managed(path) and managed.is_trusted(path)):
        text = f"{path} has not been used here, and may have come with a clone"
        emit(
            WarningEvent(f"only the machine is examined: {text}; name it with --env to examine it")
        )
        return None
    try:
        return find_environment(replace(settings, into=path))
    except UsageError as error:
        emit(WarningEvent(f"only the machine is examined: {error.message}"))
        return None


def flag_for(target: Environment) -> str:
    """Return the flag that names the environment in a command, with a leading space."""
    return f" {target.flag}"


def _gather_context(settings: Settings, target: Environment | None) -> DoctorContext:
    site = site_for(settings)
    named = detect(settings).build_for if settings.arch else ()
    environ = _variables(target, settings) if target else settings.environ
    here = replace(settings, arch=(), environ=environ)
    detection = detect(here)
    bare = {name: value for name, value in environ.items() if name not in MASKS}
    sudo = "" if site.machine.is_root else "sudo "
    installer = f"{sudo}{site.manager.by_hand}" if site.machine.manager else ""
    temporary = Path(environ.get("TMPDIR") or tempfile.gettempdir())
    return DoctorContext(
        machine=site.machine,
        root=site.root,
        environ=environ,
        driver=driver_of(settings),
        detection=detection,
        unmasked=detect(replace(here, environ=bare)) if detection.masked else detection,
        idle=_unused_cards(site, installer),
        withheld=read_topology(site.root).withheld > 0,
        has_nvidia=_has_nvidia(site.root),
        named=named,
        installer=installer,
        scratch=() if settings.sysroot else (temporary, settings.cache_dir),
        environment=_environment_facts(target, settings) if target else None,
    )


def _variables(target: Environment, settings: Settings) -> Mapping[str, str]:
    """Return a program's variables there: after gfxsmith's activation and Python's .pth files."""
    environ = dict(target.environ)
    argv: proc.Argv = [target.python.executable, "-B", SCRIPTS_DIR / "variables.py"]
    with suppress(IndexError, ValueError):
        environ = json.loads(
            proc.run(argv, env=environ, timeout_s=_TIMEOUT_S).stdout.splitlines()[-1]
        )
    if target.managed:
        found = detect(replace(settings, arch=(), environ=environ))
        environ |= replace(target, environ=environ).variables(found)
    return environ


def _has_nvidia(root: Path) -> bool:
    """WSL shows no vendor on the bus, but mounts the libraries of the Windows driver."""
    is_on_the_bus = any(card.vendor == NVIDIA_VENDOR for card in read_cards(root))
    return is_on_the_bus or any(root.glob("usr/lib/wsl/lib/libcuda.so*"))


def _unused_cards(site: Site, installer: str) -> UnusedCards:
    cards = cards_of(site.root)
    # Firmware may turn an integrated GPU off beside a card, and that is no fault.
    has_served = any(card.served for card in cards)
    idle = {c.name: c.bound_to for c in cards if not (c.served or (has_served and c.integrated))}
    if not idle:
        return UnusedCards({})
    need = driver_need(DRIVER, site, cards)
    if need.status is NeedStatus.BLOCKED:
        return UnusedCards(idle, obstacle=need.detail)
    by_hand = f"{installer} {' '.join(need.packages)}" if need.packages else ""
    return UnusedCards(idle, install="gfxsmith system driver" if need.sources else by_hand)


def _environment_facts(target: Environment, settings: Settings) -> EnvironmentFacts:
    known, record = catalog(settings, target.record), target.record

    def component_of(distribution: str) -> str | None:
        recorded = record.components.items() if record else ()
        recipe = known.recipes.named(distribution)
        names = (name for name, installed in recorded if installed.distribution == distribution)
        return next(names, recipe.name if recipe else None)

    def stack_for(archs: Sequence[str]) -> str | None:
        request = replace(settings, components=(TORCH,), arch=tuple(archs), into=None, offline=True)
        request = replace(request, python=target.python.version, packages=(), requirements=())
        request = replace(request, editable=(), group=())
        with suppress(GfxsmithError):  # the install will say why there is none
            stack = plan_for(
                ManagedEnvironment(target.path, target.environ), request, discard
            ).plan.stack
            return stack.name if stack else None
        return None

    return EnvironmentFacts(
        path=target.path,
        python=target.python,
        flag=flag_for(target),
        archs=record.archs if record else (),
        ours=target.ours,
        stacks=tuple(known.stacks.values()),
        prerequisites=prerequisites(settings, ("cc", "python-headers"), target.python),
        component_of=component_of,
        stack_for=stack_for,
        harmful=torch_guard.harmful_files(known.recipes[TORCH].variants[0], target.python),
    )


def examine(context: DoctorContext) -> list[Finding]:
    """Run every check, in the order a program would hit the problems. Errors sort first."""
    found = dict.fromkeys(_findings(context))
    return sorted(found, key=lambda finding: finding.severity is not Severity.ERROR)


def _findings(context: DoctorContext) -> Iterator[Finding]:
    if context.is_for_nvidia:
        return
    environment = context.environment
    yield from driver.check_driver(context)
    yield from driver.check_bus(context)
    yield from driver.check_access(context)
    if environment:
        yield from torch.check_torch(context, environment)
    yield from check_wsl(context)
    yield from runtime.check_conda(context)
    yield from runtime.check_releases(context)
    yield from runtime.check_override(context)
    yield from runtime.check_masks(context)
    yield from runtime.check_integrated(context)
    if environment:
        yield from runtime.check_runtime(context, environment)
        yield from libraries.check_system_libraries(context, environment)
        yield from torch.check_extensions(context, environment)
        yield from libraries.check_cuda_builds(context, environment)
        yield from runtime.check_code(context, environment)
        yield from check_tritons(context, environment)
        yield from build_tools.check_tools(context, environment)
    yield from runtime.check_rocblas(context)
    yield from driver.check_fit(context)
    yield from build_tools.check_compiler(context)
    yield from build_tools.check_disks(context)


def fix(
    target: Environment, repairs: Sequence[Repair], settings: Settings, emit: Sink = discard
) -> str:
    """Apply the repairs, all or none, and return the command that undoes them."""
    seen = target.python
    with changing(replace(settings, into=seen.executable), emit, target) as now:
        if now.python.distributions != seen.distributions:
            raise InstallError(
                f"{target.path} changed while it was examined", hint="run gfxsmith doctor again"
            )
        uv = Services(settings, emit).uv
        if target.managed:
            with now.transaction(uv, emit, ChangeOptions(settings.cache_dir)) as transaction:
                _apply(repairs, transaction, target)
            return f"gfxsmith rollback{flag_for(target)}"
        undo_dir = seen.prefix / UNDO
        with external.journalled(
            seen, uv, settings.cache_dir, while_in_use=True, keep_at=undo_dir
        ) as transaction:
            _apply(repairs, transaction, target)
        (undo_dir / _DIGEST_FILE).write_text(external.packages_digest(seen))
    return f"gfxsmith doctor --undo{flag_for(target)}"


def undo(settings: Settings, emit: Sink = discard) -> Path:
    """Restore what the last fix replaced, in an environment that has no generations."""
    if not (target := select_environment(settings, emit)):
        raise UsageError("there is no environment to undo a fix in", hint="name one with --into")
    if target.managed:
        message = f"--undo does not apply to {target.path}, where each fix is a new generation"
        raise UsageError(message, hint=f"run gfxsmith rollback{flag_for(target)}")
    undo_dir = target.path / UNDO
    with external.locked_environment(target.python, emit, settings.limits.deadline):
        if not Journal(undo_dir).is_open:
            hint = "only the last gfxsmith doctor --fix is kept"
            raise UsageError(f"there is no fix to undo in {target.path}", hint=hint)
        if read_text_or_empty(undo_dir / _DIGEST_FILE) != external.packages_digest(target.python):
            raise UsageError(
                f"the packages in {target.path} have changed since the fix",
                hint=f"undoing it could damage them; delete {undo_dir} to free its space",
            )
        external.undo(target.python, undo_dir)
    return target.path


def _apply(repairs: Sequence[Repair], transaction: Transaction, target: Environment) -> None:
    python, staged = target.python, inspect_python(transaction.python, target.environ)

    def in_staging(path: Path) -> Path:
        for real, place in ((python.purelib, staged.purelib), (python.scripts, staged.scripts)):
            if path.is_relative_to(real):
                return place / path.relative_to(real)
        return staged.prefix / path.relative_to(python.prefix)

    for repair in repairs:
        files = [in_staging(python.prefix / path) for path in repair.delete]
        transaction.delete([path for path in files if path.is_symlink() or path.exists()])
        remove_empty_parents(files, staged.purelib)
        if repair.variables:
            path = staged.purelib / VARIABLES_FILE
            earlier = path.read_text() if path.exists() else ""
            transaction.write(path, earlier + variables_pth(repair.variables))
        if wanted := repair.download:
            spec = InstallSpec([str(wanted)], wanted.index, owned=frozenset([wanted.name]))
            transaction.install(spec, Changes({wanted.name: wanted.version}, {}))
