"""`review approve` and `review reject`."""

from msgspec.structs import replace

from samecase.commands.labels import Label, save_label
from samecase.commands.record import require_reason, shared_reads
from samecase.commands.review.queue import hear, queue_of
from samecase.commands.verdict import Hearing
from samecase.commands.workspace import Workspace
from samecase.compare.queue import Queue
from samecase.errors import UsageError, some, suggest
from samecase.gate import Decision, Ruling
from samecase.ledger import Reviewed
from samecase.model import Seen, SeenCase, Verdict
from samecase.model.runs import PIN_IT
from samecase.privacy import Redactor

_EXAMPLE_LENGTH = 120
# More than is kept, so that the cut cannot split what the redactor must recognise.
_REDACTED_LENGTH = 2000


def record_decision(
    workspace: Workspace,
    *,
    approved: bool,
    case: str | None,
    rule: str | None,
    reason: str,
    by: str,
    run: str | None = None,
    only_if_awaited: bool = False,
) -> Queue:
    if not by.strip():
        raise UsageError("Say who decides: --by NAME.")
    reason = workspace.store.secrets.scrub(require_reason(reason))
    hearing = hear(workspace, run)
    candidate, ruling = hearing.runs[1], hearing.ruling()
    if approved and not candidate.manifest.variant.is_pinned:
        raise UsageError(f"This would approve every later version too. {PIN_IT}, and check again.")
    rules = _rules_concerned(ruling, case, rule, approved)
    is_blocked = any(r.rule in rules and r.verdict is Verdict.BLOCK for r in ruling.rules)
    is_awaited = any(r.rule in rules and r.verdict is Verdict.REVIEW for r in ruling.rules)
    if only_if_awaited and not is_awaited:
        raise UsageError(f"{some(rules)} no longer awaits a decision. Open the queue again.")
    if only_if_awaited and is_blocked and approved:
        raise UsageError(
            f"{some(rules)} blocks elsewhere, and an approval would override that. If you mean to, "
            f"use `samecase review approve --rule {rules[0]}`."
        )
    ledger, overrides = workspace.suite.ledger, approved and rule is not None and is_blocked
    findings = ruling.seen(rules, with_blocks=overrides) if approved else []
    entry = Reviewed(
        at=ledger.now(),
        by=by.strip(),
        reason=reason,
        fingerprint=candidate.manifest.variant.fingerprint,
        reads=shared_reads(workspace, candidate.manifest).task,
        approved=approved,
        rules=rules,
        case=case,
        overrides=overrides,
        seen=[_for_ledger(seen, case) for seen in findings if not case or case in seen.cases],
    )
    path = ledger.append(entry)
    # Approving a block excuses an output. It does not say that the output is good.
    for metric in {r.metric for r in ruling.rules if r.rule in rules and not entry.overrides}:
        trial = candidate.telling_trial(case, metric, best=False) if case else None
        if trial and metric in candidate.manifest.metrics:
            label = Label(
                candidate.id, trial.case_id, trial.number, metric, "pass" if approved else "fail"
            )
            save_label(workspace, label)
    after = _decide_again(workspace, hearing)
    after.entries = [str(path)]
    return after


def _for_ledger(finding: Seen, only: str | None) -> Seen:
    """The ledger is committed, so it gets an output's text only where a report may need it."""
    redactor = Redactor()

    def harmless(case: SeenCase) -> SeenCase:
        if case.is_steady or case.example is None:
            return replace(case, example=None)
        example = redactor.redact(case.example[:_REDACTED_LENGTH], "output")
        return replace(case, example=example[:_EXAMPLE_LENGTH])

    cases = {id: harmless(case) for id, case in finding.cases.items() if only in (None, id)}
    return replace(finding, cases=cases)


def _decide_again(workspace: Workspace, before: Hearing) -> Queue:
    """With the ledger as it is now. The check keeps the new verdict."""
    check, store = before.check, workspace.store
    hearing = Hearing.of_stored(workspace, check, before.runs)
    stored, decision = store.decision(check, Decision), hearing.decision()
    decision.calls, decision.spent, decision.stopped = stored.calls, stored.spent, stored.stopped
    decision.model_calls, check.verdict = stored.model_calls, decision.verdict
    store.save_check(check, decision)
    return queue_of(hearing, decision.rules)


def _rules_concerned(
    ruling: Ruling, case: str | None, rule: str | None, approved: bool
) -> list[str]:
    names = list(dict.fromkeys(result.rule for result in ruling.rules))
    if rule is not None and rule not in names:
        raise UsageError(f"There is no rule {rule!r}. {suggest(rule, names)}")
    about = [r for r in ruling.rules if rule in (None, r.rule) and (not case or case in r.cases)]
    # A decision can be changed by a later one.
    open = [r for r in about if r.verdict is Verdict.REVIEW or (r.reviews and (case or rule))]
    blocked = [r for r in about if r.verdict is Verdict.BLOCK]
    if found := open + (blocked if rule else []) or (about if rule and not approved else []):
        return list(dict.fromkeys(result.rule for result in found))
    if blocked:
        raise UsageError(
            f"{some([r.rule for r in blocked])} gave a block, which awaits nobody. To override it, "
            f"name it: --rule {blocked[0].rule}. Every report will then say so."
        )
    if any(result.verdict is Verdict.INVALID for result in about):
        raise UsageError(
            "An invalid evaluation cannot be approved. Mend it: `samecase check --resume`."
        )
    raise UsageError(
        f"{case or rule or 'This verdict'} awaits no decision. `samecase review` lists what does."
    )
