"""The user's own code and files: what a function depends on, and importing it as it is now."""

from samecase.project.files import content_hash, file_hash, is_installed, is_tool
from samecase.project.libraries import library_versions
from samecase.project.modules import Project
from samecase.project.visit import Visit

__all__ = [
    "Project",
    "Visit",
    "content_hash",
    "file_hash",
    "is_installed",
    "is_tool",
    "library_versions",
]
