"""Estimates costs at list prices, from the table in `genai-prices`, which is never updated online."""

from collections.abc import Container
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from fairlead.proxy.audit.stored import StoredRecord
from fairlead.sanitizers.apis.api import Usage


class Rates(NamedTuple):
    """Dollars for one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, usage: Usage) -> float:
        uncached = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
        return (
            uncached * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
        )


def add_costs(record: StoredRecord, new_rules: Container[str] = ()) -> None:
    """Fills in the record's costs, if it has usage and its model has a price.

    `new_rules` are those of the changes that no earlier request of its conversation had.
    """
    usages = record.usages
    model = _priced_model(record.model or "") if usages else None
    if model is None:
        return
    prices = model.get_prices(datetime.fromtimestamp(record.time, UTC))
    cost = 0.0
    for usage in usages:
        rates = _rates(prices, usage)
        cost += rates.cost(usage)
    record.cost_usd = round(cost, 9)
    if not record.usage:
        return
    # The relayed reply came last, so these are its rates.
    miss = record.cache_miss
    paid = rates.cache_write if record.usage.cache_write_tokens else rates.input
    # What was cut would have been read from the cache, unless the agent or the clock had spoiled that too.
    spoiled = miss and miss.cause not in ("fairlead", "unknown")
    saving = record.tokens_cut * (paid if spoiled else rates.cache_read)
    if miss:
        record.cache_miss_usd = round(miss.tokens * (paid - rates.cache_read), 9)
        # A new cut spoils the cache, even if this process had not seen the previous request.
        was_cut = record.tokens_cut and any(rung in new_rules for rung in record.rungs)
        if miss.cause == "fairlead" or (miss.cause == "unknown" and was_cut):
            saving -= record.cache_miss_usd
    record.shrink_saving_usd = round(saving, 9)


@lru_cache(maxsize=1024)
def _priced_model(model: str) -> Any:
    """Returns the table's `ModelInfo`, or None. Loading the table takes a fifth of a second."""
    import genai_prices

    # A model's name tells its maker, but for Bedrock's and OpenRouter's names and for embeddings.
    for provider in (None, "openrouter" if "/" in model else "aws", "openai"):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider).model
        except (LookupError, ValueError):
            continue
    return None


def _rates(prices: Any, usage: Usage) -> Rates:
    """The library's own sum takes longer than storing the whole record, so only its prices are used."""

    def rate(name: str, otherwise: float = 0) -> float:
        price: Any = getattr(prices, f"{name}_mtok", None)
        if hasattr(price, "tiers"):
            reached = [tier.price for tier in price.tiers if usage.input_tokens > tier.start]
            price = reached[-1] if reached else price.base
        return otherwise if price is None else float(price) / 1e6

    plain = rate("input")
    return Rates(plain, rate("output"), rate("cache_read", plain), rate("cache_write", plain))
