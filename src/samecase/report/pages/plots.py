"""Where things go in each plot, in percent of its width and height."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil, floor
from typing import NamedTuple

from samecase.compare.comparison import Comparison, Difference
from samecase.gate.sweep import Sweep, Swept
from samecase.model import MEASURES, Manifest, Metric

_MOST_SLICES = 25
_MOST_LABELS = 12
_MOST_OTHERS = 4
_LINE, _LABEL_WIDTH = 5, 28


class Interval(NamedTuple):
    row: Difference
    low: float
    at: float
    high: float
    tolerance: float | None
    """`None` if no rule sets one."""


class Intervals(NamedTuple):
    rows: list[Interval]
    hidden: int


def intervals(comparison: Comparison, metric: Metric) -> Intervals:
    """No change is in the middle, and worse is to the left. Of many slices, the worst are kept."""
    rows = [r for r in comparison.metrics if r.metric == metric.name and r.delta is not None]
    rows.sort(key=lambda row: (bool(row.slice), -metric.harm(row.delta or 0)))
    if not any(row.worse or row.better or row.delta for row in rows):
        rows = rows[:1]  # Slices in which no case moved say nothing more.
    shown = rows[: 1 + _MOST_SLICES]
    sizes = [x for row in shown for x in (row.delta, row.tolerance)]
    # A measure has no upper bound, so the interval of a slice of two cases would dwarf the rest.
    sizes += [x for r in shown if not (r.slice and metric.is_measure) for x in (r.low, r.high)]
    reach = 1.05 * max((abs(size) for size in sizes if size), default=1)

    def place(change: float | None, otherwise: float | None = 0) -> float:
        harm = metric.harm((otherwise if change is None else change) or 0)
        return round(min(max(50 - 50 * harm / reach, 0), 100), 2)

    placed = []
    for row in shown:
        low, high = sorted(place(end, row.delta) for end in (row.low, row.high))
        limit = None if row.tolerance is None else round(50 - 50 * row.tolerance / reach, 2)
        placed.append(Interval(row, low, place(row.delta), high, limit))
    return Intervals(placed, len(rows) - len(shown))


class Point(NamedTuple):
    x: float
    y: float
    value: float
    manifest: Manifest


class Trend(NamedTuple):
    points: list[Point]
    lines: list[tuple[Point, Point]]
    """Between the runs of one variant that sat the same exam."""
    breaks: list[tuple[float, str]]
    low: float
    high: float


def trend(manifests: Sequence[Manifest], metric: Metric) -> Trend:
    """`manifests` come the oldest first."""
    name = metric.name
    runs = [(m, mean) for m in manifests if (mean := m.known_means.get(name)) is not None]
    low, high = _padded([mean for _, mean in runs], metric)
    points = [
        Point(round(100 * (at + 0.5) / len(runs), 2), _height(mean, low, high), mean, manifest)
        for at, (manifest, mean) in enumerate(runs)
    ]
    lines, breaks, latest = [], [], {points[0].manifest.variant.name: points[0]}
    for before, point in pairwise(points):
        old, new = before.manifest, point.manifest
        changed = {
            "cases": old.dataset != new.dataset,
            "evaluator": old.metrics.get(name) != new.metrics.get(name),
        }
        if what := " and ".join(key for key, differs in changed.items() if differs):
            breaks.append(((before.x + point.x) / 2, what))
            latest = {}
        if earlier := latest.get(new.variant.name):
            lines.append((earlier, point))
        latest[new.variant.name] = point
    return Trend(points, lines, breaks, low, high)


def _padded(values: Sequence[float], metric: Metric) -> tuple[float, float]:
    """The ends of an axis, on round figures. That of a measure starts at 0."""
    least, most = min(values), max(values)
    if metric.is_measure:
        return 0, 1.1 * most or 1
    step = metric.width / 20
    low, high = step * floor(least / step - 0.1), step * ceil(most / step + 0.1)
    # An older version of the evaluator may have had a wider range.
    return max(low, min(least, metric.range[0])), min(high, max(most, metric.range[1]))


def _height(value: float, low: float, high: float) -> float:
    return round(100 - 100 * (value - low) / (high - low), 2)


class TradeOff(NamedTuple):
    points: list[tuple[float, float]]
    """The baseline's and the candidate's."""
    quality: Difference
    price: Difference
    low: float
    high: float
    most: float
    """The end of the price's axis, which starts at 0."""


def trade_off(comparison: Comparison, metric: Metric, measure: str) -> TradeOff | None:
    rows = {row.metric: row for row in comparison.metrics if not row.slice}
    quality, price = rows.get(metric.name), rows.get(measure)
    if not quality or not price or measure not in MEASURES:
        return None
    xs = [x for x in (price.baseline, price.candidate) if x is not None]
    ys = [y for y in (quality.baseline, quality.candidate) if y is not None]
    if len(xs + ys) < 4 or not max(xs):
        return None
    (low, high), (_, most) = _padded(ys, metric), _padded(xs, MEASURES[measure])
    points = [
        (round(100 * x / most, 2), _height(y, low, high)) for x, y in zip(xs, ys, strict=True)
    ]
    return TradeOff(points, quality, price, low, high, most)


class Confusions(NamedTuple):
    labels: list[str]
    columns: list[str]
    hidden: int
    has_rest: bool
    """Whether some outputs fall in none of the columns."""


def confusions(
    before: Mapping[str, Mapping[str, int]], after: Mapping[str, Mapping[str, int]]
) -> Confusions:
    """Of many labels, those that the candidate gets wrong most often beside the baseline."""
    lost = {x: before.get(x, {}).get(x, 0) - row.get(x, 0) for x, row in after.items()}
    labels = sorted(sorted(lost, key=lambda label: -lost[label])[:_MOST_LABELS])
    others: Counter[str] = Counter()
    for label in labels:
        others.update({x: n for x, n in after[label].items() if x not in labels})
    columns = labels + [x for x, _ in others.most_common(_MOST_OTHERS)]
    return Confusions(labels, columns, len(lost) - len(labels), len(others) > _MOST_OTHERS)


class Dot(NamedTuple):
    row: Swept
    x: float
    y: float
    label_y: float
    """Moved away from the labels of neighbours."""


class Frontier(NamedTuple):
    dots: list[Dot]
    quality: Metric
    price: Metric
    low: float
    high: float
    most: float


def frontier(sweep: Sweep, quality: Metric) -> Frontier | None:
    """Against the measure that the sweep prefers, or else cost if that is known."""
    rows = [row for row in (sweep.baseline, *sweep.variants) if row.check or not row.verdict]
    usual = "cost" if any(row.cost for row in rows) else "latency"
    price = MEASURES[sweep.prefer if sweep.prefer in MEASURES.keys() - {"cost"} else usual]
    known = [
        (row, x, y)
        for row in rows
        if (x := row.means.get(price.name)) is not None
        and (y := row.means.get(quality.name)) is not None
    ]
    if not known:
        return None
    low, high = _padded([y for _, _, y in known], quality)
    most = 1.15 * max(x for _, x, _ in known) or 1
    dots: list[Dot] = []
    for row, x, y in sorted(known, key=lambda point: (-point[2], point[1])):
        left, top = round(100 * x / most, 2), _height(y, low, high)
        near = (dot.label_y + _LINE for dot in dots if abs(dot.x - left) < _LABEL_WIDTH)
        dots.append(Dot(row, left, top, max([top, *near])))
    # Labels that were pushed below the axis go back up, and take those above them along.
    for at in reversed(range(len(dots))):
        below = (d.label_y - _LINE for d in dots[at + 1 :] if abs(d.x - dots[at].x) < _LABEL_WIDTH)
        dots[at] = dots[at]._replace(label_y=min([dots[at].label_y, 97, *below]))
    return Frontier(dots, quality, price, low, high, most)
