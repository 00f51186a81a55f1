"""NCP's settings: their `schema`, their `loading` from files and variables, and their `writing`.

The exported names are imported on first use, so that `writing` and `toml_document` can be imported without pydantic.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ncp_broker.settings.loading import LoadedConfig, load_config, parse_setting_value
    from ncp_broker.settings.schema import (
        MIN_TOKEN_BUDGET,
        SETTING_FIELDS,
        EmbeddingSettings,
        LocalModelSettings,
        Price,
        ReputationSettings,
        RetrievalSettings,
        Settings,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module("ncp_broker.settings.schema")
        if not hasattr(module, name):
            module = importlib.import_module("ncp_broker.settings.loading")
        globals()[name] = getattr(module, name)  # later lookups bypass this function
        return globals()[name]


__all__ = [
    "MIN_TOKEN_BUDGET",
    "SETTING_FIELDS",
    "EmbeddingSettings",
    "LoadedConfig",
    "LocalModelSettings",
    "Price",
    "ReputationSettings",
    "RetrievalSettings",
    "Settings",
    "load_config",
    "parse_setting_value",
]
