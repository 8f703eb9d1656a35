"""How long a step takes on this machine."""

from gfxsmith.builder.engine.budget import measure
from gfxsmith.config.settings import Settings
from gfxsmith.model.amounts import duration
from gfxsmith.model.plan import Step


def jobs_for(step: Step, settings: Settings) -> int:
    return measure(settings.limits).jobs_for(int(step.variant.build.job_memory_gb * 2**30))


def describe_estimate(step: Step, settings: Settings) -> str:
    assert step.estimate is not None
    jobs = jobs_for(step, settings)
    at_once = f"{jobs} jobs" if jobs > 1 else "one job"
    text = f"about {duration(step.estimate.cpu_s / jobs)} with {at_once} and nothing cached"
    if step.estimate.one_model_cpu_s and not settings.for_model:
        sliced = duration(step.estimate.one_model_cpu_s / jobs)
        text += f"; with --for-model CONFIG, about {sliced} for a Llama-style model"
    return text
