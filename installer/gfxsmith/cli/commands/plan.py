"""gfxsmith plan"""

from gfxsmith.cli.options import BUILD, REQUEST, Call, command
from gfxsmith.cli.render import plan_json, plan_lines


@command("components", *REQUEST, *BUILD, "locked", "bundle")
def main(call: Call) -> None:
    """Show what install would do, and why."""
    from gfxsmith.operations.plan import plan

    planned = plan(call.settings, call.output.event)
    call.output.result(plan_json(planned), plan_lines(planned))
