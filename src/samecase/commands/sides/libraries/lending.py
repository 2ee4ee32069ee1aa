"""What a side's process needs of samecase, for an environment that may lack it.

Nothing else of today's environment can be imported there. A library that the commit has stays the
commit's, also if samecase uses it too.
"""

from collections.abc import Collection, Iterator
from importlib.metadata import Distribution, distributions
from importlib.resources import files
from pathlib import Path

from packaging.requirements import Requirement

from samecase.project.libraries import library_name


def lend_samecase(folder: Path, present: Collection[str]) -> None:
    """Fills the folder with links. `present` are the libraries that need none."""
    links = {Path("samecase"): Path(str(files("samecase")))}
    for library in _needed({*present} - {"samecase"}):
        home = Path(str(library.locate_file("")))
        links = {part: home / part for part in _parts(library)} | links
    for name, source in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(source.resolve())


def _needed(present: Collection[str]) -> Iterator[Distribution]:
    names = ["samecase"]
    for name in names:
        if library := next(iter(distributions(name=name)), None):
            if name not in present:
                yield library
            for each in map(Requirement, library.requires or ()):
                is_required = not each.marker or each.marker.evaluate({"extra": ""})
                if is_required and library_name(each.name) not in names:
                    names.append(library_name(each.name))


def _parts(library: Distribution) -> set[Path]:
    """Its packages and other files. A folder such as `google` also holds other libraries."""
    paths = [Path(file) for file in library.files or () if file.parts[0] != ".."]
    packages = {file.parent for file in paths if file.name == "__init__.py"} - {Path()}
    outermost = {package for package in packages if packages.isdisjoint(package.parents)}
    return outermost | {file for file in paths if outermost.isdisjoint(file.parents)}
