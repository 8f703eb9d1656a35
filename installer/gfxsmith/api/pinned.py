"""Makes an environment's packages those of pylock.toml. Nothing is resolved."""

from functools import partial

from gfxsmith.api.packages import built_by, listed
from gfxsmith.api.plan import Planned
from gfxsmith.api.presence import has_pin
from gfxsmith.api.rivals import displaced_by, rivals_of
from gfxsmith.api.tools import Tools
from gfxsmith.events import Caution, Note, Sink, Started
from gfxsmith.install import keeping
from gfxsmith.install.requirements import needs_of
from gfxsmith.install.staging import Staging
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.pins import Pin, is_source
from gfxsmith.uv.order import Changes, Order


def differences(planned: Planned, python: Interpreter) -> tuple[list[Pin], list[str]]:
    """The pins that `python` lacks, and what gfxsmith once put there that the lock has not."""
    assert planned.locks is not None
    target, pins = planned.target, planned.locks.pins
    displaced = displaced_by(planned, *rivals_of(planned))
    missing = [p for p in pins if p["name"] in displaced or not has_pin(python, target, p)]
    wanted = {"pip", *built_by(planned.plan), *planned.locks.lock.kept, *(p["name"] for p in pins)}
    upgraded = map(python.distributions.get, target.record.upgraded if target.record else ())
    users = (*keeping.users_own(python, target.ours), *filter(None, upgraded))
    pending = [distribution for distribution in users if distribution.name not in wanted]
    for distribution in pending:  # what the user installed stays, and keeps what it needs
        wanted.add(distribution.name)
        needs = (python.find([name]) for name, _ in needs_of(python, distribution))
        pending += [d for d in needs if d and d.name not in wanted and d not in pending]
    own = [name for name, found in python.distributions.items() if found.own]
    return missing, [name for name in own if name not in wanted or name in displaced]


def install_pins(
    planned: Planned, staging: Staging, python: Interpreter, tools: Tools, emit: Sink
) -> None:
    assert planned.locks is not None
    missing, surplus = differences(planned, python)
    if loose := [p["name"] for p in missing if is_source(p) and not tools.is_pinned_whole(p)]:
        text = f"the lock does not pin the tools that build {listed(loose)}"
        emit(Caution(f"{text}; gfxsmith lock adds them"))
    _announce(planned, python, missing, surplus, emit)
    located = tools.pins.located(missing, python)
    replaced = (python.find([pin["name"]]) for pin in missing)
    if leaving := sorted({*surplus, *(found.name for found in replaced if found and found.own)}):
        staging.uninstall(leaving)
    if located:
        added = {pin["name"]: pin.get("version", "") for pin in located}
        emit(Started("installing", listed(list(added))))
        install = partial(staging.install, changes=Changes(added, {}))
        tools.resuming.install(install, Order((), pinned=located), added, python)


def _announce(
    planned: Planned, python: Interpreter, missing: list[Pin], surplus: list[str], emit: Sink
) -> None:
    assert planned.locks is not None
    locked = {pin["name"] for pin in planned.locks.pins} | built_by(planned.plan)
    users = {d.name: d.version for d in keeping.users_own(python, planned.target.ours)}
    if dropped := [name for name in surplus if name not in locked]:
        emit(Note(f"Removing what the lock does not have: {listed(dropped)}."))
    if planned.target.managed and (beside := [name for name in users if name not in locked]):
        emit(Note(f"Your own packages stay, though they are not in the lock: {listed(beside)}."))
    if taken := [f"{p['name']} {users[p['name']]}" for p in missing if p["name"] in users]:
        emit(Caution(f"the lock's packages replace your own {', '.join(taken)}"))
