"""Credentials, known by their shape or by the name of the field that holds them."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

MASK = "[credential]"
Span = tuple[int, int]

# A `page_token` or a `sort_key` is data.
_NAME = (
    r"(?:api|secret|access|private)[_-]?key|(?:access|refresh|id|auth|api|session)[_-]?token"
    r"|secret|password|passwd|authorization|cookie|signature|credential"
)
_FIELD = re.compile(rf"(?:{_NAME}|^token)$", re.IGNORECASE)
# How each kind of key starts, and the pattern of its rest.
_KEYS = {
    # OpenAI, Anthropic, DeepSeek and others. The words of `sk-learn-tutorial-2024` are too short.
    ("sk-", "pk-"): r"(?=[\w-]{0,80}[0-9A-Z])(?=[\w-]{0,160}?[0-9A-Za-z]{16})[\w-]{16,}",
    ("sk-lf-", "pk-lf-"): r"[0-9a-f-]{16,}",  # Langfuse
    ("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"): r"\w{16,}",  # Stripe
    ("AKIA", "ASIA"): r"[0-9A-Z]{16}",  # AWS
    # These three must also end, or they would be found by chance in the Base64 of images.
    ("LTAI",): r"[0-9A-Za-z]{12,30}(?![\w+/])",  # Alibaba Cloud
    ("AKID",): r"[0-9A-Za-z]{32}(?![\w+/])",  # Tencent Cloud
    ("AIza",): r"[\w-]{35}(?![\w+/])",  # Google
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): r"\w{30,}",
    ("glpat-",): r"[\w-]{20,}",  # GitLab
    ("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-"): r"[\w-]{10,}",  # Slack
    ("hf_", "gsk_", "xai-", "pplx-", "r8_", "npm_"): r"[0-9A-Za-z]{30,}",
    ("lsv2_", "tvly-", "pcsk_", "nvapi-", "jina_"): r"(?=[\w-]{0,80}\d)[\w-]{30,}",
    ("eyJ",): r"[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",  # JSON Web Token
    ("-----BEGIN ",): (
        r"[A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    ),
}
_IN_AN_ADDRESS = r"[!#-.0-;=?-\[\]-~]"  # ASCII but for a space and any of " / < > \
_PASSWORD_IN_AN_ADDRESS = (
    r":\\{0,2}/\\{0,2}/[\w.~%+@-]{0,128}:"  # Some writers of JSON escape each slash.
    # Neither a port, nor a blank for the reader to fill in.
    r"(?!\d{1,5}[^\w@!$%^*+=.~-]|[\[{*]|\$[{(]|\$[A-Z_]+@|%[s(]|(?i:pass(?:word)?|pwd)@)"
    # A message that is cut short with "…" may end inside the password.
    rf"({_IN_AN_ADDRESS}{{1,256}}(?=[@…])|(?:{_IN_AN_ADDRESS}|/){{1,128}}?(?=@))"
)
_PASSWORD_FOR_GO = rf":((?:(?!:){_IN_AN_ADDRESS}){{1,128}})(?=@(?:tcp|unix)\()"
_SETTINGS = ("password", "passwd", "pwd", "secret", "apikey", "api_key", "api-key", "accountkey")
_QUERY_KEYS = ("[?&]key", "[?&]token", "access_token")
_SETTING_IN_AN_ADDRESS = (
    f"=(?i:{'|'.join(f'(?<={name}=)' for name in (*_SETTINGS, *_QUERY_KEYS))})"
    r"(?=[\w!#$%*+./=@^~-]{0,80}\d)([\w!#$%*+./=@^~-]{8,}+)(?![(\[])"
)
_BEARER = r"Bearer (?=[\w.~+/-]{0,80}\d)([\w.~+/-]{16,}=*)"


_INSIDE_A_WORD = re.compile(r"[A-Za-z0-9]\Z")
_AN_ESCAPE = re.compile(r"(\\[nrt]|\\u[0-9a-f]{4}|(\\x|%)[0-9a-f]{2}|\[[\d;]*m)$", re.IGNORECASE)

_SHAPES = "|".join(
    [
        *(start + rest for starts, rest in _KEYS.items() for start in starts),
        _PASSWORD_IN_AN_ADDRESS,
        _PASSWORD_FOR_GO,
        _SETTING_IN_AN_ADDRESS,
        _BEARER,
    ]
)
_NAMED = rf"""(?i:{_NAME})["']?\s?[:=]\s?["']?(?=[\w.~+/-]{{0,80}}\d)([\w.~+/-]{{12,}}=*)"""


def _from_a_rare_character(start: str) -> str:
    """A pattern for it that is not tried at every letter."""
    end = next(
        at for at, letter in enumerate(start, 1) if not (letter.islower() or letter.isdigit())
    )
    return f"{start[end - 1]}(?<={start[:end]}){start[end:]}"


# Every trial is searched, and most have none of these. Each shape has one.
_SIGNS = (*(start for starts in _KEYS for start in starts), "Bearer ", "@", "…", "=")
_ANY_SIGN = "|".join(map(_from_a_rare_character, _SIGNS))


@cache
def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.ASCII)


def known_shapes(text: str) -> list[Span]:
    """Where it has a key of a known shape, or a password in an address."""
    return _spans(_pattern(_SHAPES), text) if _pattern(_ANY_SIGN).search(text) else []


def credentials(text: str) -> list[Span]:
    """Those, and whatever it calls a credential, as in `signature: …`."""
    return _spans(_pattern(_SHAPES, _NAMED), text)


def _spans(pattern: re.Pattern[str], text: str) -> list[Span]:
    """A key does not go on from a word, as in `task-…`. Other matches have a group."""
    spans = []
    for match in pattern.finditer(text):
        before = text[max(0, match.start() - 12) : match.start()]
        if match.lastindex or not _INSIDE_A_WORD.search(before) or _AN_ESCAPE.search(before):
            spans.append(match.span(match.lastindex or 0))
    return spans


def covered(text: str, spans: list[Span], mask_of: Callable[[str], str]) -> str:
    parts, at = [], 0
    for start, end in spans:
        parts += [text[at:start], mask_of(text[start:end])]
        at = end
    return "".join(parts) + text[at:]


def is_credential(field: str) -> bool:
    return _FIELD.search(field) is not None


def without_credentials(value: Any, field: str = "") -> Any:
    """JSON data with a mask in place of each credential."""
    if isinstance(value, dict):
        return {key: without_credentials(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [without_credentials(item, field) for item in value]
    if not isinstance(value, str):
        return value
    if value and is_credential(field):
        return MASK
    return covered(value, credentials(value), lambda _: MASK)
