"""The user's own modules: which files a function depends on, and importing them as they are now."""

import ast
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from samecase.errors import UsageError, describe, suggest
from samecase.project.files import file_hash, is_installed, locate
from samecase.project.finder import finder


def _split(reference: str) -> tuple[str, str]:
    module, _, name = reference.rpartition(":")
    return module.removeprefix("./").removesuffix(".py").replace("/", "."), name


class Project:
    """`roots` are the folders that hold the user's top-level modules, the suite's own first."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = list(dict.fromkeys(roots))

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """The suite's folder, the Python projects that it is in, and their editable installs."""
        folders = [folder, *folder.parents]
        top = next((f for f in folders if (f / ".git").exists()), None)
        markers = ("pyproject.toml", "setup.py")
        projects = [f for f in folders if any((f / marker).exists() for marker in markers)]
        projects = [f for f in projects if f.is_relative_to(top)] if top else projects[:1]
        roots = [root for f in (folder, *projects) for root in (f, f / "src")]
        entries = (Path(entry).resolve() for entry in sys.path if entry not in finder.added)
        boundary = top or (projects or folders)[0]
        roots += [e for e in entries if e.is_relative_to(boundary) and not _is_environment(e)]
        return cls([root for root in roots if root.is_dir()])

    def find(self, name: str) -> Path | None:
        """The file at that path under the first root that has one."""
        places = (Path(os.path.normpath(root / name)) for root in self.roots)
        return next(filter(Path.is_file, places), None)

    def holds(self, reference: str) -> bool:
        return locate(_split(reference)[0], self.roots) is not None

    def files(self, *references: str) -> dict[str, str]:
        """The hash of each of the project's modules that these functions import, however deep.

        It reads import statements and runs nothing, so the answer is the same in every process.
        """
        queue = [_split(reference)[0] for reference in references]
        seen, files = set(), {}
        for module in queue:
            if module not in seen:
                seen.add(module)
                queue.append(module.rpartition(".")[0])
                if found := locate(module, self.roots):
                    files[found[0]] = file_hash(found[1])
                    queue += _imports(module, found[1])
        return dict(sorted(files.items()))

    def load(self, reference: str, place: str) -> Callable[..., Any]:
        name, attribute = _split(reference)
        finder.serve(self.roots)
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{place}: {self._explain_import(name, error)}") from None
        found, origin = locate(name, self.roots), getattr(module, "__file__", None)
        if found and not (origin and found[1].samefile(origin)):
            raise UsageError(
                f"{place}: Python has already imported another module named {name}, from "
                f"{origin or 'its own library'}. Rename {found[1]}."
            )
        try:
            function = reduce(getattr, attribute.split("."), module)
        except AttributeError:
            known = [
                key for key, value in vars(module).items() if callable(value) and key[0] != "_"
            ]
            hint = suggest(attribute, known)
            raise UsageError(f"{place}: {name} has no {attribute!r}. {hint}") from None
        if not callable(function):
            raise UsageError(f"{place}: {reference} cannot be called. Name a function.")
        return function

    def _explain_import(self, name: str, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = suggest(name, sorted(path.stem for path in self.roots[0].glob("*.py")))
            return f"there is no module {name!r} beside the suite, or installed. {hint}"
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if f.filename in finder.sources.values()]
        where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
        return f"importing the module {name} failed{where}: {describe(error)}"


def _is_environment(entry: Path) -> bool:
    return is_installed(entry) or (entry.parent / "pyvenv.cfg").exists()


def _imports(module: str, path: Path) -> Iterator[str]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    depth = len(package.split(".")) if package else 0
    try:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= depth:
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)
    except (SyntaxError, ValueError):
        return  # Importing it will say so.
