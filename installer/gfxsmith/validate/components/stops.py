"""Why a call gave no result, from what torch raised or from how its process ended."""

import re

from gfxsmith.logs.errors import first_error
from gfxsmith.validate.components.child import Reply, Session
from gfxsmith.validate.outcome import Outcome, failed, skipped
from gfxsmith.validate.trouble import BY_HIP_ERROR, Trouble, ending

_MAX_QUOTE_CHARS = 400
_REFUSALS = frozenset({"RuntimeError", "ValueError", "AssertionError"})
# torch and Triton give HIP's description of an error, and seldom its name. The first match counts.
_BY_WORDS = {
    "out of memory": Trouble.OUT_OF_MEMORY,
    r"failed to find c\S* compiler|\.c', .* returned non-zero exit status": Trouble.NO_COMPILER,
    r"no \w+ gpus are available|no \w+-capable device|invalid device ordinal": Trouble.NO_DEVICE,
    "invalid device function|no kernel image|device kernel image is invalid": Trouble.NO_CODE,
    "illegal memory access|unspecified launch failure": Trouble.CRASH,
    **{rf"{name}\b": trouble for name, trouble in BY_HIP_ERROR.items()},
    r"hip error|cuda error|\[hip\]|blas_status_": Trouble.ERROR,
}
# What ROCm prints as it ends a process. Lists of files and notes on core dumps follow it.
_LAST_WORDS = {
    "rocBLAS error: Cannot read .*TensileLibrary|hipErrorNoBinaryForGpu": Trouble.NO_CODE,
    "Memory access fault|HSA_STATUS_ERROR": Trouble.CRASH,
}


def stop_of(session: Session, number: int) -> Outcome | None:
    """None if the call of this number returned."""
    if stop := unusable(session):
        return stop
    if number > len(session.replies):
        return skipped("not run, as an earlier call ended the process")
    if number == len(session.replies):
        return _death(session, "in this call")
    reply = session.replies[number]
    return _raised(reply, session) if reply.kinds else None


def refusal_of(session: Session, number: int) -> str | None:
    """What a call said, if it declined its arguments. A fault of the device is no refusal."""
    if number >= len(session.replies) or unusable(session):
        return None
    reply = session.replies[number]
    if _REFUSALS.isdisjoint(reply.kinds) or trouble_of(reply):
        return None
    return quoted(reply.error) or reply.kinds[0]


def unusable(session: Session) -> Outcome | None:
    """Why no call of this session counts, if none does."""
    greeting, place = session.greeting, session.place
    if greeting is None:
        return _death(session, "while the component was loading")
    if "Unavailable" in greeting.kinds:
        return skipped(greeting.error)
    if greeting.kinds:
        return _raised(greeting, session)
    if place.interpreted or not (place.arch and place.torch):
        return None
    if not greeting.hip:
        return failed(
            f"torch {greeting.torch} is not a ROCm build, so it cannot use this GPU. "
            "To fix it, run `gfxsmith install torch`"
        )
    if greeting.arch != place.arch:
        return failed(
            f"torch's {place.device} is a {greeting.arch}, not this {place.arch}. To fix it, set "
            "only one of ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES"
        )
    return None


def _death(session: Session, when: str) -> Outcome:
    trouble, said = last_words(session.finished.output)
    how = "stopped at the time limit" if session.hung else ending(session.finished.status)
    evidence = f"{how} {when}: {quoted(said)}" if said else f"{how} {when}"
    if session.place.device == "cpu":
        return failed(evidence)
    return (Trouble.HANG if session.hung else trouble).outcome(evidence)


def last_words(output: str) -> tuple[Trouble, str]:
    lines = output.strip().splitlines()
    for words, trouble in _LAST_WORDS.items():
        if said := next((line for line in lines if re.search(words, line)), None):
            return trouble, said
    return Trouble.CRASH, "".join(lines[-1:])


def _raised(reply: Reply, session: Session) -> Outcome:
    trouble, said = trouble_of(reply), reply.error.strip().partition("\n")[0]
    if trouble is None:
        return failed(f"{reply.kinds[0]}: {quoted(reply.error)}")
    if trouble is Trouble.NO_DEVICE and session.place.arch and not session.place.interpreted:
        trouble = Trouble.UNSEEN  # an absent or forbidden GPU stops at the smoke kernel
    if trouble is Trouble.NO_COMPILER and "CalledProcessError" in reply.kinds:
        said = first_error(session.finished.output)
    return trouble.outcome(quoted(said))


def trouble_of(reply: Reply) -> Trouble | None:
    if "STATUS_NOT_SUPPORTED" in reply.error:  # a BLAS library's way to decline a type
        return None
    found = (kind for words, kind in _BY_WORDS.items() if re.search(words, reply.error, re.I))
    return next(found, None)


def quoted(text: str) -> str:
    """One line. Of a long message, both ends: a compiler's has its reason last."""
    line, half = " ".join(text.split()), _MAX_QUOTE_CHARS // 2
    return line if len(line) <= _MAX_QUOTE_CHARS else f"{line[:half]} ... {line[-half:]}"
