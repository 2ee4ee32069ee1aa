"""Finds personal data and credentials in text, and takes them out."""

from samecase.privacy.credentials import MASK, is_credential, without_credentials
from samecase.privacy.finding import Finding, Redactor, Removal, find, find_in_data
from samecase.privacy.secrets import Secrets, read_env_files

__all__ = [
    "MASK",
    "Finding",
    "Redactor",
    "Removal",
    "Secrets",
    "find",
    "find_in_data",
    "is_credential",
    "read_env_files",
    "without_credentials",
]
