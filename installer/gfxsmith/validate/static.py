"""The checks that run no kernel: modules import, and files hold code for each arch."""

import glob
import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import UsageError, ValidationError
from gfxsmith.base.files import SCRIPTS_DIR, decode
from gfxsmith.binaries.scan import scan, scan_files
from gfxsmith.binaries.targets import CodeFit, Verdict
from gfxsmith.diagnose.errors import first_error
from gfxsmith.diagnose.search import load_rules
from gfxsmith.emulator.assembly import KernelFault
from gfxsmith.emulator.machine import symbol_bytes
from gfxsmith.validate.failures import describe_exit
from gfxsmith.validate.subject import Component, Outcome, Subject, failed, passed, skipped

SCHEMA = 1
MAX_FILE_BYTES = 2**20
# Without byte code, and from a network file system, importing torch takes minutes.
TIMEOUT_S = 600.0
_MAX_ERROR_CHARS = 600
KERNELS = {2: "split_qkv_b16", 4: "split_qkv_b32"}


@dataclass(frozen=True, slots=True)
class Kernel:
    """The smoke kernel for one arch. `code` was assembled from `text`."""

    arch: str
    compiler: str
    code: bytes
    text: str


def load_kernel(package: Path, arch: str) -> Kernel:
    """Load the smoke kernel for an arch, and check it against its manifest."""
    try:
        return _load(package, arch)
    except (KernelFault, UsageError) as error:
        hint = f"run `gfxsmith install split-qkv --arch {arch}`"
        raise ValidationError(str(error), hint=hint) from error


def _load(package: Path, arch: str) -> Kernel:
    compiler, hashes = _manifest(package / "manifest.json")
    if arch not in hashes:
        raise KernelFault(f"the smoke kernel was built for {', '.join(hashes)}, not for {arch}")
    paths = package / f"{arch}.hsaco", package / f"{arch}.s"
    code, text = map(_read_verified, paths, hashes[arch])
    if (targets := sorted(scan(paths[0]).targets)) != [arch]:
        raise KernelFault(
            f"{paths[0].name} has code for {', '.join(targets) or 'no GPU'}, not for {arch}"
        )
    for name in KERNELS.values():
        symbol_bytes(code, f"{name}.kd")
    return Kernel(arch, compiler, code, decode(text))


def _manifest(path: Path) -> tuple[str, dict[str, tuple[str, str]]]:
    """The compiler, and for each arch the hashes of the code and the text."""
    try:
        manifest = json.loads(_read(path))
        if manifest["schema"] != SCHEMA:
            raise KernelFault(
                f"{path} is of format {manifest['schema']}, and this gfxsmith reads {SCHEMA}"
            )
        hashes = {arch: (both["code"], both["text"]) for arch, both in manifest["sha256"].items()}
        return str(manifest["compiler"]), hashes
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise KernelFault(f"{path} is damaged") from error


def _read_verified(path: Path, sha256: str) -> bytes:
    data = _read(path)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise KernelFault(
            f"{path} has changed since it was built: its sha256 is not the manifest's"
        )
    return data


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise KernelFault(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**10} KiB")
        return path.read_bytes()
    except OSError as error:
        raise KernelFault(f"cannot read {path}: {error.strerror}") from error


def check_imports(subject: Subject, modules: Iterable[str]) -> dict[str, Outcome]:
    """Import the modules in order, in one child. If one ends it, another child does the rest."""
    outcomes: dict[str, Outcome] = {}
    waiting = list(dict.fromkeys(modules))
    while waiting:
        for module, error in zip(waiting, _try_imports(subject, waiting), strict=False):
            outcomes[module] = _outcome(subject, module, error)
        waiting = [module for module in waiting if module not in outcomes]
    return outcomes


def _outcome(subject: Subject, module: str, error: str | None) -> Outcome:
    """Some packages ask for a GPU as they load, which a machine that only builds cannot answer."""
    if not error:
        return passed(f"{module} imports")
    words = " ".join(error.split())[:_MAX_ERROR_CHARS]
    if not any(gpu.visible for gpu in subject.detection.gpus):
        no_gpu = next(fact for fact in load_rules().facts if fact.name == "no-gpu")
        if any(re.search(pattern, words) for pattern in no_gpu.match):
            return skipped(f"{module} cannot be imported without a GPU: {words}")
    return failed(f"import {module} failed: {words}")


def _try_imports(subject: Subject, modules: list[str]) -> list[str | None]:
    """An error or None for the first modules: at least one."""
    with tempfile.TemporaryDirectory(prefix="imports-", dir=subject.scratch) as directory:
        results = Path(directory, "results")
        results.touch()
        finished = proc.run(
            [subject.python, SCRIPTS_DIR / "imports.py", results, *modules],
            env={
                **subject.env,
                **({} if subject.may_write_bytecode else {"PYTHONDONTWRITEBYTECODE": "1"}),
            },
            cwd=Path(directory),
            timeout_s=TIMEOUT_S,
        )
        errors: list[str | None] = [json.loads(line) for line in results.read_bytes().splitlines()]
    if len(errors) == len(modules):
        return errors
    if finished.timed_out:
        return [*errors, f"it did not finish within {TIMEOUT_S:g} s"]
    return [
        *errors,
        f"Python ended ({describe_exit(finished.status)}): {first_error(finished.output)}",
    ]


def check_code(
    component: Component, pattern: str, site: Sequence[Path], archs: Sequence[str]
) -> dict[str, Outcome]:
    """Check, for each arch, that the files matching one `code` pattern hold code for it."""
    root, files = _installed(pattern, site)
    if not files:
        missing = failed(
            f"no file matches {pattern}, so this is not a ROCm build of {component.name} (a CPU or "
            f"CUDA one?). To fix it, run `{_fix(component)}`"
        )
        return dict.fromkeys(archs, missing)
    inspection = scan_files(files, root=root)
    return {arch: _judged(component, pattern, arch, inspection.verdict(arch)) for arch in archs}


def _installed(pattern: str, site: Sequence[Path]) -> tuple[Path | None, list[Path]]:
    """The matches in the first directory that has the package, which hides any later copy."""
    for directory in site:
        if _matches(pattern.partition("/")[0], directory):
            return directory, [path for path in _matches(pattern, directory) if path.is_file()]
    return None, []


def _matches(pattern: str, directory: Path) -> list[Path]:
    # Unlike Path.glob, this raises on no pattern that a recipe's author can write.
    return [directory / name for name in glob.glob(pattern, root_dir=directory, recursive=True)]  # noqa: PTH207


def _judged(component: Component, pattern: str, arch: str, verdict: Verdict) -> Outcome:
    """Others' libraries may keep some kernels for a few archs, or all of them somewhere else."""
    if verdict.fit is CodeFit.YES or (verdict.fit is CodeFit.PARTLY and not component.built):
        return passed(verdict.evidence)
    evidence = verdict.evidence
    if verdict.fit is CodeFit.HOST_ONLY:
        evidence = f"{pattern} holds no gfx code at all"
        if not component.built:
            return skipped(f"{evidence}, so it does not show which GPUs it serves")
    return failed(f"{evidence}. To fix it, run `{_fix(component)} --arch {arch}`")


def _fix(component: Component) -> str:
    return component.fix or f"gfxsmith install {component.name}"
