"""What a call to a model cost. The list prices come with the genai-prices package: nothing is fetched."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from hud.agents.steps import Usage
from hud.agents.trace import Record

_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# genai-prices knows these as providers, but anyone's own server can have such an address.
_RENTED_HOSTS = (".modal.run", ".modal.direct", ".azure-api.net")


class Price(Record):
    """A model's prices, in US dollars per million tokens.

    Attributes:
        input: The rate for the prompt.
        output: The rate for the reply.
        cached: The rate for tokens read from a cache, by default `input`.
        cache_write: The rate for tokens written to a cache, by default `input`.
    """

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None


def cost_of(usage: Usage, model: str, base_url: str, price: Price | None = None) -> float | None:
    """Return what one call cost in US dollars, or None if that is unknown.

    The list price goes by the address that was called: a name says nothing of who charges for it.
    """
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    if (
        prompt is None
        or completion is None
        or min(completion, cached, written, prompt - cached - written) < 0
    ):
        return None
    if price is None:
        return _list_price(usage, model, base_url)
    counts = (prompt - cached - written, completion, cached, written)
    rates = (price.input, price.output, price.cached, price.cache_write)
    return (
        sum(n * (price.input if rate is None else rate) for n, rate in zip(counts, rates, strict=True)) / 1e6
    )


def _list_price(usage: Usage, model: str, base_url: str) -> float | None:
    address = urlsplit(base_url)
    if address.scheme != "https" or (address.hostname or "").endswith(_RENTED_HOSTS):
        return None
    try:
        import genai_prices
    except ImportError:
        return None
    tokens = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        found = genai_prices.calc_price(tokens, model.removeprefix("models/"), provider_api_url=base_url)
    except (LookupError, ValueError):
        return None
    return float(found.total_price)
