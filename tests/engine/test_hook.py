import json
import time

import pytest

from gfxsmith.base.errors import BuildError, TimeLimitReached
from gfxsmith.base.events import Note, WarningEvent, discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import build_with_hook
from tests.support.engine import make_job

pytestmark = pytest.mark.needs("cc", "c++")

PRELUDE = "import json, sys\nreply = lambda it: json.dump(it, open(sys.argv[3], 'w'))\n"


def build(folder, script, limits=None, emit=discard, **changes):
    job = make_job(folder, **changes)
    job.hook.write_text(PRELUDE + script)
    return build_with_hook(job, limits=limits or Limits(), objects_dir=folder / "cache", emit=emit)


def test_a_hook_without_units_does_all_in_assemble(tmp_path):
    script = """
request = json.load(open(sys.argv[2]))
if sys.argv[1] == "describe":
    reply({"schema": 1, "notes": ["a note"]})
else:
    json.dump(request, open(request["out"] + "/x.whl", "w"))
    reply({"schema": 1, "wheel": request["out"] + "/x.whl", "cautions": ["a caution"]})
"""
    events = []
    limits = Limits(jobs=1, memory_bytes=2**27)
    wheel = build(tmp_path, script, limits, events.append, options={"head-dims": (64, 128)})
    expected = {"jobs": 1, "memory_bytes": 2**27, "options": {"head-dims": [64, 128]}}
    assert json.loads(wheel.read_text()).items() >= (expected | {"objects": []}).items()
    assert events == [Note("a note"), WarningEvent("a caution")]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("reply({'schema': 1, 'error': {'message': 'too wide'}}); sys.exit(3)", "^too wide$"),
        ("{}['missing']", "toy did not build: KeyError: 'missing'"),
        ("reply({'schema': 1}); sys.exit('error: late')", "did not build: error: late"),
        ("", "to describe cannot be used: it wrote none"),
        ("reply({'schema': 2})", "schema: Input should be 1"),
        ("reply({'schema': 1, 'unit': []})", "unit: Extra inputs"),
        ("reply({'schema': 1})", "made no wheel"),
    ],
)
def test_a_failed_hook_is_explained(tmp_path, script, message):
    with pytest.raises(BuildError, match=message) as failure:
        build(tmp_path, script)
    assert failure.value.log.is_file()


@pytest.mark.parametrize(
    ("group", "unit", "message"),
    [
        ({}, {"group": "other"}, "unknown group 'other'"),
        ({}, {"source": "/absent/a.c"}, "names /absent/a.c: No such file"),
        ({"trees": {"lib": "/absent"}}, {}, "names /absent: No such file"),
        ({"trees": {"../up": "."}}, {}, "not a plain relative name"),
        ({"trees": {"a": ".", "a/b": "."}}, {}, "'a/b' lies inside 'a'"),
        ({"compiler": "hipcc"}, {}, "with hipcc, which this build does not have"),
    ],
)
def test_a_wrong_description_is_explained(project, group, unit, message):
    project.group("kernels", **group)
    project.add("a", **unit)
    with pytest.raises(BuildError, match=message):
        project.build()


def test_a_unit_that_is_listed_twice_is_refused(project):
    project.add("a")
    project.add("a")
    with pytest.raises(BuildError, match=r"lists a\.c twice"):
        project.build()


def test_the_time_limit_stops_a_hook(tmp_path):
    with pytest.raises(TimeLimitReached, match="describe"):
        build(tmp_path, "import time; time.sleep(600)", Limits(deadline=time.monotonic() + 0.1))
