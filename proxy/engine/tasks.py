"""The first task for every request. It is here so that a worker can run it without loading the server."""

from functools import partial

from fairlead.proxy.engine.outcome import Outcome
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.summary import Summary
from fairlead.proxy.policy import Policy, Target


def summarise_only(pipeline: Pipeline) -> tuple[Summary, Outcome | None]:
    """Only reads the request, since on the loop the plan is known once the lessons are looked up."""
    return pipeline.summary(), None


def repair_and_summarise(
    pipeline: Pipeline, policy: Policy, target: Target
) -> tuple[Summary, Outcome | None]:
    """Also runs the operator's plan. A worker knows no lessons, but most requests have none."""
    outcome = pipeline.run(partial(pipeline.plan_for, policy, target))
    return pipeline.summary(), outcome
