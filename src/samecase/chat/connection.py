"""Where the requests of a judge or a simulated user go, and with which key.

A provider's usual key goes only to that provider, to this machine, or to the address that the
provider's own variable names.
"""

import ipaddress
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from samecase import template
from samecase.errors import UsageError
from samecase.model import Table
from samecase.privacy import is_credential

_VARIABLE = re.compile(r"[A-Za-z_]\w{0,39}", re.ASCII)
_OWN_PARTS = {"model", "messages", "input", "system", "instructions", "tools", "stream"}
_NO_KEY = "none"  # The clients refuse to start without one.


class _Provider(NamedTuple):
    client: str
    host: str
    key: str
    address: str
    langchains_address: str
    """The client does not read this variable, but a key that is set beside it belongs there."""
    account: tuple[str, ...]
    """The client's other attributes that come from the environment, and are sent as headers."""


_PROVIDERS = {
    "anthropic": _Provider(
        client="Anthropic",
        host="api.anthropic.com",
        key="ANTHROPIC_API_KEY",
        address="ANTHROPIC_BASE_URL",
        langchains_address="ANTHROPIC_API_URL",
        account=("auth_token",),
    ),
    "openai": _Provider(
        client="OpenAI",
        host="api.openai.com",
        key="OPENAI_API_KEY",
        address="OPENAI_BASE_URL",
        langchains_address="OPENAI_API_BASE",
        account=("organization", "project", "admin_api_key"),
    ),
}


class ConnectionTable(Table):
    """What the tables of judges and of the simulated user share."""

    unversioned: ClassVar[set[str]] = {"api_key_env"}

    base_url: str | None = None
    api_key_env: str | None = Field(
        None, description='The variable that holds the key. "" is for a server that needs none.'
    )
    headers: dict[str, str] = Field({}, description="A value may hold {{env.NAME}}.")
    extra_body: dict[str, JsonValue] = Field(
        {}, description="Further keys of each request. A text may hold {{env.NAME}}."
    )

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        if address and not (urlsplit(address).scheme in ("http", "https") and _host(address)):
            raise ValueError('write a whole address, such as "https://api.deepseek.com/v1"')
        return address

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if name and not _VARIABLE.fullmatch(name):
            raise ValueError('give the name of a variable, such as "DEEPSEEK_API_KEY", not a key')
        return name

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        template.refuse_written_keys(headers)
        _require_only_variables(headers)
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and _fits_a_header(value)):
                raise ValueError(f"write the header {name!r} and its value in ASCII, on one line")
        return headers

    @field_validator("extra_body")
    @classmethod
    def _only_adds(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_OWN_PARTS & body.keys()):
            raise ValueError(f"samecase sets {taken[0]} itself. Remove it")
        _require_only_variables(body)
        for name, value in body.items():
            if is_credential(name) and isinstance(value, str) and not any(template.paths(value)):
                raise ValueError(f"take {name} from the environment: {{{{env.NAME}}}}")
        return body

    @property
    def variables(self) -> list[str]:
        """Those that it names. Their values are secrets."""
        paths = template.paths([self.headers, self.extra_body])
        return [*filter(None, [self.api_key_env]), *(path.removeprefix("env.") for path in paths)]

    def filled(self, values: Mapping[str, JsonValue]) -> dict[str, Any]:
        variables = {name: _variable(name) for name in self.variables}
        return dict(template.fill(values, {"env": variables}))

    def require_key(self, provider_name: str, place: str) -> None:
        """Call it after the task is loaded, since that may set variables."""
        for name in self.variables:
            if not _variable(name):
                raise UsageError(f"{place}: the variable {name} is not set. Set it.")
            if not _fits_a_header(_variable(name)):
                raise UsageError(f"{place}: {name} must be ASCII text on one line. Correct it.")
        provider = _PROVIDERS[provider_name]
        has_own_key = self.api_key_env is not None or any(template.paths(self.headers))
        if self._is_foreign(provider) and _variable(provider.key) and not has_own_key:
            raise UsageError(
                f"{place}: {provider.key} is not sent to {_host(self.base_url)}, which is another "
                "server. Name the variable with that server's key, as in api_key_env = "
                '"JUDGE_KEY". If it needs no key, write api_key_env = "".'
            )

    def client(self, provider_name: str) -> Any:
        provider, library = _PROVIDERS[provider_name], import_module(provider_name)
        headers = self.filled(self.headers)
        is_usual = self.api_key_env is None and not self._is_foreign(provider)
        key = None  # The client then finds its own.
        if self.base_url or not is_usual:
            key = _variable(provider.key if is_usual else self.api_key_env or "") or _NO_KEY
        if not is_usual:
            headers = dict.fromkeys(_usual_headers(provider_name), library.Omit()) | headers
        client = getattr(library, provider.client)(
            base_url=self.base_url or _variable(provider.langchains_address) or None,
            api_key=key,
            default_headers=headers,
            max_retries=0,  # Retries are the runner's, which counts them.
        )
        for attribute in () if is_usual else provider.account:
            setattr(client, attribute, None)
        return client

    def _is_foreign(self, provider: _Provider) -> bool:
        if not self.base_url:
            return False
        host, named = _host(self.base_url), (provider.address, provider.langchains_address)
        is_providers = self.base_url.startswith("https:") and f".{host}".endswith(
            f".{provider.host}"
        )
        is_named = _origin(self.base_url) in {_origin(_variable(name)) for name in named}
        return not (is_providers or is_named or _is_loopback(host))


def _require_only_variables(values: Mapping[str, JsonValue]) -> None:
    if not all(path.startswith("env.") for path in template.paths(values)):
        raise ValueError("the only placeholder here is {{env.NAME}}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _usual_headers(provider_name: str) -> list[str]:
    """The names of the headers that the client takes from the environment."""
    lines = _variable(f"{provider_name.upper()}_CUSTOM_HEADERS").splitlines()
    return [line.partition(":")[0].strip() for line in lines]


def _host(address: str | None) -> str:
    return urlsplit(address or "").hostname or ""


def _origin(address: str) -> tuple[str, str]:
    parts = urlsplit(address.lower())
    return parts.scheme, parts.netloc


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
