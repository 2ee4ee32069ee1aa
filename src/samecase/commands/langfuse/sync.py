"""`langfuse sync`."""

from samecase.langfuse.results import Synced
from samecase.mirror import connected_mirror
from samecase.workspace import Workspace


def sync(workspace: Workspace, variant: str | None, *, force: bool) -> Synced:
    with connected_mirror(workspace) as mirror:
        suite, secrets = workspace.suite, workspace.store.secrets
        names = [variant] if variant else suite.variant_names
        return mirror.sync([suite.spec(n, secrets).variant for n in names], force=force)
