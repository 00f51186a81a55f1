"""Model prices, in US dollars per million tokens."""

import functools

from ncp_broker.settings import Price, Settings

# Rates are sampled with a small request. Pricing a total directly would treat it as one long request, for which some
# models charge a higher rate.
_SAMPLE_TOKENS = 1000


def get_model_price(model: str, settings: Settings) -> Price | None:
    """Return the price of `model` from the user's config, or else from genai-prices. Return None if it is unknown."""
    return settings.cost.prices.get(model) or get_bundled_price(model)


@functools.lru_cache(maxsize=256)
def get_bundled_price(model: str) -> Price | None:
    """Return the price of `model`, ignoring any `provider/` prefix, from the list that ships in genai-prices."""
    from genai_prices import Usage, calc_price  # imported on first use, because it takes 11 MB

    def compute_rate(**token_counts: int) -> float:
        sample_price = calc_price(Usage(**token_counts), model.rpartition("/")[2])
        return float(sample_price.total_price) * 1e6 / _SAMPLE_TOKENS

    try:
        return Price(
            input=compute_rate(input_tokens=_SAMPLE_TOKENS),
            output=compute_rate(output_tokens=_SAMPLE_TOKENS),
            cache_read=compute_rate(input_tokens=_SAMPLE_TOKENS, cache_read_tokens=_SAMPLE_TOKENS),
            cache_write=compute_rate(input_tokens=_SAMPLE_TOKENS, cache_write_tokens=_SAMPLE_TOKENS),
        )
    except LookupError, ValueError:
        return None
