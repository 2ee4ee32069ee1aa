"""`--html`, `--markdown` and `--junit`."""

from collections.abc import Mapping
from contextlib import ExitStack
from html import escape
from os import PathLike
from pathlib import Path

from samecase.commands.show import Shown, exhibit
from samecase.datasets import write_file
from samecase.gate import Decision
from samecase.model.attachments import IMAGES
from samecase.privacy import Secrets
from samecase.workspace import Workspace

_MOST_TRACES = 20
_MOST_IMAGE_BYTES = 30 * 2**20
File = str | PathLike[str] | None


def write_verdict(
    decision: Decision,
    *,
    html: File,
    markdown: File,
    junit: File,
    suite: File,
) -> None:
    from samecase.report.junit import junit as as_junit
    from samecase.report.markdown import markdown as as_markdown

    name = "results"
    exhibits: dict[str, list[Shown]] = {}
    sources: dict[str, str] = {}
    if suite:
        with Workspace(Path(suite)) as workspace:
            name = workspace.suite.file.name
            exhibits = _exhibits(workspace, decision) if html else {}
            sources = _images(workspace, exhibits)
    if html:
        write_file(Path(html), _page(decision, name, exhibits, sources).encode())
    if markdown:
        write_file(Path(markdown), as_markdown(decision).encode())
    if junit:
        write_file(Path(junit), as_junit(decision, name).encode())


def write_failure(status: str, message: str, files: Mapping[str, Path]) -> None:
    """The reports of a command that reached no verdict. `files` has a path for each format."""
    from samecase.report import junit, markdown

    formats = {"html": _failure_page, "markdown": markdown.failure, "junit": junit.failure}
    message = Secrets().scrub(message)
    with ExitStack() as each:  # One that cannot be written does not leave the others stale.
        for kind, path in files.items():
            each.callback(_replace_report, path, formats[kind](status, message).encode())


def _replace_report(path: Path, data: bytes) -> None:
    try:
        write_file(path, data)
    except OSError:
        if path.is_file():  # With no room for a new one, an earlier pass must still not stay.
            path.resolve().unlink()
        raise


def _failure_page(status: str, message: str) -> str:
    """Without the templates, since they may be what failed."""
    from samecase.report.text import printable

    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta name="color-scheme" content="light dark">\n<title>{status} · samecase</title>\n'
        f'<h1 style="font-family: system-ui">{status.upper()}: nothing was judged</h1>\n'
        f'<pre style="white-space: pre-wrap">{escape(printable(message))}</pre>\n</html>\n'
    )


def _cases_to_show(decision: Decision) -> list[str]:
    rules = sorted(decision.rules, key=lambda rule: rule.verdict.rank)
    ids = [id for rule in rules for id in rule.cases] + [d.case for d in decision.departures]
    return list(dict.fromkeys(ids))


def _exhibits(workspace: Workspace, decision: Decision) -> dict[str, list[Shown]]:
    stored = {manifest.id: manifest for manifest in workspace.store.manifests()}
    manifests = [stored[s.run] for s in (decision.baseline, decision.candidate) if s.run in stored]
    checks = (check for check in workspace.store.checks() if check.id == decision.check)
    comparers = next((check.comparers for check in checks), {})
    found = {
        id: exhibit(workspace.store, manifests, id, (), decision.metric_at_fault(id), comparers)
        for id in _cases_to_show(decision)[:_MOST_TRACES]
    }
    return {id: sides for id, sides in found.items() if sides}


def _images(workspace: Workspace, exhibits: dict[str, list[Shown]]) -> dict[str, str]:
    """Each as a data URL by its hash, as far as there is room."""
    sources, room = {}, _MOST_IMAGE_BYTES
    for case in (sides[0][0].case for sides in exhibits.values()):
        for name, file in case.files_in(workspace.store.files.folder).items():
            is_shown = file.media_type in IMAGES and file.path.is_file()
            if is_shown and (size := file.path.stat().st_size) <= room:
                room -= size
                sources[case.files[name]] = file.data_url()
    return sources


def _page(
    decision: Decision, name: str, exhibits: dict[str, list[Shown]], sources: dict[str, str]
) -> str:
    from markupsafe import Markup

    from samecase.report.pages import STATIC, render

    anchors = {id: f"#case-{at}" for at, id in enumerate(exhibits, 1)}
    style = Markup((STATIC / "style.css").read_text(encoding="utf-8"))
    return render(
        "report",
        result=decision,
        suite=name,
        exhibits=exhibits,
        sources=sources,
        link=lambda case, metric=None: anchors.get(case),
        untraced=[id for id in _cases_to_show(decision) if exhibits and id not in exhibits],
        style=style,
    )
