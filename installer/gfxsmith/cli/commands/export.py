"""Write an SBOM, a Dockerfile, or a uv project's settings."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gfxsmith.base.events import Note
from gfxsmith.cli.options import CACHE, ENVIRONMENT, REQUEST, Call, DryRun, command, require_consent

Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", dir_okay=False, help="Write it here. Default: standard output."),
]


@command(*ENVIRONMENT)
def sbom(call: Call, out: Out = None) -> None:
    """List an environment's packages as a CycloneDX SBOM."""
    from gfxsmith.base.files import publishing
    from gfxsmith.export.sbom import sbom

    document = sbom(call.settings, call.output.event)
    text = json.dumps(document, indent=2)
    if out:
        with publishing(out.absolute()) as pending:
            pending.write_text(f"{text}\n", encoding="utf-8")
        text = f"Wrote {out}, with {len(document['components'])} components"
    call.output.result({"sbom": document, "written": [out.absolute()] if out else []}, [text])


@command("components", *(name for name in REQUEST if name not in ("env", "into")), *CACHE)
def dockerfile(
    call: Call,
    out: Out = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="A Debian or Ubuntu image. Default: Debian's slim one."),
    ] = None,
    gfxsmith: Annotated[
        str | None,
        typer.Option(
            metavar="FROM",
            help="gfxsmith's wheel, clone, URL or requirement. Default: this one, as a wheel.",
        ),
    ] = None,
) -> None:
    """Write a Dockerfile that builds with no GPU."""
    from gfxsmith.export.dockerfile import export_dockerfile

    emit, file = call.output.event, out and out.absolute()
    made = export_dockerfile(call.settings, emit, base=base, gfxsmith=gfxsmith, out=file)
    if not gfxsmith:
        emit(Note(f"Wrote {made.image.tool_files[0]}; keep it with the Dockerfile."))
    lines = [f"Wrote {out}. Build it from this directory."] if out else made.text.splitlines()
    document = {"dockerfile": made.text, "base": made.image.base, "written": made.written}
    call.output.result(
        document | {"context": [*made.image.tool_files, *made.image.files]}, lines, verbatim=True
    )


@command(*ENVIRONMENT)
def uv(call: Call, dry_run: DryRun = False) -> None:
    """Make a uv project install this environment's ROCm torch and wheels."""
    from gfxsmith.export.uv_project import apply_export, plan_export

    export = plan_export(call.settings, call.output.event)
    diff, root = list(export.diff()), export.root
    document = {
        "project": root,
        "environment": export.environment.path,
        "diff": "".join(f"{line}\n" for line in diff),
        "wheels": list(export.wheels),
        "deleted": export.stale,
        "dry_run": dry_run,
        "written": [],
    }
    if export.is_empty:
        return call.output.result(document, [f"The uv project in {root} is up to date."])
    files = [f"Add {path.relative_to(root)}" for path in export.wheels]
    files += [f"Delete {path.relative_to(root)}" for path in export.stale]
    call.output.result(document, [*diff, *files])
    if dry_run:
        return None
    require_consent(call, f"Make these changes in {root}?")
    apply_export(export)
    lines = ["", "Done. Now run uv sync, and commit uv.lock with these files."]
    written = [*(edit.path for edit in export.edits), *export.wheels]
    return call.output.result({"written": written}, lines)


SUBCOMMANDS = {"sbom": sbom, "dockerfile": dockerfile, "uv": uv}
