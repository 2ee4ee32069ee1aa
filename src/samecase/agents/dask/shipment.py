"""A variant with its files, on the way to another machine."""

import os
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from samecase.agents.spec import AgentSpec
from samecase.errors import UsageError
from samecase.project import Project, library_versions
from samecase.scratch import ScratchPaths

_MOST_BYTES = 200_000_000


class Shipment(Struct):
    spec: AgentSpec
    libraries: dict[str, str]
    files: dict[str, bytes] | None = None
    """By their paths from the root, as the work tree has them. A local cluster needs none."""
    roots: list[str] = []

    @classmethod
    def in_place(cls, spec: AgentSpec) -> Self:
        return cls(spec, library_versions())

    @classmethod
    def with_files(cls, spec: AgentSpec) -> Self:
        others = spec.project.sources(*spec.harness.functions, *spec.beside.sharing)
        built = spec.world.built if spec.world else []
        paths = [*spec.paths().values(), *others, *filter(None, map(spec.project.find, built))]
        if sum(path.stat().st_size for path in paths) > _MOST_BYTES:
            raise UsageError(
                f"{spec.place}: its code and sources are over {_MOST_BYTES // 10**6} MB, too much "
                "to send. Put the data where workers can read it, and its version into a param."
            )
        scratch = Path(spec.scratch.own if spec.scratch else spec.project.roots[0].anchor)
        roots = [root.relative_to(scratch).as_posix() for root in spec.project.roots]
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
        moved = replace(spec, checkout=None, world=None, environment=None, home=None)
        return cls(moved, library_versions(), files, roots)

    def unpack(self, scratch: Path) -> AgentSpec:
        if self.files is None:
            return self.spec
        roots = [scratch / root for root in self.roots]
        for folder in (*roots, *((scratch / name).parent for name in self.files)):
            folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.files.items():
            (scratch / name).write_bytes(data)
        harness = replace(self.spec.harness, files=str(scratch / ".samecase" / "files"))
        top = os.path.commonpath([f"/{root}" for root in self.roots])
        paths = ScratchPaths(str(scratch), str(scratch), work_tree=top)
        return replace(self.spec, project=Project(roots), harness=harness, scratch=paths)

    def require_same(self, spec: AgentSpec) -> None:
        """On a worker: that what it is about to run is what the run says it is."""
        here = library_versions()
        for name, version in self.libraries.items():
            theirs = here.get(name, version)
            parts = 2 if name == "python" else None
            if theirs.split(".")[:parts] != version.split(".")[:parts]:
                raise UsageError(
                    f"a worker has {name} {theirs}, and this command has {version}. Install the "
                    "same on both."
                )
        found, wanted = spec.fingerprint_on_disk(), spec.variant.fingerprint
        if found != wanted:
            raise UsageError(
                f"{spec.place}: a worker's files have the fingerprint {found[:8]}, and the run's "
                f"is {wanted[:8]}. Undo the edit and add --resume, or start again."
            )
