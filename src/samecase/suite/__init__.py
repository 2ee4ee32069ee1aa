"""Loads a suite: its file, its cases, and the user's code that it names."""

from samecase.suite.config import SuiteFile, json_schema, read_suite_file
from samecase.suite.loaded import LoadedSuite
from samecase.suite.variants import read_variant

__all__ = ["LoadedSuite", "SuiteFile", "json_schema", "read_suite_file", "read_variant"]
