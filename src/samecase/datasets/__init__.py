"""Reads users' files. Every error names the file, the line and the fix."""

from samecase.datasets.cases import read_cases
from samecase.datasets.files import json_lines, parse_json, read_text
from samecase.datasets.results import is_results_file, is_table, read_results
from samecase.datasets.writing import as_lines, write_file

__all__ = [
    "as_lines",
    "is_results_file",
    "is_table",
    "json_lines",
    "parse_json",
    "read_cases",
    "read_results",
    "read_text",
    "write_file",
]
