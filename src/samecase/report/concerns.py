"""Every kind of concern, in words. Other code finds the facts, and calls one of these."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from samecase.compare.comparison import Comparison
from samecase.content import as_text, digest
from samecase.errors import age, count, some
from samecase.ledger import Approval
from samecase.model import Check, Concern, Manifest, Verdict
from samecase.runner.runner import Observations

_RECORD = '`samecase record --reason "…"`'
JUDGES_LEFT_OUT = "judges left out"
_SHARED_STATE = "share state, such as an agent that is built only once"

# The suite


def judges_left_out(variables: Mapping[str, str]) -> Concern:
    """`variables` has the one that each judge lacks."""
    unset = some(sorted(set(variables.values())))
    text = f"Without {unset}, these judges are left out: {some(list(variables))}"
    return Concern(JUDGES_LEFT_OUT, "caveat", text)


def unjudged(left_out: Concern) -> Concern:
    text = f"the two sides differ, and not every evaluator ran. {left_out.text}"
    return Concern("unjudged", "review", text, "Set that, and check again")


def default_evaluators_gone() -> Concern:
    text = "This change adds the suite's first evaluator, so `outputs` and `expected` no longer run"
    step = (
        'To keep them, add [evaluators.outputs] with use = "same_as_baseline", and '
        '[evaluators.expected] with use = "json_subset" and optional = true'
    )
    return Concern("default evaluators", "caveat", text, step)


def rubric_not_shown(judge: str, material: str, words: str) -> Concern:
    text = f'The rubric of {judge} speaks of "{words}", which that judge does not see'
    return Concern("rubric not shown", "caveat", text, f'Add "{material}" to its `sees`')


def judges_not_calibrated(judges: Sequence[str]) -> Concern:
    subject = f"judges {some(judges)} are" if judges[1:] else f"judge {judges[0]} is"
    step = "To learn how far you can trust a judge, run `samecase judge calibrate`"
    return Concern("not calibrated", "note", f"The {subject} not calibrated", step)


def judge_shrinks_differences(judge: str, share: float) -> Concern:
    shows = f"shows about {share:.0%} of a true difference, if it errs alike on both sides"
    return Concern("calibrated", "note", f"The judge {judge} {shows}")


def judges_disagree(metric: str, cases: Sequence[str]) -> Concern:
    text = f"The judges of {metric} disagree on {count(len(cases), 'case')}: {some(cases)}"
    return Concern("judges disagree", "note", text, cases=tuple(cases))


def unknown_value(rule: str, key: str, value: object, meant: str | None) -> Concern:
    said = f"rule {rule} names {key} = {as_text(value)}, which no case has"
    if not meant:
        return Concern("value", "note", f"The {said}")
    text = f"the {said}. It may mean {meant}"
    return Concern("value", "review", text, "Correct its `where`", subject=str(value))


# The contract


def too_few_repeats(repeats: int, recorded: int) -> Concern:
    text = f"each case ran {count(repeats, 'time')}, and the recorded contract asks for {recorded}"
    step = f"Run the check with {recorded} repeats"
    return Concern("repeats", "review", text, step, subject=str(repeats))


def evaluator_data_edited(files: Sequence[str], version: str) -> Concern:
    text = f"an evaluator reads {some(files)}, which changed after the contract was recorded"
    step = f"Undo that, or say why with {_RECORD}"
    return Concern("evaluator data", "review", text, step, subject=version)


def evaluator_data_unrecorded(files: Sequence[str]) -> Concern:
    step = f"To add that to the contract, run {_RECORD}"
    return Concern("evaluator data", "note", f"An evaluator reads {some(files)}", step)


def only_some_cases(covered: int, every: int) -> Concern:
    text = f"This verdict covers only {covered:,} of {count(every, 'case')}"
    return Concern("some cases", "caveat", text)


# Stored runs and checks


def nothing_to_resume(noun: str) -> Concern:
    text = f"There was no {noun} to resume, so this is a new one"
    return Concern("nothing to resume", "note", text)


def resumed(check: Check) -> Concern:
    named = f"{check.id} ({' against '.join(check.names)}), which began {age(check.created)} ago"
    if check.state != "finished":
        return Concern("resumed", "note", f"This goes on with the check {named}")
    text = (
        f"The check {named}, had already finished. Its stored trials are used, and were not run "
        "again"
    )
    return Concern("resumed", "caveat", text, "For new trials, leave out --resume")


def unknown_version(check: str) -> Concern:
    text = (
        f"these trials are from the finished check {check}, and samecase cannot see whether the "
        "agent has changed since"
    )
    return Concern("unknown version", "review", text, "Check again, without --resume")


def checked_before(checks: Sequence[Check]) -> Concern:
    listed = some([f"{check.id} ({check.verdict or 'unfinished'})" for check in checks])
    have_passed = all(check.verdict is Verdict.PASS for check in checks)
    text = f"The same two versions were checked before: {listed}"
    return Concern("checked before", "note" if have_passed else "caveat", text)


def changed_since_check(variant: str, check: str) -> Concern:
    text = f"{variant} has changed since check {check}, so this verdict is about an earlier version"
    return Concern("changed since", "caveat", text, "Run `samecase check`")


def changed_since_run(variant: str, run: str) -> Concern:
    text = f"{variant} has changed since its latest run, {run}, which is used here"
    return Concern("changed since", "note", text)


def cannot_be_rerun(run: str) -> Concern:
    text = (
        f"The code, files or recording of run {run} have changed, so its cases cannot be rerun "
        "and its stored trials stand"
    )
    return Concern("cannot be rerun", "note", text)


def run_with_todays_code(run: str) -> Concern:
    text = f"This run has the params and cases of {run}, but today's code and sources"
    return Concern("today's code", "note", text)


def stored_baseline(run: str, created: datetime) -> Concern:
    text = (
        f"The baseline is the stored run {run}, which has the same fingerprint and is "
        f"{age(created)} old. A change on the provider's side since then would show as the "
        "candidate's"
    )
    return Concern("stored baseline", "note", text)


def no_stored_baseline() -> Concern:
    text = "No finished run has the baseline's fingerprint and files, so it was run anew"
    return Concern("no stored baseline", "note", text)


def not_in_git(run: str) -> Concern:
    text = (
        "The project is not in git, so samecase cannot see whether a file outside `sources` has "
        f"changed since run {run}"
    )
    return Concern("not in git", "caveat", text)


def approved_baseline(entry: Approval) -> Concern:
    text = f"The baseline is run {entry.run.id}, approved by {entry.by} on {entry.at:%Y-%m-%d}"
    reason = entry.reason.rstrip(".。")
    return Concern("approved baseline", "note", f"{text}: {reason}" if reason else text)


def approved_agent_is_gone(entry: str) -> Concern:
    text = (
        f"Neither the work tree nor the commit of {entry} has the approved agent, so it cannot be "
        "rerun, and its stored scores are used as they are"
    )
    return Concern("cannot be rerun", "note", text)


def revised(run: str, archived: str) -> Concern:
    return Concern("revised", "note", f"Run {run} as it was before is kept as {archived}")


def old_expectations(cases: Sequence[str]) -> Concern:
    text = (
        f"{count(len(cases), 'case')} kept the expectations that they were run with, since they "
        f"have been removed or have another input now: {some(cases)}"
    )
    return Concern("old expectations", "note", text, cases=tuple(cases))


# Where the agent runs


def in_the_callers_process(why: str) -> Concern:
    text = (
        f"The task ran in this command's own process, because {why}. So the two sides can "
        f"{_SHARED_STATE}"
    )
    return Concern("one process", "note", text)


def cannot_load_twice(error: str) -> Concern:
    text = (
        f"The task could not be loaded in two processes ({error.rstrip('.')}), so both sides ran "
        f"in one. They can {_SHARED_STATE}"
    )
    return Concern(
        "one process", "caveat", text, "If that is fine, set isolate = false under [run]"
    )


def params_in_one_process(params: Sequence[str]) -> Concern:
    text = (
        f"the param {some(params)} differs and changes nothing, and both sides ran in one process. "
        f"They may {_SHARED_STATE}"
    )
    step = "Let the task be loaded twice, or set isolate = false under [run] if it keeps no state"
    return Concern("shared state", "review", text, step, subject=digest(list(params))[:12])


def answered_without_the_model(cases: Sequence[str], every: int) -> Concern:
    text = (
        f"in {len(cases):,} of {count(every, 'case')}, the candidate gave the baseline's output "
        "with no model call. A cache outside the project may have answered for it"
    )
    step = "Switch that cache off in a check, or keep it in a file of the project"
    return Concern("outside cache", "review", text, step)


def state_on_workers(run_evaluators: Sequence[str]) -> Concern:
    text = (
        f"These run evaluators can read what the task leaves in memory: {some(run_evaluators)}. On "
        "Dask that is spread over the workers, where they cannot see it"
    )
    return Concern("state on workers", "caveat", text, "Leave out --dask")


def unfit_evaluators(reasons: Mapping[str, str], side: str) -> Concern:
    text = (
        f"{some(list(reasons))} can read what the task leaves in memory, and cannot run with the "
        f"code of {side}: {next(iter(reasons.values()))}"
    )
    step = "Merge what the evaluator needs first, or return that state in the task's output"
    return Concern("state", "review", text, step)


def shared_files(files: Sequence[str]) -> Concern:
    text = (
        f"the task wrote {some(files, 2)} beside the files of the cases, so one side may have "
        "read the other's work"
    )
    return Concern("shared files", "review", text, "Write to a temporary folder")


def failed_part(sign: str, cases: Sequence[str], part: str) -> Concern:
    text = (
        f"{sign} on both sides in all {count(len(cases), 'case')} of {part}, unlike in the other "
        "cases"
    )
    step = (
        "Check the agent's API keys and params, and the evaluator's settings there, and start a "
        "new check"
    )
    return Concern("failed part", "review", text, step, tuple(cases))


def of_the_work(seen: Observations) -> Iterator[Concern]:
    for remark, attempts in seen.remarks.items():
        yield Concern("attempts", "note", f"For {count(attempts, 'attempt')}, {remark}")
    for limit in seen.idle_limits:
        text = f"No model call was traced, so {limit} had nothing to count"
        yield Concern("nothing to count", "note", text)
    if seen.narrowest is not None:
        text = f"The provider asked for fewer calls, so concurrency fell as low as {seen.narrowest}"
        step = "Set requests_per_minute or tokens_per_minute under [run] to stay within its limit"
        yield Concern("rate limit", "note", text, step)


# A side from git


def adapter(files: str, commit: str, compared: Sequence[str]) -> Concern:
    text = (
        f"{files} is new since commit {commit[:8]}, so both sides ran today's copy of it. The "
        f"code that it calls was compared as usual: {some(compared)}"
    )
    return Concern("adapter", "caveat", text)


def commit_before(commit: str) -> Concern:
    text = f"The default branch has no edit, so the baseline is the commit before, {commit[:8]}"
    return Concern("baseline commit", "note", text)


def variant_with_earlier_code(commit: str) -> Concern:
    text = f"The variant baseline ran with the code of commit {commit[:8]}"
    step = "To compare only the variants, name them: `samecase check baseline candidate`"
    return Concern("baseline commit", "note", text, step)


def variants_share_code(why: str) -> Concern:
    text = f"Both variants ran today's code, so no change of the code was tested: {why.rstrip('.')}"
    return Concern("baseline commit", "caveat", text)


def no_history() -> Concern:
    text = "this clone lacks the commit before the change, so both variants ran today's code"
    step = (
        "Fetch the history, as with `fetch-depth: 0`. To compare only the variants, name them: "
        "`samecase check baseline candidate`"
    )
    return Concern("no history", "review", text, step)


def empty_large_files(files: Sequence[str]) -> Concern:
    text = (
        f"These Git LFS files have changed, but the baseline has no content for them: {some(files)}"
    )
    step = "If the agent reads them, fetch them with `git lfs pull`"
    return Concern("large files", "caveat", text, step, files=tuple(files))


def empty_submodule(name: str) -> Concern:
    text = f"The submodule {name} has changed, but it is empty on both sides"
    step = "If the agent uses it, run `git submodule update --init --recursive`"
    return Concern("submodule", "caveat", text, step, files=(name,))


def user_in_the_agent(file: str) -> Concern:
    text = (
        f"the simulated user is in {file}, which is part of the agent and has changed, so the "
        "sides may not have heard the same user"
    )
    return Concern("user", "review", text, "Move it into a module of its own")


def libraries_untested(files: Sequence[str], change: str) -> Concern:
    text = f"the change of libraries in {some(files)} was not tested"
    return Concern("libraries", "review", text, subject=change)


def todays_libraries(
    files: Sequence[str], libraries: Sequence[str], commit: str, *, is_endpoint: bool
) -> Concern:
    problem = "both sides ran with today's"
    step = "To give that commit its own, add an [install] table to the suite"
    if is_endpoint:
        problem = "samecase cannot see which ones a server runs"
        step = "Compare with an approved run: `samecase check approved candidate`"
    named = f" ({some(libraries)})" if libraries else ""
    text = f"{_libraries_changed(files, commit)}{named}, but {problem}"
    return Concern("libraries", "caveat", text, step)


def work_tree_lacks_libraries(unmet: Sequence[str]) -> Concern:
    step = "Install today's libraries, and check again"
    return Concern("libraries", "caveat", f"The work tree ran with {some(unmet)}", step)


def commit_lacks_libraries(unmet: Sequence[str], commit: str) -> Concern:
    text = f"Commit {commit[:8]} ran with {some(unmet)}"
    return Concern("libraries", "caveat", text, "Check install.command")


def same_versions(files: Sequence[str], commit: str) -> Concern:
    text = (
        f"{_libraries_changed(files, commit)}, but each has the same version number on both sides"
    )
    return Concern("libraries", "caveat", text, "Make sure that today's are installed")


def _libraries_changed(files: Sequence[str], commit: str) -> str:
    return f"The libraries in {some(files)} have changed since commit {commit[:8]}"


# Changes that the trials could not show


def one_server(files: Sequence[str], change: str) -> Concern:
    text = f"{some(files)} changed, and a side from git cannot bring back the server of that commit"
    step = "If the server uses these files, check against `approved`"
    return Concern("server", "review", text, step, subject=change)


def ignored_files(files: Sequence[str], shared: Sequence[str]) -> Concern:
    text = (
        f"the task reads {some(files)}, which git ignores. So both sides got today's, and it may "
        "have been built from either version"
    )
    step = (
        f"If no change rebuilds it, add this line at the top of the suite: `{_shared(shared)}`. "
        'Otherwise add a table `[build]` with a line like `command = ["python", "build.py"]`'
    )
    return Concern("ignored files", "review", text, step, subject=digest(list(files))[:12])


def ignored_files_left_out(files: Sequence[str], shared: Sequence[str]) -> Concern:
    text = f"the task looked for {some(files)}, which git ignores and the build did not make"
    step = f"Have the build make it, or add this line at the top of the suite: `{_shared(shared)}`"
    return Concern("ignored files", "review", text, step, subject=digest(list(files))[:12])


def _shared(entries: Sequence[str]) -> str:
    return f"shared = {json.dumps(list(entries), ensure_ascii=False)}"


def only_unrelated(files: Sequence[str]) -> Concern:
    text = f"No case was run, since only files under `unrelated` have changed: {some(files)}"
    return Concern("unrelated", "caveat", text)


def replayed_code(names: Sequence[str]) -> Concern:
    text = f"{some(names)} changed, and did not run as part of a tool, since that tool is replayed"
    step = "Test it in another way, or take the tool out of [replay]"
    return Concern("replayed code", "review", text, step)


def shared_code(names: Sequence[str]) -> Concern:
    text = (
        f"{some(names)} changed, and an evaluator uses it too. So the evaluator would agree with "
        "a mistake in it"
    )
    step = "Give the evaluator its own copy, in a module that the task does not import"
    return Concern("shared code", "review", text, step)


def params_without_effect(params: Sequence[str]) -> Concern:
    text = f"The param {some(params)} differs, but both sides sent the same model requests"
    return Concern("unread params", "note", text)


def new_params_without_effect(params: Sequence[str]) -> Concern:
    text = f"only the candidate has the param {some(params)}, and it changes nothing"
    step = "Check its spelling. If it is right, give the baseline a value for it too"
    return Concern("unread params", "review", text, step, subject=digest(list(params))[:12])


def not_blamed(why: str) -> Concern:
    return Concern("not blamed", "note", f"Blame did not run. {why.rstrip('.')}")


# What the comparison shows


def of_a_comparison(result: Comparison, *, is_pass: bool = False) -> Iterator[Concern]:
    if len(causes := result.causes_of_a_difference) > 1 and not is_pass:
        text = (
            f"More than one thing changed ({some(causes)}), so a difference cannot be put down "
            "to any one of them"
        )
        yield Concern("several changes", "note", text)
    if result.has_identical_sides:
        text = (
            "Both sides are identical in params, code and files. Any difference is noise, or "
            "comes from outside the project"
        )
        yield Concern("identical", "caveat" if is_pass else "note", text)
    if result.left_out:
        text = f"Left out {count(result.left_out, 'case')} that the two runs do not share"
        yield Concern("left out", "note", text)


def replayed_latency(seconds: Sequence[float]) -> Concern:
    text = (
        f"{count(len(seconds), 'trial')} of the candidate had replayed dependencies. Their "
        f"latency counts those calls as they were recorded: {sum(seconds):.2f} s in all"
    )
    return Concern("replayed", "note", text)


def fail_on_both_sides(cases: Sequence[str], every: int) -> Concern:
    share = f"{len(cases):,} of {count(every, 'case')}"
    text = f"Failing on both sides: {share} ({some(cases)}), in this check's trials"
    return Concern("fail on both sides", "note", text, cases=tuple(cases))


def flaky_in_the_baseline(cases: Sequence[str]) -> Concern:
    text = f"{count(len(cases), 'case')} sometimes failed in the baseline too: {some(cases, 8)}"
    step = "Such cases cost the most trials, so make them or their expectations clearer"
    return Concern("flaky", "note", text, step, tuple(cases))


def cannot_share(obstacles: Mapping[str, Sequence[str]]) -> Concern:
    """`obstacles` has the cases in which each part was not repeated."""
    cases = tuple(case for own in obstacles.values() for case in own)
    text = (
        f"The two sides could not share model replies in {count(len(cases), 'case')}. When the "
        f"baseline ran again on its own replies, this was different: {some(list(obstacles), 3)}"
    )
    step = "To pay less and to get less noise, take what is random from the case or from a param"
    return Concern("cannot share", "note", text, step, cases)


def gateway_unused(*, is_new: bool) -> Concern:
    """`is_new` says that the baseline did use it."""
    text = "never used the gateway, so none of its model calls was seen"
    step = "Have it read its model's address from a variable that [gateway] lists"
    if is_new:
        return Concern(
            "gateway unused", "review", f"unlike the baseline, the candidate {text}", step
        )
    return Concern("gateway unused", "caveat", f"The agent {text}", step)


def always_live(calls: int) -> Concern:
    text = (
        f"{count(calls, 'model call')} of the candidate used tools or state at the provider, so "
        "their replies were not shared"
    )
    return Concern("always live", "note", text)


def cut_short() -> Concern:
    step = "To go on: `samecase check --resume`"
    return Concern("cut short", "note", "The check stopped before it was done", step)


def undecided(baseline: Manifest, candidate: Manifest) -> Concern:
    if baseline.variant.fingerprint and candidate.variant.fingerprint:
        text = f"More trials would settle it: `samecase check {baseline.id} {candidate.id}`"
        return Concern("undecided", "note", text)
    step = (
        "To settle it, add repeats (a column `trial`), run the agent through `samecase check`, or "
        "pass --deterministic if one trial is proof"
    )
    return Concern("undecided", "note", "Nothing in a results file can be rerun", step)


# Sweeps and recordings


def of_a_variant(variant: str, concern: Concern) -> Concern:
    return Concern(concern.kind, concern.level, f"{variant}: {concern.text}", concern.step)


def unranked(metric: str, variants: Sequence[str]) -> Concern:
    text = (
        f"The {metric} of {some(variants)} is unknown, so it could not win. A cost needs a traced "
        "model call and a price under [prices]"
    )
    step = "To choose by another figure: `samecase sweep --resume --prefer latency`"
    return Concern("unranked", "note", text, step)


def preferred_but_undecided(variants: Sequence[str]) -> Concern:
    text = f"These would be preferred, but were not decided: {some(variants)}"
    return Concern("undecided", "note", text)


def earlier_replies_kept(cases: Sequence[str]) -> Concern:
    text = (
        "These cases keep earlier replies, because they got no new ones or got errors: "
        f"{some(cases)}"
    )
    step = "To drop such a reply, delete its line and record again"
    return Concern("replies kept", "note", text, step, tuple(cases))


def never_called(dependencies: Sequence[str]) -> Concern:
    text = (
        f"No call to {some(dependencies)} was seen. If the agent did make one, it was not caught "
        "and stays live: check the name, and that it goes through a supported client or "
        "@samecase.tool"
    )
    return Concern("never called", "note", text)


def stopped_early(reason: str) -> Concern:
    return Concern("stopped", "note", f"It stopped early: {reason}")


def not_run(cases: Sequence[str]) -> Concern:
    text = f"{count(len(cases), 'case')} could not be run: {some(cases)}"
    return Concern("not run", "note", text, cases=tuple(cases))
