"""The results so far, as Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks.ck_build.figures import Estimate, Stratum
from benchmarks.ck_build.full import GIB_PER_CORE
from benchmarks.ck_build.state import State

Row = Sequence[object]


def report(state: State) -> str:
    sections = [
        (("case", "target", "result", "met"), _targets(state)),
        (("upstream's files", "count", "sampled", "CPU s each", "range"), _upstream_rows(state)),
        (("our full build", "files", "batches", "sampled", "CPU s", "range"), _full_rows(state)),
        (("one model", "CPU s", "wall s", "compilers' s", "peak", "compiled"), _slice_rows(state)),
        (("cold batch", "files", "start s", "wall s", "CPU s", "peak MiB"), _cold_rows(state)),
        (("both ways", "files", "batches", "upstream s", "ours s", "gain"), _both_ways_rows(state)),
        (("SIMULATED cores", "GiB", "batches", "CPU hours", "minutes"), _simulated_rows(state)),
    ]
    return "\n\n".join(filter(None, (_table(head, rows) for head, rows in sections)))


def _strata(
    samples: dict[str, Any], values: dict[str, float], size: str, weight: str
) -> list[Stratum]:
    """None at all until every draw has been measured."""
    if not all(drawn in values for sample in samples.values() for drawn in sample["drawn"]):
        return []
    return [
        Stratum(name, sample[size], sample[weight], [values[drawn] for drawn in sample["drawn"]])
        for name, sample in samples.items()
    ]


def _upstream(state: State) -> list[Stratum]:
    values = {stem: each["cpu_s"] for stem, each in state["upstream"].items()}
    return _strata(state["upstream sample"], values, "files", "files")


def _full(state: State) -> list[Stratum]:
    ratios = {key: each["cpu_s"] / each["estimate_s"] for key, each in state["batches"].items()}
    return _strata(state["full sample"], ratios, "batches", "estimate_s")


def _targets(state: State) -> Iterator[Row]:
    cases = state["slices"]
    if _upstream(state):
        theirs = Estimate.of(_upstream(state))
        yield "upstream's build (estimate)", "", f"{theirs:,.0f} CPU s", ""
        if _full(state):
            describing = Stratum("describe", 1, state["full"]["describe_cpu_s"], [1])
            ours = Estimate.of([*_full(state), describing])
            gain = theirs.over(ours)
            result = f"{ours:,.0f} CPU s: {gain:.1f}x less"
            yield "every reachable kernel, cold (estimate)", "13x less", result, gain.value >= 13
        if "host_us" in state["first use"]:
            yield from _first_use_targets(state, theirs)
        if cold := cases.get("cold"):
            gain = theirs.over(Estimate(cold["cpu_s"], 0))
            result = f"{cold['cpu_s']:.0f} CPU s: {gain:.0f}x less"
            yield "one model, cold", "300x less", result, gain.value >= 300
    if case := cases.get("new torch"):
        met = {batch["group"] for batch in case["batches"]} == {"glue", "philox"}
        yield "after a torch upgrade", "only the glue", _compiled(case), met
    if case := cases.get("second type"):
        met = {batch["group"] for batch in case["batches"]} == {"fwd-d128-fp16", "dispatch"}
        yield "adding a second type", "only new kernels and dispatchers", _compiled(case), met
    if case := cases.get("another folder"):
        met = not case["batches"] and case["wall_s"] < 30
        result = f"{_compiled(case)}, {case['wall_s']:.0f} s"
        yield "another folder, wheel deleted", "no kernel; under 30 s", result, met
    if cold := cases.get("cold"):
        yield from _utilisation(cold)


def _first_use_targets(state: State, theirs: Estimate) -> Iterator[Row]:
    facts = state["first use"]
    install_s, (loaded_us, linked_us) = facts["install"]["cpu_s"], facts["host_us"]
    with_kernels_s = install_s + sum(cpu_s for _, cpu_s in facts["kernels"])
    for case, cpu_s, target in (
        ("a first-use install", install_s, 1500),
        (f"that, and a Llama's {len(facts['kernels'])} kernels", with_kernels_s, 1000),
    ):
        gain = theirs.over(Estimate(cpu_s, 0))
        yield (
            case,
            f"{target:,}x less",
            f"{cpu_s:.0f} CPU s: {gain:,.0f}x less",
            gain.value >= target,
        )
    for number, (name, cpu_s) in enumerate(facts["kernels"], 1):
        if name in state["upstream"]:
            theirs_s = state["upstream"][name]["cpu_s"]
            result = f"{cpu_s:.1f} of {theirs_s:.1f} CPU s: {cpu_s / theirs_s:.2f}"
            yield f"kernel {number} at first use", "under a third", result, cpu_s < theirs_s / 3
    result = f"{loaded_us:.2f} against {linked_us:.2f} us: {loaded_us / linked_us - 1:+.1%}"
    yield "host time of a loaded kernel", "within 5%", result, loaded_us <= 1.05 * linked_us


def _utilisation(cold: dict[str, Any]) -> Iterator[Row]:
    """A slot is occupied while a compiler runs, even if other programs take its core."""
    runs = [batch["usage"] for batch in cold["batches"]]
    ends = [run["started_at"] + run["wall_s"] for run in runs]
    core_s = cold["cores"] * (max(ends) - min(run["started_at"] for run in runs))
    shares = {
        "cores busy, whole command": cold["cpu_s"] / (cold["cores"] * cold["wall_s"]),
        "cores busy, first compiler to last": sum(run["cpu_s"] for run in runs) / core_s,
        "job slots occupied, the same span": sum(run["wall_s"] for run in runs) / core_s,
    }
    for name, share in shares.items():
        yield name, "90%", f"{share:.1%} of {cold['cores']}", share >= 0.9


def _upstream_rows(state: State) -> Iterator[Row]:
    for each in sorted(_upstream(state), key=lambda each: -each.total):
        spread = f"{min(each.values):.0f} to {max(each.values):.0f}"
        yield each.name, each.size, len(each.values), f"{each.total / each.size:.0f}", spread


def _full_rows(state: State) -> Iterator[Row]:
    for each in sorted(_full(state), key=lambda each: -each.total):
        files = state["full sample"][each.name]["files"]
        spread = f"{min(each.values) * each.weight:,.0f} to {max(each.values) * each.weight:,.0f}"
        yield each.name, files, each.size, len(each.values), f"{each.total:,.0f}", spread


def _slice_rows(state: State) -> Iterator[Row]:
    for name, case in state["slices"].items():
        times = (
            case["cpu_s"],
            case["wall_s"],
            sum(each["usage"]["cpu_s"] for each in case["batches"]),
        )
        title = f"{name} {case['options']}".strip()
        yield title, *(f"{seconds:.0f}" for seconds in times), case["peak"], _compiled(case)


def _cold_rows(state: State) -> Iterator[Row]:
    batches = state["slices"].get("cold", {}).get("batches", [])
    batches = sorted(batches, key=lambda batch: batch["usage"]["started_at"])
    for batch in batches:
        usage = batch["usage"]
        start_s = usage["started_at"] - batches[0]["usage"]["started_at"]
        numbers = start_s, usage["wall_s"], usage["cpu_s"], usage["peak_bytes"] / 2**20
        yield batch["group"], len(batch["names"]), *(f"{number:,.0f}" for number in numbers)


def _both_ways_rows(state: State) -> Iterator[Row]:
    for name, ours in state["both ways"].items():
        if all(stem in state["upstream"] for stem in ours["stems"]):
            theirs_s = sum(state["upstream"][stem]["cpu_s"] for stem in ours["stems"])
            ours_s = sum(ours["batches_s"])
            times = f"{theirs_s:,.0f}", f"{ours_s:,.0f}", f"{theirs_s / ours_s:.1f}x"
            yield name, len(ours["stems"]), len(ours["batches_s"]), *times


def _simulated_rows(state: State) -> Iterator[Row]:
    for cores in sorted(map(int, state["simulation"])):
        run = state["simulation"][str(cores)]
        hours, minutes = f"{run['cpu_s'] / 3600:.1f}", f"{run['wall_s'] / 60:.1f}"
        yield cores, cores * GIB_PER_CORE, run["batches"], hours, minutes


def _compiled(case: dict[str, Any]) -> str:
    files: Counter[str] = Counter()
    for batch in case["batches"]:
        files[batch["group"]] += len(batch["names"])
    return ", ".join(f"{count} {group}" for group, count in sorted(files.items())) or "nothing"


def _table(head: Row, rows: Iterable[Row]) -> str:
    body = [[_cell(value) for value in row] for row in rows]
    lines = [list(map(str, head)), ["---"] * len(head), *body] if body else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return str(value)
