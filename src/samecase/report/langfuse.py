"""What the `langfuse` commands print."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.errors import count, some
from samecase.langfuse.results import Diagnosis, Pulled, Pushed, Synced
from samecase.report.text import Unbroken, grid, section, text

_MOST_CASES = 20


def render_synced(synced: Synced) -> Iterator[RenderableType]:
    for prompt in synced.prompts:
        yield text(f"Prompt {prompt.name}: v{prompt.version}{' (new)' if prompt.is_new else ''}")
    written = {"created": synced.created, "updated": synced.updated, "archived": synced.archived}
    counts = [f"{len(ids):,} {how}" for how, ids in written.items() if ids]
    yield text(
        f"Dataset {synced.dataset}: {', '.join([*counts, f'{synced.unchanged:,} unchanged'])}"
    )
    for title, cases in (("Left as it is", synced.conflicts), ("Refused", synced.refused)):
        if cases:
            rows = sorted(cases.items())[:_MOST_CASES]
            listed = grid((text(case), text(why)) for case, why in rows)
            yield section(f"{title}: {count(len(cases), 'case')}", listed)
    if synced.conflicts:
        yield text(
            "\nTo take the server's cases: `samecase langfuse pull dataset --force`.\n"
            "To overwrite them: `samecase langfuse sync --force`."
        )


def render_pushed(pushed: Pushed) -> Iterator[RenderableType]:
    yield from render_synced(pushed.synced)
    for run in pushed.runs:
        if run.missing or run.error:
            why = run.error or "The server took them and has not stored them; check its worker."
            lost = f"Run {run.run}: {run.missing:,} spans and scores are missing."
            yield text(f"{lost} {why} Then push again.", "red")
        else:
            yield text(f"Run {run.run}: {count(run.traces, 'trace')} read back, with every score")
        if run.outdated:
            kept = f"The server refused to delete {run.outdated:,} outdated scores or traces."
            yield text(f"{kept} Push again later.", "yellow")
        yield Unbroken(run.link)
    if pushed.confirmed_before:
        yield text(f"{count(pushed.confirmed_before, 'run')} had been read back before.")


def render_pulled(pulled: Pulled) -> Iterator[RenderableType]:
    if pulled.what == "prompt":
        yield text(f"Wrote version {pulled.version} to {pulled.file}.")
        return
    if pulled.what == "cases":
        yield text(f"Added {count(pulled.count, 'case')} to {pulled.file}.")
        yield from [section("Left out", *map(text, pulled.left_out))] if pulled.left_out else ()
        if pulled.entry:
            yield text(
                "\nRead each one, since names and addresses are not redacted. Give it an "
                "expected_output and remove `unconfirmed`, or delete it. Then commit"
            )
            yield Unbroken(pulled.entry)
        return
    what = count(pulled.count, "trace" if pulled.what == "traces" else "case")
    yield text(
        f"Stored {what} as {pulled.run}." if pulled.run else f"Wrote {what} to {pulled.file}."
    )
    if pulled.left_out:
        yield text(f"Left out the scores that the suite does not have: {some(pulled.left_out)}.")
    if pulled.missing:
        lacking = count(len(pulled.missing), "case")
        yield text(f"Scores are missing for {lacking}: {some(pulled.missing)}.", "yellow")


def render_diagnosis(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    yield grid(
        (text("ok", "green") if f.ok else text("FAIL", "red"), text(f.check), text(f.detail))
        for f in diagnosis.findings
    )
