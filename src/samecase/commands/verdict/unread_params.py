"""A misspelt param changes nothing, so the check would compare the baseline with itself."""

import re
from collections.abc import Iterator

from samecase.commands.verdict.reach import sent_the_same_requests
from samecase.commands.workspace import Workspace
from samecase.compare.changes import differing_keys
from samecase.errors import some
from samecase.model import Check, Doubt, Run


def unread_params(
    workspace: Workspace, check: Check, baseline: Run, candidate: Run
) -> Iterator[Doubt]:
    """A check only warns, since a param may be a mere label. A sweep must not name it the best."""
    old, new = baseline.manifest.variant, candidate.manifest.variant
    names = [name for name in differing_keys(old.params, new.params) if name in new.params]
    if not names or not sent_the_same_requests(baseline, candidate):
        return
    paths = filter(None, map(workspace.suite.project.find, new.files))
    code = "\n".join(path.read_text("utf-8", "replace") for path in paths if path.suffix == ".py")
    unread = [name for name in names if code and not _is_named(name, code)]
    said = f"param {some(unread or names)} differs, but both sides sent the same model requests"
    if unread:
        said += ", and the agent's code does not name it. Check its spelling"
    if unread and check.sweep:
        yield Doubt("unread params", f"the {said}")
    else:
        workspace.caveats.append(f"The {said}.")


def _is_named(param: str, code: str) -> bool:
    """As a key, an attribute or a field of a class."""
    name = re.escape(param)
    return re.search(rf"""["']{name}["']|\.{name}\b|\b{name}\s*:""", code) is not None
