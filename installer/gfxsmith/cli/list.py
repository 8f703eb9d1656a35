"""gfxsmith list"""

from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table


@command("recipes")
def main(call: Call) -> None:
    """List the components and the stacks."""
    from gfxsmith.api.catalog import catalog

    known = catalog(call.settings)
    components = [
        {"name": name, "summary": recipe.heading.summary, "variants": list(recipe.variant_names)}
        for name, recipe in known.recipes.items()
    ]
    stacks = [
        {
            "name": name,
            "rocm": s.rocm,
            "torch": s.version_of("torch"),
            "compiler": bool(s.toolchain),
        }
        for name, s in known.stacks.items()
    ]
    component_rows = [
        (name, r.heading.summary + (f" [{', '.join(r.variant_names)}]" if r.variant_names else ""))
        for name, r in known.recipes.items()
    ]
    stack_rows = [
        (
            name,
            f"torch {stack.version_of('torch') or '-'}",
            "brings its compiler" if stack.toolchain else "builds need a system ROCm",
        )
        for name, stack in known.stacks.items()
    ]
    lines = [paint("Components", bold=True), *table(component_rows), ""]
    lines += [paint("Stacks", bold=True) + ", in the order that they are tried", *table(stack_rows)]
    call.output.result({"components": components, "stacks": stacks}, lines)
