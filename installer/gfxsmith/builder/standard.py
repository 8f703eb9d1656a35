"""Builds a wheel with the source's own build backend."""

import time
from pathlib import Path

from gfxsmith import proc
from gfxsmith.errors import BuildError, TimeLimitReached
from gfxsmith.logs.errors import first_error
from gfxsmith.model.job import BuildJob
from gfxsmith.model.toolchain import Limits
from gfxsmith.uv.commands import Uv


def build_with_backend(job: BuildJob, uv: Uv, limits: Limits) -> Path:
    left_s = None if limits.deadline is None else max(limits.deadline - time.monotonic(), 0)
    argv = uv.build_command(job.python, job.source, job.out)
    done = proc.run(argv, env=job.env, cwd=job.source, log=job.log, timeout_s=left_s)
    if done.timed_out:
        raise TimeLimitReached(
            f"the time limit came while {job.name} was building",
            hint="run again; with ccache installed, the files that were finished are kept",
            log=job.log,
        )
    wheels = list(job.out.glob("*.whl"))
    if not (done.ok and wheels):
        killed = "Killed" in done.output or done.status < 0
        raise BuildError(
            f"{job.name} did not build: {first_error(done.output)}",
            hint="if memory ran out, lower --jobs or --memory"
            if killed
            else "the log has the rest; --keep-failed keeps the build folder",
            log=job.log,
        )
    return wheels[0]
