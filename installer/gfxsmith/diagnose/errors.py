"""Classifies and cleans log lines, and finds the first real error, not its later echoes."""

import re
from collections.abc import Sequence

from gfxsmith.base.urls import redact_tokens

# Lines with which a driver repeats, or announces, that something below it failed.
_ECHO = re.compile(
    r"ninja: build stopped|CalledProcessError|Error compiling objects|linker command failed"
    r"|ld returned \d+ exit|returned non-zero|The build backend returned|Failed to build"
    r"|subprocess-exited-with-error|\bFAILED\b|\] Error \d|Failed building wheel"
    r"|completed with exit code|Traceback \(most|ERROR: Command errored out|failed to execute"
    r"|did not run successfully|did not complete successfully|failed to solve|Job failed"
    r"|metadata-generation-failed|Encountered error while|: recipe for target|ChildFailedError"
    r"|EngineCore (?:failed to start|encountered)|Engine core initialization failed"
    r"|\*\*\* (?:\[|Waiting|Deleting)|\d errors? generated"
)
_QUOTED = re.compile(
    r"\s*(?:[$+#] |\+{2,4} |>>> |// |\d*\s{0,9}\| {2,}|\d+ \| |File \")"
    r"|[\s\d│❱→>-]*(?:(?:raise|except|assert|echo|grep|return) |(?:print|if|elif)[ (])"
    # The numbered source of rich, IPython and Poetry, and a string on a line of its own.
    r"|\s*│ +(?:❱ +)?\d+ |[\s→]*\d+│|(?:[\s>-]*\d+ +| {8,})f?\"[^\"]*\",?$"
    # A shell's prompt, and the steps that Docker and GitHub announce.
    r"|(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+[: ][^\s$#]*[$#] "
    r"|(?:#\d+ \[[^\]]{1,60}\] |(?:Step|STEP) \d+/\d+ ?: )?RUN |Run \S"
)
# The test programs of configure, distutils and Meson, which are meant to fail at times.
_PROBE = re.compile(
    r"\bconftest\.c|\b(?:flagcheck|testfile)\.c|/tmp/?\w{1,20}/(?:test|a)\.c(?:pp)?\b|\btest\.c:\("
)
_WARNING = re.compile(
    r"\b(?:\w{0,30}Warning|warning|WARNING|WARN|[nN]ote|hint)\b[:\]\[ ]|level=(?:WARN|DEBUG)"
    r"|^[\s:]*(?:W: |W\d{4} |W \w+/|warn\()|\[W(?::onnxruntime|\d{3,4} )|##\[warning"
    r"|^\s*(?:INFO|DEBUG) \d\d-\d\d "
)
_HARMLESS = re.compile(
    r"fatal: (?:not a git repository|No names found|no tag exactly)|pip's dependency resolver"
    r"|amdgpu\.ids|Unable to register \w+ factory|Invalid plugin kind|\(ignored\)"
    r"|\bnvcc: (?:command )?not found|Could not detect ROCm (?:GPU architecture|warp size)"
    r"|Unable to load file: \w+_metadata\.tn\.model|dxgkio_\w+: Ioctl failed"
    r"|failed to load: libcuda\.so|module verification failed|MiB of pinned memory"
    r"|Failed to import Triton kernels|[NR]CCL INFO |Direct firmware load for \S+_mes_2\.bin"
    r"|^\s*-- |[eE]rror: (?:0|None|no error|hipSuccess)\b|error: \d*\.\d|\b0 FAILED"
    r"|cannot find -l(?:aio|cufile)\b|/hipconfig(?:\.pl)? line|\bnvidia-smi: (?:command )?not found"
    r"|Returned hipError|\b(?:[Rr]etrying|[Ww]ill retry)\b|\b(?:PASSED|XFAIL|SKIPPED)\b"
)
MAX_LINE = 400
# Every repeat has a bound, or is anchored, so that no line takes quadratic time.
COLOUR = re.compile(r"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)|\(B)")
COLOUR_BYTES = re.compile(COLOUR.pattern.encode())
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


# In the syntax that re and RE2 share.
ERROR = (
    r"(?:^|[\s:\]])(?:fatal error|fatal|FATAL|[eE]rror|ERROR|panic)(?: \w?\d+)?[:!]"
    r"|CMake Error|undefined reference to|: cannot find -l|No space left on device"
    r"|\w(?:Error|Exception)(?::|$)|: (?:command )?not found$|\bKilled$"
    r"|Segmentation fault|core dumped|Memory access fault|HW Exception|HSA_STATUS_ERROR"
    r"|error while loading shared|terminate called|Assertion (?:[`']|failed)|\*ERROR\*"
    r"|Fatal error|fatal +:|undefined symbol|cannot open shared|Unable to open /dev|Check failed"
    r"|GGML_ASSERT|Traceback \(most|\bAborted\b|(?:ROCm|HIP|CUDA|Cuda) error|error loading"
    r"|code=dumped|failed to execute|\w Failure: |amdgpu: .{0,40}\bfailed|\bVK_ERROR_"
    r"|level=ERROR|\[(?:ERROR|Error)\]|(?:^|\s)E: |\] Error \d|\.  Stop\.$|\bFAILED\b"
    "|^\\s*\N{MULTIPLICATION SIGN} "
    r"|\[E:onnxruntime|(?:^|\s)F\d{4} |Non-OK-status|\bhipError(?:No|Invalid|Out|Illegal)"
    r"|Illegal instruction|Bus error|panicked at|ERROR +(?:- |\d\d-\d\d |\| )"
    r"|: \*\*\* |: E \S+:\d+\]|(?:^|\s)E\d{4} \d|Error \[|Error response from"
    r"|\bld: cannot|failed to initialize (?:ROCm|HIP)|\w error +: "
    r"|(?:^|\s)ERROR {2,}\w|missing and no known|not found \(required by|\[enforce fail"
    r"|process has terminated|: Permission denied$|: Unknown command line argument"
    r"|^KeyboardInterrupt$|Exception during processing !!!|Memory critical error"
    r"|\d errors? generated|(?:^|\s)F \S+:\d+\]|\*\*\* SIG[A-Z]+|FATAL ERROR|(?:^|\s)Exception: "
    r"|(?:HIP|Cuda) failure|dlopen failed|: out of memory$|ih_fifo overflow|crashed at startup"
    r"|hsa_init [Ff]ailed|_STATUS_ERROR|dpkg: error|(?:^|\s)Err:\d|错误:|nothing provides "
    r"|relocation \S+ .{0,200}can ?not be used|HSA exception: |Unsupported OS: |runner crashed"
    r"|amdgpu: Failed to (?:evict|quiesce)|[Ff]ailed to load (?:the )?model"
)
_ERROR = re.compile(ERROR)


def is_quoted(line: str) -> bool:
    """Tell whether a line is code or a command, which may mention a failure that never occurred."""
    return bool(_QUOTED.match(line))


def is_probe(line: str) -> bool:
    """Tell whether a line is about a configure test program, which may fail harmlessly."""
    return bool(_PROBE.search(line))


def is_warning(line: str, above: Sequence[str] = ()) -> bool:
    """Tell whether a line is a warning. CMake says so in a heading, some lines above."""
    warning, error = _WARNING.search(line), _ERROR.search(line)
    if warning or error:
        return bool(warning and not (error and error.start() < warning.start()))
    headings = [text for text in above if "CMake Warning" in text or "CMake Error" in text]
    return bool(headings) and "CMake Warning" in headings[-1]


def is_excused(line: str, above: Sequence[str] = ()) -> bool:
    """Tell whether a line is no failure, whatever words it has."""
    return is_quoted(line) or bool(_HARMLESS.search(line)) or is_warning(line, above)


def is_error(line: str) -> bool:
    return not is_excused(line) and bool(_ERROR.search(line))


def is_echo(line: str) -> bool:
    """Tell whether a line only repeats a failure, and so says less than another error would."""
    return bool(_ECHO.search(line)) or is_probe(line)


def first_error(text: str) -> str:
    """Return the first error line with its continuation, or the last lines if there is none."""
    lines = [
        strip_prefix(line[: 4 * MAX_LINE]).strip() for line in COLOUR.sub("", text).splitlines()
    ]
    lines = [line for line in lines if line and not line.startswith("$ ")]
    found = [i for i, line in enumerate(lines) if is_error(line)]
    causes = [i for i in found if not is_echo(lines[i])] or found
    if not causes:
        return "\n".join(map(printable, lines[-3:])) or "it printed nothing"
    first = causes[0]
    return "\n".join(
        map(printable, lines[first : first + (3 if lines[first].endswith(":") else 1)])
    )


_PREFIX = re.compile(
    r"""(?:\s*(?:
        (?:[^\t]{1,80}\t){0,2}\ufeff?\[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}(?:Z|[+-][\d:]{4,5})?\]?
        (?:\ \d\d[OE]\+?(?=\ ))?                              # GitHub; GitLab and its stream
      | \[?\d\d:\d\d:\d\d(?:[.,]\d+)?\]? | \[\s*\d+\.\d+\]    # Jenkins; dmesg
      | [A-Z][a-z]{2}\ [ \d]\d\ [\d:]{8}\ \S+\ [^\s:]+:       # syslog
      | \#\d+\ \d+\.\d+ | \d+\.\d{1,3}(?=\ )                  # BuildKit
      | [a-z][\w.-]{1,80}\ +\|(?=\ |$)                        # Compose
      | \[(?:rank|default)\d+\]: | \[\d+,\d+\]<std\w+>:       # torchrun; mpirun
      | \d{1,4}:(?=\ (?!(?:AMD\ )?Radeon|gfx))                # srun and ctest
      | [a-z][\w.+-]{0,80}>(?=\ )                             # Nix
      | \([\w .]{1,80}\ pid=\d+(?:,\ ip=[\d.]+)?\)            # Ray and vLLM
      | ERROR\ \d\d-\d\d\ [\d:]{8}\ \[?[\w./]+:\d+\](?=\ {2,}|\ Traceback)
      | \[[a-zA-Z][\w-]{1,40}(?:\ configure)?\](?=\ {2,}|\ --\ )  # TheRock
      | \[std(?:out|err)\] | \#\#\[(?:error|group|section)\]
    )\ ?)*""",
    re.VERBOSE,
)


def strip_prefix(line: str) -> str:
    """Strip the timestamps and prefixes that CI systems and launchers add."""
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].rstrip()


def printable(line: str, around: str = "") -> str:
    """Make a line safe to print: no credentials or control codes, and cut near `around`."""
    line = " ".join(part.strip() for part in _CONTROL.sub("", line).split("\n"))
    line = redact_tokens(line)
    if len(line) <= MAX_LINE:
        return line
    start = min(max(line.find(around[:40]) - MAX_LINE // 2, 0), len(line) - MAX_LINE)
    end = start + MAX_LINE
    return ("..." if start else "") + line[start:end] + ("..." if end < len(line) else "")
