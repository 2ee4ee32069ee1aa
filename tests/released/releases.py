"""What each release wrote. See README.md."""

import json
import shutil
from pathlib import Path

from support.project import Project


class Release:
    def __init__(self, version):
        self.version, self.folder = version, Path(__file__).parent / version
        self.bundle = self.folder / "bundle.zip"
        self.outputs = json.loads((self.folder / "outputs.json").read_bytes())
        self.surface = json.loads((self.folder / "surface.json").read_bytes())

    def __str__(self):
        return self.version

    def clone(self, folder):
        """The committed files, with no store."""
        return Project(shutil.copytree(self.folder / "project", folder / "clone"))

    def with_store(self, folder):
        project = self.clone(folder)
        store = project.folder / ".samecase"
        store.mkdir()
        shutil.copy(self.folder / "store.sqlite", store)
        for name in ("files", "replies"):
            if (self.folder / name).exists():
                shutil.copytree(self.folder / name, store / name)
        return project

    def runs_of(self, variant):
        return self.outputs[f"gate {variant}"]["arguments"][1:]


SHOP, DESK = RELEASES = Release("0.1.0"), Release("0.2.0")
