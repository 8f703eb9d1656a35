"""Writes the facts that a bug report needs as Markdown, and scrubs private data from them."""

import re
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.urls import redact_tokens
from gfxsmith.diagnose.findings import Finding
from gfxsmith.doctor.build_tools import HIPCC_VARIABLES
from gfxsmith.doctor.context import LIBRARY_PATH, DoctorContext
from gfxsmith.doctor.driver import DETECTION, advice
from gfxsmith.hardware.host import MASKS, OVERRIDE

# Only what is listed is shown: any other variable or package may be private.
_VARIABLES = (
    *(*MASKS, OVERRIDE, DETECTION, *HIPCC_VARIABLES, LIBRARY_PATH, "LD_PRELOAD", "HSA_XNACK"),
    *("GPU_ARCHS", "PYTORCH_ROCM_ARCH", "FLASH_ATTENTION_TRITON_AMD_ENABLE", "MAX_JOBS"),
    *("HSA_ENABLE_SDMA", "TORCH_BLAS_PREFER_HIPBLASLT"),
)
_PACKAGES = re.compile(
    r"(pytorch-)?triton(-rocm)?|numpy|rocm(-sdk-.*)?|amd-torch.*|nvidia-cuda-runtime.*"
)
_USERS = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_HOSTS = ("HOSTNAME", "HOST", "NAME", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS(WOR)?D|_KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_SHORTEST_SECRET = 6
# A name as short as "al" is hidden only as a word of its own.
_SHORTEST_INSIDE_WORDS = 5
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\"]+")
_PUBLIC_URL = re.compile(r"https://(download\.pytorch\.org|[\w.]*repo\.amd\.com)/[\w./-]*")
_PATH = re.compile(r"(?<![\w>./*-])/[^\s:'\",;()]+")
_FLAG = re.compile(r"(?<![\w-])-[a-zA-Z]+(?=/)")  # as in -I/some/directory
_PUBLIC_PATH = re.compile(
    r"/(opt/rocm[\d.-]*|usr(/local)?/(s?bin|lib(64)?|include|src)|s?bin|lib(64)?|dev|sys|proc|etc"
    r"|var/lib/(dkms|shim-signed))(?![^/])"
)
# The end of a private path that tells what it is for, and nothing of whose it is.
_PUBLIC_END = re.compile(r"(/(site|dist)-packages/.*|/(bin|lib(64)?)(/(python|hipcc|lib)[^/]*)?)$")
_UUID = re.compile(r"GPU-[0-9a-f]{8,}", re.IGNORECASE)


def report(context: DoctorContext, findings: Sequence[Finding]) -> str:
    """Format the bug report. The caller must still scrub it."""
    lines = [f"## gfxsmith {version('gfxsmith')} doctor", "", "```"]
    lines += [f"{title + ':':13}{text}" for title, text in facts(context)]
    if environment := context.environment:
        lines += ["", "Packages:"]
        lines += (
            f"  {name} {found.version}"
            for name, found in sorted(environment.python.distributions.items())
            if _PACKAGES.fullmatch(name) or environment.component_of(name)
        )
    if names := [name for name in _VARIABLES if name in context.environ]:
        lines += ["", "Variables:", *(f"  {name}={context.environ[name]}" for name in names)]
    lines += ["", "Findings:" if findings else "No findings."]
    for each in findings:
        lines.append(f"  {each.cause} ({each.severity})")
        lines += (f"    {line}" for line in each.evidence.splitlines())
    return "\n".join([*lines, "```", ""])


def facts(context: DoctorContext) -> Iterator[tuple[str, str]]:
    """List what was examined, as (title, text)."""
    machine, rocm = context.machine, context.rocms.in_use
    guest = [machine.container and f"{machine.container} container", "WSL" * machine.wsl]
    yield "System", ", ".join(filter(None, [machine.name, *guest]))
    yield "Driver", str(context.driver) or "none is known"
    gpus = Counter(f"{gpu.name} ({gpu.arch})" for gpu in context.detection.gpus)
    counted = (f"{count} x {name}" if count > 1 else name for name, count in gpus.items())
    yield "GPUs", ", ".join(counted) or "no AMD GPU was found"
    if rocm:
        yield "ROCm", f"{rocm.version} in {rocm.entry}"
    if environment := context.environment:
        python = environment.python
        torch = f", torch {python.torch.version}" if python.torch else ""
        yield "Environment", f"{environment.path} (Python {python.full_version}{torch})"
    if context.is_for_nvidia:
        yield "Advice", "not examined, as it is set up for NVIDIA; give --arch to check it for AMD"
    elif doubts := advice(context):
        yield "Advice", "; ".join(f"{doubt.why}: {doubt.fix}" for doubt in doubts)


def scrubber(context: DoctorContext) -> Callable[[str], str]:
    """Return a function that hides user names, host names and secrets in text.

    Directories and URLs are hidden too, unless they are known to be public.
    """
    environ = context.environ
    placeholders = dict.fromkeys(_hosts(context), "<host>") | dict.fromkeys(
        _users(context), "<user>"
    )
    names = sorted(placeholders.keys() - {"", "root", "localhost"}, key=len, reverse=True)
    secrets = [
        value
        for name, value in environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    # A pattern cannot tell where a path with a space in it ends.
    directories = {entry for value in environ.values() for entry in value.split(":")}
    if context.environment:
        directories |= {str(context.environment.path), *map(str, context.environment.python.site)}
    searched = (
        entry for name in environ if name.endswith("PATH") for entry in environ[name].split(":")
    )
    secrets += [entry for entry in searched if "/" in entry[1:] and not entry.startswith("/")]
    spaced = [each for each in directories if each.startswith("/") and not _PATH.fullmatch(each)]

    def scrub(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "****")
        for directory in sorted(spaced, key=len, reverse=True):
            text = text.replace(directory, re.sub(r"[\s'\",;()]", "_", directory))
        text = _URL.sub(lambda url: url[0] if _PUBLIC_URL.fullmatch(url[0]) else "<url>", text)
        text = _UUID.sub("GPU-<id>", _PATH.sub(_path, _FLAG.sub(r"\g<0> ", text)))
        text = redact_tokens(text)
        for name in names:
            edge = "" if len(name) >= _SHORTEST_INSIDE_WORDS else "[a-z0-9<>]"
            word = rf"(?<!{edge}){re.escape(name)}(?!{edge})" if edge else re.escape(name)
            text = re.sub(word, placeholders[name], text, flags=re.IGNORECASE)
        return text

    return scrub


def _path(match: re.Match[str]) -> str:
    if _PUBLIC_PATH.match(match[0]) or match[0] in ("/usr", "/tmp"):
        return match[0]
    end = _PUBLIC_END.search(match[0])
    return f"<dir>{end[0] if end else ''}"


def _users(context: DoctorContext) -> Iterator[str]:
    yield context.machine.user
    yield from (context.environ.get(name, "").strip() for name in _USERS)
    if (home := Path(context.environ.get("HOME", ""))).parent.name in ("home", "Users"):
        yield home.name


def _hosts(context: DoctorContext) -> Iterator[str]:
    from_variables = (context.environ.get(name, "") for name in _HOSTS)
    for name in map(
        str.strip,
        (socket.gethostname(), read_text_or_empty(context.root / "etc/hostname"), *from_variables),
    ):
        yield from (name, name.partition(".")[0])
