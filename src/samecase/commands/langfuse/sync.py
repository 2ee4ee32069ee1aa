"""`langfuse sync`."""

from samecase.commands.langfuse.mirror import connected_mirror
from samecase.commands.workspace import Workspace
from samecase.langfuse.results import Synced


def sync(workspace: Workspace, variant: str | None, *, force: bool) -> Synced:
    with connected_mirror(workspace) as mirror:
        suite, secrets = workspace.suite, workspace.store.secrets
        names = [variant] if variant else suite.variant_names
        return mirror.sync([suite.spec(n, secrets).variant for n in names], force=force)
