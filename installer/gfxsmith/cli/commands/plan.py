"""gfxsmith plan"""

from dataclasses import replace

from gfxsmith.cli.options import BUILD, REQUEST, Call, command
from gfxsmith.cli.render import plan_json, plan_lines


@command("components", *REQUEST, *BUILD, "locked", "bundle")
def main(call: Call) -> None:
    """Show what install would do, and why."""
    from gfxsmith.operations.plan import plan

    planned = plan(replace(call.settings, at_terminal=call.output.is_attended), call.output.event)
    call.output.result(plan_json(planned), plan_lines(planned))
