import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from typing import Annotated

from pydantic import Field

from samecase.model import Span, Table, Trace, Usage
from samecase.model.traces import EXTRAS, SERVER, SERVICE_TIER

_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8})$")
_OLLAMA_PORT = ":11434"
_OLLAMA_TAG = re.compile(r":(latest|[0-9.]+b\b.*)$")  # As in deepseek-r1:7b.
_SHORT_PROMPT = 16_000  # Some providers ask more for each token of a longer one.
_SAMPLE = 1000
_STANDARD_TIERS = ("default", "standard", "auto", "on_demand")


class Price(Table):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0, description="Left out: the price of input.")
    cache_write: float | None = Field(None, ge=0, description="Left out: the price of input.")
    cache_write_1h: float | None = Field(None, ge=0, description="Left out: that of cache_write.")
    extras: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, description="Dollars for one of each thing beside tokens, such as web_search_requests."
    )

    def of(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        long_write = write if self.cache_write_1h is None else self.cache_write_1h
        cached = usage.cache_read * read + usage.cache_write * write
        cached += usage.cache_write_1h * (long_write - write)
        return (usage.input * self.input + usage.output * self.output + cached) / 1e6


class PriceList:
    """The suite's own prices, and behind them those that genai-prices ships."""

    def __init__(self, own: Mapping[str, Price]) -> None:
        self._own = own
        self._unlisted: set[object] = set()

    def apply(self, trace: Trace) -> None:
        """Prices the model calls that have no cost yet. An unknown price stays unknown."""
        for span in trace.spans:
            if span.cost is None and span.usage and span.model:
                span.cost = self._cost(span.model, span.usage, span)

    def _cost(self, model: str, usage: Usage, span: Span) -> float | None:
        extras = span.attributes.get(EXTRAS, {})
        for name in (*_spellings(model), *_spellings(str(span.params.get("model")))):
            if (price := self._own.get(name)) and extras.keys() <= price.extras.keys():
                return price.of(usage) + sum(price.extras[each] * n for each, n in extras.items())
        if extras:
            return None
        server, tier = span.attributes.get(SERVER), span.attributes.get(SERVICE_TIER)
        if "ollama" in f"{span.provider} {model}" or str(server).endswith(_OLLAMA_PORT):
            return None
        if (key := (model, span.provider, server)) not in self._unlisted:
            for name, provider in _lookups(model, span.provider, server):
                with suppress(LookupError):
                    return _listed_cost(name, provider, usage, tier)
            self._unlisted.add(key)
        return None


def _spellings(model: str) -> list[str]:
    """A reply names a dated snapshot of the model, and a router puts the provider before it."""
    names = (model, model.rpartition("/")[2])
    return [spelling for name in names for spelling in (name, _DATE.sub("", name))]


def _lookups(model: str, provider: str | None, server: str | None) -> list[tuple[str, str | None]]:
    prefix, _, name = model.rpartition("/")
    if known := _provider_at(server):
        return [(model, known), (name, known)]
    if _OLLAMA_TAG.search(model):
        return []
    # "openai" is often only the protocol of another provider's endpoint.
    named = [(name, None if prefix in ("", "models") else prefix)]
    return [(model, provider), *named] if provider else named


@cache
def _provider_at(server: str | None) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers if server else ()
    return next((one.id for one in providers if re.match(one.api_pattern, f"{server}/")), None)


def _listed_cost(model: str, provider: str | None, usage: Usage, tier: str | None) -> float | None:
    """The library takes 0.3 ms for each price, so short prompts go by rates that it gave once."""
    if usage.total > _SHORT_PROMPT:
        return _calculated(model, provider, usage, tier)
    if not (rates := _rates(model, provider, tier, datetime.now(UTC).strftime("%F %H:%M"))):
        return None
    fee, price = rates
    return fee + price.of(usage)


@lru_cache
def _rates(
    model: str, provider: str | None, tier: str | None, minute: str
) -> tuple[float, Price] | None:
    """The fee for a request, and the price of tokens. Some prices depend on the time of day."""
    samples = {name: Usage(**{name: _SAMPLE}) for name in Usage.__struct_fields__}
    samples["cache_write_1h"] = Usage(cache_write=_SAMPLE, cache_write_1h=_SAMPLE)
    if _calculated(model, provider, samples["input"], tier) is None:
        return None
    fee = _calculated(model, provider, Usage(), tier) or 0.0
    costs = {name: _calculated(model, provider, usage, tier) for name, usage in samples.items()}
    per_million = {n: round(((cost or fee) - fee) * 1e6 / _SAMPLE, 9) for n, cost in costs.items()}
    return fee, Price.model_validate(per_million)


def _calculated(model: str, provider: str | None, usage: Usage, tier: str | None) -> float | None:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.total - usage.output,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h or None,
    )
    price = partial(genai_prices.calc_price, tokens, model, provider_id=provider)
    standard = price().total_price
    if not tier or tier in _STANDARD_TIERS:
        return float(standard)
    # A tier that the list does not know gets the standard price there, which would be wrong.
    tiered = price(price_context={"service_tier": tier}).total_price
    return None if tiered == standard else float(tiered)
