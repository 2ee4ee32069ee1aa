from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from msgspec import UNSET, to_builtins

from samecase.compare.departure import differing_parts
from samecase.compare.summary import metric_of
from samecase.content import as_text
from samecase.errors import count
from samecase.gate import slice_name
from samecase.model import MEASURES, Case, Metric, Trial
from samecase.model.attachments import IMAGES
from samecase.model.traces import REUSED
from samecase.privacy import Secrets
from samecase.report import audit, blame, comparisons, departures, ledger, sweeps
from samecase.report.departures import describe_departure
from samecase.report.pages import graphs, marks, plots, trees
from samecase.report.text import printable

STATIC = Path(__file__).with_name("static")


def render(template: str, **values: Any) -> str:
    page = _environment().get_template(f"{template}.html").render(values)
    return str(Secrets().scrub(page))


def url(path: str, **query: Any) -> str:
    """Users' text goes into the query alone, where a slash or a dot means nothing.

    The address is relative, so that it keeps the viewer's token.
    """
    given = {key: value for key, value in query.items() if value not in (None, "", [])}
    return f".{path}?{urlencode(given, doseq=True)}" if given else f".{path}"


def images(case: Case) -> dict[str, str]:
    """The hash of each of its files that is safe to show."""
    files = case.files_in(Path())
    return {name: case.files[name] for name, file in files.items() if file.media_type in IMAGES}


def figure(value: float | None, metric: Metric, *, signed: bool = False) -> str:
    return "–" if value is None else metric.format(value, signed=signed)


def kind_of(trial: Trial, metrics: Mapping[str, Metric]) -> str:
    """The trial in one word, which is a verdict's so that it looks like one."""
    values = {name: score.value for name, score in trial.scores.items() if name in metrics}
    if any(value not in (None, metrics[name].best) for name, value in values.items()):
        return "block"
    is_whole = trial.status == "ok" and all(s.status != "error" for s in trial.scores.values())
    return "pass" if is_whole else "invalid"


def _finalize(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "pretty": marks.pretty,
        "text": as_text,
        "figure": figure,
        "count": count,
        "data": to_builtins,
        "entry": lambda mapping, key: mapping.get(key, UNSET),
    }
    environment.tests["multiline"] = lambda text: "\n" in text
    helpers: list[Callable[..., Any]] = [url, images, metric_of, kind_of, slice_name]
    helpers += [differing_parts, marks.differing_fields, marks.excerpt, marks.messages_in]
    helpers += [marks.readable, marks.lines_of, comparisons.cases_of]
    helpers += [trees.steady, trees.steps, trees.exchanges]
    helpers += [comparisons.headline, comparisons.rule_name, describe_departure]
    helpers += [ledger.amendment_lines, ledger.why, graphs.graph, plots.intervals, plots.trend]
    helpers += [plots.trade_off, plots.confusions, plots.frontier]
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"MEASURES": MEASURES, "zip": zip, "UNSET": UNSET, "REUSED": REUSED}
    environment.globals |= {
        "ANSWERS": comparisons.ANSWERS,
        "departures": departures,
        "sweeps": sweeps,
        "audits": audit,
        "blames": blame,
    }
    return environment
