"""`review approve` and `review reject`."""

from samecase.commands.labels import Label, save_label
from samecase.commands.record import require_reason
from samecase.commands.review.queue import docket, review_queue
from samecase.commands.workspace import Workspace
from samecase.compare.queue import Queue
from samecase.errors import UsageError, some, suggest
from samecase.gate import Decision
from samecase.ledger import Reviewed
from samecase.model import Verdict
from samecase.model.runs import PIN_IT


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
    decision, _, candidate = docket(workspace, run)
    if approved and not candidate.manifest.variant.is_pinned:
        raise UsageError(f"This would approve every later version too. {PIN_IT}, and check again.")
    rules = _rules_concerned(decision, case, rule, approved)
    is_blocked = any(r.rule in rules and r.verdict is Verdict.BLOCK for r in decision.rules)
    is_awaited = any(r.rule in rules and r.verdict is Verdict.REVIEW for r in decision.rules)
    if only_if_awaited and not is_awaited:
        raise UsageError(f"{some(rules)} no longer awaits a decision. Open the queue again.")
    if only_if_awaited and is_blocked and approved:
        raise UsageError(
            f"{some(rules)} blocks elsewhere, and an approval would override that. If you mean to, "
            f"use `samecase review approve --rule {rules[0]}`."
        )
    ledger = workspace.suite.ledger
    entry = Reviewed(
        at=ledger.now(),
        by=by.strip(),
        reason=reason,
        fingerprint=candidate.manifest.variant.fingerprint,
        approved=approved,
        rules=rules,
        case=case,
        overrides=approved and rule is not None and is_blocked,
    )
    path = ledger.append(entry)
    # Approving a block excuses an output. It does not say that the output is good.
    for metric in {r.metric for r in decision.rules if r.rule in rules and not entry.overrides}:
        trial = candidate.telling_trial(case, metric, best=False) if case else None
        if trial and metric in candidate.manifest.metrics:
            label = Label(
                candidate.id, trial.case_id, trial.number, metric, "pass" if approved else "fail"
            )
            save_label(workspace, label)
    after = review_queue(workspace, candidate.id, record=True)
    after.entries = [str(path)]
    return after


def _rules_concerned(
    decision: Decision, case: str | None, rule: str | None, approved: bool
) -> list[str]:
    names = list(dict.fromkeys(result.rule for result in decision.rules))
    if rule is not None and rule not in names:
        raise UsageError(f"There is no rule {rule!r}. {suggest(rule, names)}")
    about = [r for r in decision.rules if rule in (None, r.rule) and (not case or case in r.cases)]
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
