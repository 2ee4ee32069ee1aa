"""The user's own modules: which files a function depends on, and importing them as they are now."""

import ast
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from samecase.errors import UsageError, describe, suggest
from samecase.model import Reads
from samecase.project.files import file_hash, is_installed, locate
from samecase.project.finder import finder
from samecase.project.reads import importing, watcher
from samecase.project.source import Source, has_code, imports_by_name
from samecase.project.stand_ins import patched_name
from samecase.project.visit import Visit


def _split(reference: str) -> tuple[str, str]:
    module, _, name = reference.rpartition(":")
    return module.removeprefix("./").removesuffix(".py").replace("/", "."), name


def module_of(reference: str) -> str:
    return _split(reference)[0]


class Project:
    """`roots` are the folders that hold the user's top-level modules, the suite's own first."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = list(dict.fromkeys(roots))
        self._patched: dict[frozenset[str], str | None] = {}
        self._parsed: dict[Path, Source] = {}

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

    @property
    def top(self) -> Path:
        """The folder beyond which no file is the project's."""
        folders = [self.roots[0], *self.roots[0].parents]
        repository = next((folder for folder in folders if (folder / ".git").exists()), None)
        return repository or Path(os.path.commonpath(self.roots)).parent

    def reads(self, task: Sequence[str], evaluators: Sequence[str]) -> Reads:
        """What this process has read, apart from the modules that import statements name."""
        modules = set(self.sources(*task, *evaluators))
        return watcher.reads(self.roots[0], self.imports(*task).keys(), without=modules)

    def find(self, name: str) -> Path | None:
        """The file at that path under the first root that has one."""
        places = (Path(os.path.normpath(root / name)) for root in self.roots)
        return next(filter(Path.is_file, places), None)

    def holds(self, reference: str) -> bool:
        return locate(module_of(reference), self.roots) is not None

    def files(self, *references: str) -> dict[str, str]:
        """The hash of each of the project's modules that these functions import, however deep."""
        found = filter(None, self.imports(*references).values())
        return {name: file_hash(path) for name, path in sorted(found)}

    def imports(self, *references: str) -> dict[str, tuple[str, Path] | None]:
        """Each name that they import, with its path and file if it is a module of the project.

        It reads import statements and runs nothing, so the answer is the same in every process.
        """
        queue = [_split(reference)[0] for reference in references]
        imports: dict[str, tuple[str, Path] | None] = {}
        for module in queue:
            if module and module not in imports:
                found = imports[module] = locate(module, self.roots)
                queue.append(module.rpartition(".")[0])
                if found:
                    queue += _imports(module, found[1].name, found[1].read_bytes())
        return imports

    def share_state(self, one: str, others: Sequence[str]) -> bool:
        """Whether the first function could read a module's state that the others fill."""
        if not self.holds(one):
            return _package(one) in map(_package, others)
        theirs = self.imports(*others)
        shared = (found for name, found in self.imports(one).items() if found and name in theirs)
        if any(has_code(path) for _, path in shared):
            return True
        # Import statements do not show all that such modules share.
        return any(map(imports_by_name, self.sources(one, *others)))

    def apart_from(self, task: Sequence[str], evaluators: Sequence[str]) -> dict[str, Path]:
        """The evaluators' modules that the task is known not to import."""
        tasks, theirs = self.imports(*task), self.imports(*evaluators)
        if any(map(imports_by_name, self.sources(*task))):
            theirs = {name: theirs.get(name) for name in map(module_of, evaluators)}
        return {name: found[1] for name, found in theirs.items() if found and name not in tasks}

    def source(self, path: Path) -> Source:
        if path not in self._parsed:
            self._parsed[path] = Source(path)
        return self._parsed[path]

    def sources(self, *references: str) -> list[Path]:
        return [path for _, path in filter(None, self.imports(*references).values())]

    def why_only_here(self, references: Sequence[str], visit: Visit) -> str | None:
        """Why a new process would not run these functions as the calling program has them."""
        finder.serve(self.roots)
        imports = self.imports(*references)
        own = [name for name, found in imports.items() if found]
        entries = [_split(reference)[0] for reference in references]
        # A program cannot help importing the packages that it is part of.
        callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
        for name in (*entries, *own):
            is_around = name not in entries and any(c.startswith(f"{name}.") for c in callers)
            if visit.is_callers(name) and not is_around:
                return f"the calling program has imported {name}, and may have changed it"
        libraries = frozenset(map(_package, imports)) - {"samecase", *own}
        if libraries not in self._patched:  # Looking through a large library takes a while.
            self._patched[libraries] = patched_name(libraries, visit.is_callers)
        if patched := self._patched[libraries]:
            return f"the calling program has patched {patched}"
        return None

    def load(self, reference: str, place: str) -> Callable[..., Any]:
        name, attribute = _split(reference)
        finder.serve(self.roots)
        watcher.watch(self.roots, self.top)
        try:
            with importing(name, by_samecase=True):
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


def full_name(reference: str) -> str:
    """As `module:name`, also if it names the module by its file."""
    return ":".join(_split(reference))


def _package(reference: str) -> str:
    module = _split(reference)[0] if ":" in reference else reference
    return module.partition(".")[0]


def _is_environment(entry: Path) -> bool:
    return is_installed(entry) or (entry.parent / "pyvenv.cfg").exists()


@lru_cache(maxsize=4096)
def _imports(module: str, file: str, source: bytes) -> list[str]:
    return list(_imported_names(module, file, source))


def _imported_names(module: str, file: str, source: bytes) -> Iterator[str]:
    package = module if file == "__init__.py" else module.rpartition(".")[0]
    depth = len(package.split(".")) if package else 0
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= depth:
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)
    except (SyntaxError, ValueError):
        return  # Importing it will say so.
