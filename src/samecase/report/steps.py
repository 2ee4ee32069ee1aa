"""What to do after a verdict, in words and as commands."""

import shlex
from collections.abc import Iterator, Sequence

from samecase.errors import some
from samecase.gate import Decision
from samecase.gate.decision import NextStep
from samecase.model import Verdict


def next_steps(decision: Decision, where: Sequence[str] = ()) -> list[NextStep]:
    """`where` names the suite in a command."""
    steps = []
    for action, words, own in _steps(decision):
        arguments = [own[0], *where, *own[1:]] if own else []
        command = shlex.join(["samecase", *arguments]) if own else None
        steps.append(NextStep(action, words.format(command=f"`{command}`"), command, arguments))
    return steps


def from_the_pull_request(decision: Decision) -> str:
    """For a reader who has neither the check's store nor its keys."""
    if decision.verdict is Verdict.PASS or not decision.candidate.fingerprint:
        return " ".join(step.text for step in next_steps(decision))
    if decision.verdict is Verdict.BLOCK:
        return "Fix the cause, and push again. `samecase view --from bundle.zip` shows the traces."
    if decision.reached_a_limit:
        return "Raise the limit, and run the job again."
    if decision.stopped or decision.verdict is Verdict.INVALID or _failed_trial(decision):
        return "Fix the cause, and run the job again."
    step = "Decide with `samecase review --from bundle.zip`. It needs no key and no model call."
    return " ".join([step, *(words for action, words, _ in _steps(decision) if action == "edit")])


def _steps(decision: Decision) -> Iterator[tuple[str, str, list[str]]]:
    if decision.verdict is Verdict.PASS:
        return
    run = decision.candidate
    if decision.verdict is Verdict.BLOCK:
        yield "fix", "Fix the cause, and check again.", []
        if _can_be_blamed(decision):
            yield "blame", "{command} finds the lines that did it.", ["blame"]
        if run.fingerprint:
            yield "view", "{command} shows both traces side by side.", ["view"]
    elif not run.fingerprint:
        yield "fix", "Add trials or the missing scores to the results files.", []
    elif trial := _failed_trial(decision):
        yield "fix", "Fix the cause, and check again.", []
        yield "show", "{command} shows a trial that failed.", ["show", *trial]
    elif decision.reached_a_limit:
        yield "resume", "Raise the limit, then run {command}.", ["check", "--resume"]
    elif decision.stopped or decision.verdict is Verdict.INVALID:
        words = (
            "Fix the cause, then run {command}. If the fix changes the agent, leave out --resume."
        )
        yield "resume", words, ["check", "--resume"]
    else:
        yield "review", "Run {command}, and approve or reject what it lists.", ["review"]
        if guards := [f"`{rule.guard} = false`" for rule in decision.causes if rule.guard]:
            words = f"To switch a guard off, add {some(guards, 7)} under `[guards]` in the suite."
            yield "edit", words, []


def _can_be_blamed(decision: Decision) -> bool:
    has_changed = bool(decision.changes or decision.other_files)
    has_lost = any(row.worse for row in decision.metrics)
    return has_changed and has_lost and bool(decision.baseline.fingerprint) and not decision.blame


def _failed_trial(decision: Decision) -> tuple[str, str] | None:
    """A run and a case, if the agent fails on both sides. Neither resuming nor a review helps."""
    before, after = decision.baseline, decision.candidate
    crashed = [failure.case for failure in before.failures if failure.kind == "task"]
    if decision.verdict is Verdict.INVALID and len(crashed) > len(before.failures) / 2:
        return before.run, crashed[0]
    blind = [rule for rule in decision.causes if rule.is_blind and rule.metric in after.metrics]
    cases = [id for rule in blind for id in rule.cases or after.metrics[rule.metric].failing]
    return (after.run, cases[0]) if cases else None
