"""`review approve` and `review reject`."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from samecase.check.contract import reads_for_the_ledger
from samecase.check.verdict import LoadedCheck
from samecase.commands.dataset.editing import set_expectations
from samecase.commands.record import require_reason
from samecase.commands.review.expectations import expectations, is_still_kept, remember
from samecase.commands.review.queue import awaiting, decide_again, groups_of, load_check
from samecase.compare.conditions import change_hash, unseen_reads
from samecase.compare.queue import Queue
from samecase.content import as_text
from samecase.errors import UsageError, count, some, suggest
from samecase.gate import RuleResult, Ruling
from samecase.ledger import Reviewed, entry_id
from samecase.model import Run, Seen, SeenCase, Slice, Verdict
from samecase.model.runs import PIN_IT
from samecase.privacy import Redactor
from samecase.workspace import Workspace

_EXAMPLE_LENGTH = 120
# More than is kept, so that the cut cannot split what the redactor must recognise.
_REDACTED_LENGTH = 2000


class Subject(NamedTuple):
    """What a person decides on. With nothing named, it is all that awaits review."""

    case: str | None = None
    rule: str | None = None
    group: str | None = None
    slice: Slice | None = None
    trace: str | None = None
    size: int | None = None
    """How many cases the group had when it was shown."""


def _is_known_version(baseline: Run, candidate: Run) -> bool:
    # A command may only ask a server. Not so if commits are compared, or its model calls are seen.
    is_local = baseline.manifest.is_checkout or any(t.models for t in candidate.all_trials())
    manifest = candidate.manifest
    return manifest.variant.is_pinned or (manifest.runs_tracked_files and is_local)


def record_decision(
    workspace: Workspace,
    subject: Subject,
    *,
    approved: bool,
    reason: str,
    by: str,
    check: str | None = None,
    keep: bool = False,
    only_if_awaited: bool = False,
) -> Queue:
    """With `keep`, the better side's output also becomes each case's expectation."""
    if not (by := by.strip()):
        raise UsageError("Say who decides: --by NAME.")
    reason = workspace.store.secrets.scrub(require_reason(reason))
    workspace.lock("contract")
    loaded = load_check(workspace, check)
    candidate, ruling = loaded.runs[1], loaded.ruling()
    if approved and not _is_known_version(*loaded.runs):
        raise UsageError(f"This would approve every later version too. {PIN_IT}, and check again.")
    ledger, fingerprint = workspace.suite.ledger, candidate.manifest.variant.fingerprint
    earlier = {
        n: e for n, e in reversed(ledger.decisions().items()) if e.fingerprint == fingerprint
    }
    for name, last in islice(earlier.items(), 1):
        is_same = (last.by, last.reason, last.approved) == (by, reason, approved)
        if is_same and keep and is_still_kept(workspace, last) and _is_about(last, subject, ruling):
            # The command was interrupted after it had written, and is now given again.
            return _confirmed(workspace, loaded, last, [str(ledger.folder / name)])
    group, rule = _group(ruling, subject, earlier.values()) if subject.group else ([], subject.rule)
    cases = group or ([subject.case] if subject.case else [])
    rules = _rules_concerned(ruling, subject.case, rule, approved)
    # A group's description names the tools and the crash, so their guards need no second decision.
    guards = (result for result in ruling.rules if result.guard in ("tools", "crashes"))
    rules += [result.rule for result in guards if not set(group).isdisjoint(result.cases)]
    results = [result for result in ruling.rules if result.rule in rules]
    blocks = [r for r in results if r.verdict is Verdict.BLOCK and not r.rejected]
    if only_if_awaited:
        _require_awaited(results, subject, cases, list(earlier.values()))
    overrides = approved and bool(blocks and subject.rule and not only_if_awaited and not group)
    kept = {}
    if keep:
        own = [entry for entry in earlier.values() if entry.by == by]
        kept = expectations(workspace, ruling, results, cases, of_candidate=approved, own=own)

    if approved:
        findings = ruling.approved(rules, with_blocks=overrides)
    else:
        findings = ruling.rejected(rules, cases)
    reads = reads_for_the_ledger(workspace, candidate.manifest).task
    entry = Reviewed(
        at=ledger.now(),
        by=by,
        reason=reason,
        fingerprint=fingerprint,
        reads=reads | unseen_reads(candidate.manifest),
        baseline=loaded.runs[0].manifest.variant.fingerprint,
        change=change_hash(*(run.manifest for run in loaded.runs)),
        approved=approved,
        rules=rules,
        case=None if group else subject.case,
        group=group,
        trace=subject.trace,
        overrides=overrides,
        seen=list(map(_for_ledger, _covered(findings, cases, subject.slice))),
    )
    if kept:
        entry.kept = remember(workspace, kept)
    entries = set_expectations(workspace, kept, entry, is_foreign=True)
    return _confirmed(workspace, loaded, entry, entries)


def _confirmed(
    workspace: Workspace, loaded: LoadedCheck, entry: Reviewed, files: list[str]
) -> Queue:
    queue = decide_again(workspace, loaded)
    queue.decided, queue.decision = f"{entry.by} {entry.summary}.", entry_id(files[0])
    queue.entries = files
    if entry.kept:
        queue.notes.append(
            f"{count(len(entry.kept), 'case')} in {workspace.suite.file.dataset} now expect the "
            f"{'candidate' if entry.approved else 'baseline'}'s output, from the next check on."
        )
    return queue


def _is_about(entry: Reviewed, subject: Subject, ruling: Ruling) -> bool:
    """Whether the decision is on just this subject, and leaves nothing of it to decide."""
    results = [result for result in ruling.rules if subject.rule in (None, result.rule)]
    if subject.case:
        results = [result for result in results if subject.case in result.cases]
        return entry.case == subject.case and {r.rule for r in results} <= set(entry.rules)
    if not subject.group:
        is_open = any(result.verdict is Verdict.REVIEW for result in results)
        return not (entry.case or entry.group or is_open) and subject.rule in (None, *entry.rules)
    return bool(entry.group) and _covers_the_group(entry, subject, ruling)


def _covers_the_group(entry: Reviewed, subject: Subject, ruling: Ruling) -> bool:
    decided = {case for seen in entry.seen or () for case in seen.cases}
    return any(
        alike.group == subject.group and not decided.isdisjoint(alike.cases)
        for result in ruling.rules
        if result.rule in entry.rules
        for alike in groups_of(
            ruling.paired.runs, result.metric, [*decided & ruling.paired.runs[1].trials.keys()]
        )
    )


def _group(ruling: Ruling, subject: Subject, earlier: Iterable[Reviewed]) -> tuple[list[str], str]:
    if subject.case:
        raise UsageError("Name a case or a group, not both.")
    groups = {
        alike.group: (alike.cases, result.rule)
        for result in reversed(ruling.rules)
        if subject.rule in (None, result.rule) and subject.slice in (None, result.slice)
        for alike in groups_of(ruling.paired.runs, result.metric, result.awaited or ())
    }
    if subject.group not in groups:
        for entry in (entry for entry in earlier if _covers_the_group(entry, subject, ruling)):
            raise UsageError(
                "This group no longer awaits a decision, so yours was not recorded. "
                f"{entry.by} {entry.summary}: {entry.reason}"
            )
        raise UsageError(
            f"No group {subject.group!r} awaits a decision. Someone may have decided it already. "
            "`samecase review` lists the open ones."
        )
    cases, rule = groups[subject.group or ""]
    if subject.size is not None and len(cases) > subject.size:
        raise UsageError(
            "This group has more cases than the page showed, so nothing was recorded. Open the "
            "page again."
        )
    return cases, rule


def _require_awaited(
    results: Sequence[RuleResult],
    subject: Subject,
    cases: Sequence[str],
    earlier: Sequence[Reviewed],
) -> None:
    """A page from before must not replace another person's decision, or lift a new block."""
    open = [r for r, _ in awaiting(results) if subject.slice in (None, r.slice)]
    if open and set(cases) <= {id for result in open for id in result.awaited or ()}:
        return
    what = some(cases) or results[0].rule
    same = (e for e in earlier if e.case == subject.case or not set(cases).isdisjoint(e.group))
    decided = (f"{entry.by} {entry.summary}: {entry.reason}" for entry in same)
    standing = next(decided, f"It stands as: {results[0].reason}")
    raise UsageError(
        f"{what} no longer awaits a decision, so yours was not recorded. {standing}. To change "
        "that, use `samecase review`."
    )


def _covered(findings: Sequence[Seen], cases: Collection[str], slice: Slice | None) -> list[Seen]:
    def only(finding: Seen, ids: Collection[str]) -> Seen:
        return replace(finding, cases={id: finding.cases[id] for id in ids if id in finding.cases})

    if cases:
        return [own for finding in findings if (own := only(finding, cases)).cases]
    if slice is None:
        return list(findings)
    # The same cases may stand in the finding on all cases. That is not approved as a whole.
    whole = [finding for finding in findings if finding.slice == slice]
    ids = {id for finding in whole for id in finding.cases}
    others = (only(f, ids) for f in findings if f.slice != slice and not f.selection)
    return whole + [finding for finding in others if finding.cases]


def _for_ledger(finding: Seen) -> Seen:
    """The ledger is committed, so it gets an output's text only where a report may need it."""
    redactor = Redactor()

    def harmless(case: SeenCase) -> SeenCase:
        if case.is_steady or case.example is None:
            return replace(case, example=None)
        output = case.example[:_REDACTED_LENGTH]
        if output.startswith(("{", "[")):  # A field's name, such as `password`, says what it holds.
            with suppress(msgspec.DecodeError):
                output = msgspec.json.decode(case.example)
        example = as_text(redactor.redact(output, "output"))
        return replace(case, example=example[:_EXAMPLE_LENGTH])

    return replace(finding, cases={id: harmless(case) for id, case in finding.cases.items()})


def _rules_concerned(
    ruling: Ruling, case: str | None, rule: str | None, approved: bool
) -> list[str]:
    names = list(dict.fromkeys(result.rule for result in ruling.rules))
    if rule is not None and rule not in names:
        raise UsageError(f"There is no rule {rule!r}. {suggest(rule, names)}")
    about = [r for r in ruling.rules if rule in (None, r.rule) and (not case or case in r.cases)]
    # A decision can be changed by a later one.
    open = [r for r in about if r.verdict is Verdict.REVIEW or (r.reviews and (case or rule))]
    if approved and open and all(r.needs_only_trials for r in open):
        raise UsageError(
            f"{open[0].rule} needs more trials, which no approval replaces. Run `samecase check`."
        )
    blocked = [r for r in about if r.verdict is Verdict.BLOCK]
    if found := open + (blocked if rule else []) or (about if rule and not approved else []):
        return list(dict.fromkeys(result.rule for result in found))
    if blocked:
        raise UsageError(
            f"{some([r.rule for r in blocked])} blocked the release, so it is not in the review "
            f"queue. To override it, name it: --rule {blocked[0].rule}. Every report will then "
            "say so."
        )
    if any(result.verdict is Verdict.INVALID for result in about):
        raise UsageError(
            "An invalid evaluation cannot be approved. Fix the cause, then run `samecase check "
            "--resume`."
        )
    raise UsageError(
        f"{case or rule or 'This verdict'} awaits no decision. `samecase review` lists what does."
    )
