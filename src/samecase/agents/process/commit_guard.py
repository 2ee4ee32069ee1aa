"""Makes sure that a commit's agent runs none of today's code."""

import json
import sys
from importlib.metadata import distributions
from pathlib import Path

from samecase.agents.spec import Checkout
from samecase.project import content_hash, is_installed
from samecase.project.reads import watcher


class CommitGuard:
    def __init__(self, place: str, checkout: Checkout) -> None:
        self._place, self._work_tree, self._tree = place, Path(checkout.work_tree), checkout.tree
        self._copies = _installed_copies(self._work_tree)
        self._compared: set[Path] = set()
        self._checked: set[str] = set()

    def refusal(self) -> str | None:
        """About the modules that were imported, and the files that were read, since last time."""
        return self._todays_module() or self._todays_file()

    def _todays_file(self) -> str | None:
        for path in set(watcher.paths()) - self._compared:
            if path.is_relative_to(self._work_tree):
                own = self._tree / path.relative_to(self._work_tree)
                if own.is_file() and content_hash(own) != content_hash(path):
                    return (
                        f"{self._place}: the agent read today's {path}, and not that commit's, so "
                        "both sides would use the same file. Give the agent a relative path, or "
                        "one that starts from `__file__`."
                    )
            self._compared.add(path)
        return None

    def _todays_module(self) -> str | None:
        for name in set(sys.modules) - self._checked:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            is_ours = name.partition(".")[0] in ("samecase", "__main__")
            if isinstance(file, str) and not is_ours and self._is_todays(Path(file)):
                return (
                    f"{self._place}: the module {name} came from {Path(file).resolve()}, which is "
                    "not that commit's copy, so both sides would run the same code. Install its "
                    "project with `uv sync` or `pip install -e`, or put its folder on PYTHONPATH."
                )
            self._checked.add(name)
        return None

    def _is_todays(self, file: Path) -> bool:
        path = file.resolve()  # What git ignores is linked to today's.
        is_in_work_tree = path.is_relative_to(self._work_tree) and not is_installed(path)
        return is_in_work_tree or file in self._copies


def _installed_copies(work_tree: Path) -> set[Path]:
    """The modules that were installed by copying them out of the work tree."""
    copies: set[Path] = set()
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_ours = f"{origin.get('url')}/".startswith(f"{work_tree.as_uri()}/")
        if is_ours and "dir_info" in origin and not origin["dir_info"].get("editable"):
            copies.update(Path(str(file.locate())) for file in distribution.files or ())
    return copies
