import os
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings
from support.models import Models
from support.project import Project
from support.provider import Provider
from support.viewer import viewing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

WHOLE = bool(os.environ.get("SAMECASE_WHOLE"))

# No test may reach a real service with a contributor's own keys, or follow CI's own branch.
_AMBIENT = ("ANTHROPIC_", "OPENAI_", "LANGFUSE_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", "INTENT_")
for _name in list(os.environ):
    if _name.startswith((*_AMBIENT, "GITHUB_", "CI_", "GIT_")):
        del os.environ[_name]


def pytest_collection_modifyitems(items):
    rows = Counter()
    for item in () if WHOLE else items:
        rows[item.function] += 1
        is_left_out = item.get_closest_marker("slow_rows") and rows[item.function] % 3 != 1
        if item.get_closest_marker("slow") or is_left_out:
            item.add_marker(pytest.mark.skip("it is slow: set SAMECASE_WHOLE=1"))


@pytest.fixture(autouse=True)
def _no_proxy_of_an_earlier_test():
    """urllib reads the proxy's variables once, and keeps them."""
    urllib.request.install_opener(None)


@pytest.fixture
def project(tmp_path, request):
    is_quick = request.node.get_closest_marker("one_process") and not WHOLE
    return Project(tmp_path / "project", isolates=not is_quick)


@pytest.fixture
def address(project):
    """Of the project's viewer."""
    with viewing(project.folder) as address:
        yield address


@pytest.fixture
def provider(monkeypatch):
    with Provider() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def models(monkeypatch):
    with Models() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("SAMECASE_PUBLIC_DATA")):
        pytest.skip("SAMECASE_PUBLIC_DATA does not name the folder with the public data")
    return Path(folder)
