"""How one contract differs from another, and whether that makes a pass easier."""

from typing import Any, get_args

from samecase.content import digest, excerpt
from samecase.model import Amendment, Case, Contract, How, Rule, Terms, Tolerance

DATA = "evaluator_data:"
"""How the key of a file that an evaluator reads begins."""

_EXEMPTIONS = {"settings:shared": "files", "settings:unrelated": "files", "settings:guards": "off"}
_CASE_PARTS = {"question": "input or context", "expected": "expectation", "metadata": "metadata"}
# From the strictest value to the most lenient.
_SCALES: dict[str, tuple[Any, ...]] = {
    "on_fail": ("block", "review", "warn"),
    "on_error": ("invalid", "review"),
    "require": ("always", "no_regression", None),
}


def case_terms(case: Case) -> Terms:
    hashes = (case.question, digest(case.expectations), digest(case.metadata))
    return {part: hash[:12] for part, hash in zip(_CASE_PARTS, hashes, strict=True)}


def amendments(before: Contract, after: Contract) -> list[Amendment]:
    found = [
        _amendment(key, before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    return sorted(
        found, key=lambda a: (get_args(How).index(a.how), a.part == "case", a.part, a.name)
    )


def _amendment(key: str, old: Terms | None, new: Terms | None) -> Amendment:
    part, _, name = key.partition(":")
    if key in _EXEMPTIONS:
        entries = ((terms or {}).get(_EXEMPTIONS[key], []) for terms in (old, new))
        return _of_exemptions(part, name, *entries)
    if old is None or new is None:
        return Amendment(part=part, name=name, how="added" if old is None else "removed")
    if part == "rule":
        defaults = {k: f.default for k, f in Rule.model_fields.items() if not f.is_required()}
        old, new = defaults | old, defaults | new
    changed = [term for term in old | new if old.get(term) != new.get(term)]
    how: How = "changed"
    detail = ", ".join(f"{t} {_shown(old.get(t))} → {_shown(new.get(t))}" for t in changed)
    if part == "case":
        how = "changed" if "question" in changed else "relabelled"
        detail = ", ".join(_CASE_PARTS[term] for term in changed)
    elif part == "rule":
        # A change that may cut either way counts as loosening, so that it is seen first.
        is_stricter = all(_is_stricter(term, old[term], new[term]) for term in changed)
        how = "tightened" if is_stricter else "loosened"
    return Amendment(part=part, name=name, how=how, detail=detail)


def _of_exemptions(part: str, name: str, old: list[str], new: list[str]) -> Amendment:
    added, removed = sorted({*new} - {*old}), sorted({*old} - {*new})
    more, less = ("switched off", "switched on") if name == "guards" else ("added", "removed")
    detail = [f"{entry} {more}" for entry in added] + [f"{entry} {less}" for entry in removed]
    how: How = "loosened" if added else "tightened"
    return Amendment(part=part, name=name, how=how, detail=", ".join(detail))


def _shown(value: Any) -> str:
    return "none" if value in (None, {}) else excerpt(value, 40)


def _is_stricter(term: str, old: Any, new: Any) -> bool:
    if term in _SCALES:
        return _SCALES[term].index(new) < _SCALES[term].index(old)
    if term == "where":
        return all(key in old and old[key] == value for key, value in new.items())
    if term not in ("by", "min", "max", "max_drop", "max_rise") or new is None:
        return False
    if old is None or term == "by":
        return old is None
    if term in ("min", "max"):
        return bool(new > old if term == "min" else new < old)
    before, after = Tolerance.parse(old), Tolerance.parse(new)
    return before.relative == after.relative and after.amount < before.amount
