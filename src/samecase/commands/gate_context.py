"""What the ledger says of a candidate and its judges."""

from samecase.commands.workspace import Workspace
from samecase.gate import GateContext
from samecase.ledger import Calibration, Reviewed
from samecase.model import Manifest


def standing(
    workspace: Workspace, candidate: Manifest, *, locked: bool, quietly: bool = False
) -> GateContext:
    notes = [] if quietly else workspace.notes
    ledger = workspace.suite.ledger
    distrusted: dict[str, str] = {}
    calibrations = {entry.version: entry for entry in ledger.of(Calibration).values()}
    for name in (name for name, metric in candidate.metrics.items() if metric.use == "judge"):
        entry = calibrations.get(candidate.metrics[name].version)
        if entry is None:
            notes.append(
                f"The judge {name} is not calibrated in this version, so nobody knows how often it "
                "is right: `samecase judge calibrate`."
            )
            distrusted |= {name: f"the judge {name} is not calibrated"} if locked else {}
        elif not entry.accepted:
            distrusted[name] = f"the judge {name} failed its calibration"
        elif entry.sensitivity and entry.specificity:
            notes.append(
                f"The judge {name} shows about {entry.sensitivity + entry.specificity - 1:.0%} of "
                "a true difference, if it errs alike on both sides."
            )
    fingerprint = candidate.variant.fingerprint
    entries = (e for e in ledger.of(Reviewed).values() if e.fingerprint == fingerprint)
    return GateContext(distrusted, [entry.review for entry in entries])
