"""Loading settings. In rising precedence: defaults, the user's config, the project's config, environment variables."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ncp_broker.settings.schema import SETTING_FIELDS, Settings
from ncp_sidecar.errors import ErrorCode, Refusal

_MAX_CONFIG_BYTES = 1 << 20
_MAX_PROJECT_CONFIG_BYTES = 16 << 10  # tomllib takes quadratic time and memory in the length of a dotted key

# A cloned repository is untrusted, so its config may only tune the content of a context.
_PROJECT_SECTIONS = ("budget", "retrieval")
# A project's config cannot override these if the user's config sets them.
_SPENDING_LIMIT_SETTINGS = ("budget.pipeline_budget_usd", "budget.budget_enforcement")


@dataclass
class LoadedConfig:
    """The effective settings, and the source of each."""

    settings: Settings = field(default_factory=Settings)
    sources: dict[str, str] = field(default_factory=dict)  # by setting name, the file or variable that set it
    ignored_keys: list[str] = field(default_factory=list)  # the keys in the project's config that have no effect

    def apply_setting(self, name: str, value: object, source: str) -> None:
        """Validate and set the setting `name`. `source` is the file or variable that error messages name."""
        section, key = _split_setting_name(name, source)
        values = self.settings.model_dump()
        values[section][key] = value
        try:
            self.settings = Settings.model_validate(values)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise Refusal(_prefix_source(f"{name} is not valid. {reason}.", source), ErrorCode.INVALID_CONFIG) from None
        self.sources[name] = source

    def get_value(self, name: str) -> Any:
        """Return the value of the setting `name` ("section.key") as JSON-compatible data."""
        section, key = _split_setting_name(name, source="")
        return self.settings.model_dump(exclude_none=True)[section][key]

    def render_toml(self) -> str:
        """Return all settings as TOML, with their descriptions, their sources and the ignored keys as comments."""
        blocks = [
            self._render_section(section, values)
            for section, values in self.settings.model_dump(exclude_none=True).items()
        ]
        for name in self.ignored_keys:
            reason = "Only your own config may set it." if name in SETTING_FIELDS else _suggest_setting(name)
            blocks.append(f"# {name[:80]!a} in the project's file has no effect. {reason}")
        return "\n\n".join(blocks)

    def _render_section(self, section: str, values: dict[str, object]) -> str:
        lines = [f"[{section}]"]
        for key, value in values.items():
            name = f"{section}.{key}"
            assignment = f"{key} = {_format_toml_value(value)}"
            if source := self.sources.get(name):
                assignment += f"  # from {source}"
            lines += [f"# {SETTING_FIELDS[name].description}", assignment]
        return "\n".join(lines)


def load_config(
    user_file: Path, project_file: Path | None = None, variables: Mapping[str, str] | None = None
) -> LoadedConfig:
    """Load `user_file`, then `project_file`, then the `NCP_<SECTION>_<KEY>` items of `variables`.

    A missing file counts as empty. An invalid file or value raises `Refusal`.
    """
    config = LoadedConfig()
    for name, value in _read_config_values(user_file).items():
        config.apply_setting(name, value, str(user_file))
    if project_file and project_file != user_file:
        _apply_project_config(config, project_file)
    if variables:
        for name in SETTING_FIELDS:
            variable_name = "NCP_" + name.replace(".", "_").upper()
            if text := variables.get(variable_name):
                config.apply_setting(name, text, variable_name)
    return config


def parse_setting_value(name: str, text: str, project_file: Path | None = None) -> object:
    """Convert command-line `text` to a value of the setting `name`, and check that `project_file` may set it."""
    config = LoadedConfig()
    config.apply_setting(name, text, source="")
    if project_file:
        _require_inside_project(project_file)
        if not _is_project_setting(name):
            raise Refusal(
                f"A project's config may set only the keys of [budget] and [retrieval]. Set {name} without --project.",
                ErrorCode.NOT_PERMITTED,
            )
    return config.get_value(name)


def _apply_project_config(config: LoadedConfig, path: Path) -> None:
    if path.is_file():
        _require_inside_project(path)
        if path.stat().st_size > _MAX_PROJECT_CONFIG_BYTES:
            raise Refusal(
                f"{path} exceeds the limit of {_MAX_PROJECT_CONFIG_BYTES >> 10} KiB for a project's config. "
                "Shorten it.",
                ErrorCode.LIMIT_EXCEEDED,
            )
    for name, value in _read_config_values(path).items():
        overrides_spending_limit = name in _SPENDING_LIMIT_SETTINGS and name in config.sources
        if _is_project_setting(name) and not overrides_spending_limit:
            config.apply_setting(name, value, str(path))
        else:
            config.ignored_keys.append(name)


def _is_project_setting(name: str) -> bool:
    return name in SETTING_FIELDS and name.startswith(_PROJECT_SECTIONS)


def _require_inside_project(project_file: Path) -> None:
    if not project_file.resolve().is_relative_to(project_file.parent.parent):
        raise Refusal(
            f"{project_file} is a symbolic link that leaves the project, so NCP does not read it. Remove the link.",
            ErrorCode.PATH_OUTSIDE_PROJECT,
        )


def _read_config_values(path: Path) -> dict[str, object]:
    """Return the values in the file by "section.key". A top-level value that is not a table keeps its bare key."""
    try:
        document = tomllib.loads(_read_config_text(path))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid TOML: {error}. Fix that line.", ErrorCode.INVALID_CONFIG) from None
    values: dict[str, object] = {}
    for section, table in document.items():
        if isinstance(table, dict):
            values.update({f"{section}.{key}": value for key, value in table.items()})
        else:
            values[section] = table
    return values


def _read_config_text(path: Path) -> str:
    if not path.is_file():
        return ""
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise Refusal(
                f"{path} exceeds the limit of {_MAX_CONFIG_BYTES >> 20} MiB for a config file. Shorten it.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8. Save it as UTF-8.", ErrorCode.INVALID_ENCODING) from None
    except OSError as error:
        raise Refusal(
            f"{path} cannot be read: {error.strerror}. Fix the error or remove the file.", ErrorCode.FILE_ACCESS_FAILED
        ) from None


def _split_setting_name(name: str, source: str) -> list[str]:
    """Return the section and the key of `name`. Raise `Refusal` if there is no such setting."""
    if name not in SETTING_FIELDS:
        message = f"{name[:80]!a} is not a setting. {_suggest_setting(name)}"
        raise Refusal(_prefix_source(message, source), ErrorCode.UNKNOWN_SETTING)
    return name.split(".")


def _suggest_setting(unknown_name: str) -> str:
    suggestions = [name for name in SETTING_FIELDS if name.endswith(f".{unknown_name}")]
    if not suggestions:
        suggestions = difflib.get_close_matches(unknown_name, SETTING_FIELDS, n=1)
    if not suggestions:
        return "`ncp config` lists the settings."
    return f"Did you mean {' or '.join(suggestions)}?"


def _prefix_source(message: str, source: str) -> str:
    return f"{source}: {message}" if source else message


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        members = (f"{_format_toml_value(key)} = {_format_toml_value(member)}" for key, member in value.items())
        return "{" + ", ".join(members) + "}"
    return json.dumps(value, ensure_ascii=False)
