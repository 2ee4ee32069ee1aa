"""What a view returns, and how it reads its address."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from samecase.errors import UsageError
from samecase.model import Check, Manifest
from samecase.workspace import Workspace


class Empty(UsageError):
    """A page has nothing to show yet, which is nobody's mistake."""


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Redirect(NamedTuple):
    address: str
    cookies: tuple[tuple[str, str], ...] = ()


class Leaf(NamedTuple):
    """One page of a long list."""

    rows: list[Any]
    number: int
    last: int
    total: int


def leaf(items: list[Any], query: QueryParams, size: int) -> Leaf:
    last = max(1, -(-len(items) // size))
    number = min(max([1, *numbers(query, "page")]), last)
    return Leaf(items[(number - 1) * size : number * size], number, last, len(items))


def numbers(query: QueryParams, name: str) -> list[int]:
    return [int(value) for value in query.getlist(name) if value.isdecimal() and len(value) < 10]


def stored_run(workspace: Workspace, name: str) -> Manifest:
    """By id, or a variant's latest. Any site can link here, so `git:REF` and files are not read."""
    by_id = (m for m in workspace.store.manifests() if m.id == name)
    by_name = (m for m in workspace.store.current_manifests() if name in (m.variant.name, m.name))
    if found := next(by_id, None) or next(by_name, None):
        return found
    raise UsageError(f"There is no run {name!r} in this store. Choose one under Runs.")


def chosen_run(workspace: Workspace, query: QueryParams) -> str | None:
    return stored_run(workspace, query["run"]).id if query.get("run") else None


def chosen_check(workspace: Workspace, query: QueryParams) -> Check | None:
    if not (id := query.get("check")):
        return None
    if found := next((check for check in workspace.store.checks() if check.id == id), None):
        return found
    raise UsageError(f"There is no check {id!r} in this store. Choose one under Runs.")


def chosen_runs(workspace: Workspace, query: QueryParams) -> list[Manifest]:
    """In the order asked for, except that boxes ticked in the list come the oldest first."""
    manifests = [stored_run(workspace, name) for name in query.getlist("run")]
    if "ticked" in query:
        manifests.sort(key=lambda manifest: manifest.created or datetime.min.replace(tzinfo=UTC))
    return manifests
