"""Writing one setting to a config file. This module does not import pydantic, so `ncp on` and `ncp off` start fast."""

import codecs
from pathlib import Path

from ncp_broker.os_compat import disk
from ncp_sidecar.errors import ErrorCode, Refusal


def write_setting(path: Path, name: str, value: object) -> None:
    """Set `name` ("section.key") to the validated `value`, preserving the file's comments, BOM and line endings."""
    old_content = disk.read_optional_file(path) or b""
    try:
        new_text = _set_toml_value(old_content.decode("utf-8-sig"), name, value)
    except UnicodeDecodeError:
        raise Refusal(
            f"{path} is not UTF-8, so it was not changed. Save it as UTF-8.", ErrorCode.INVALID_ENCODING
        ) from None
    except (ValueError, RecursionError) as error:
        raise Refusal(
            f"{path} cannot be edited, so it was not changed. Fix this error: {error}.", ErrorCode.INVALID_CONFIG
        ) from None
    encoding = "utf-8-sig" if old_content.startswith(codecs.BOM_UTF8) else "utf-8"
    disk.write_file_atomically(path, new_text.encode(encoding))


def _set_toml_value(text: str, name: str, value: object) -> str:
    from ncp_broker.settings.toml_document import TomlDocument  # deferred, since it imports tomlkit

    document = TomlDocument(text)
    section, key = name.split(".")
    table = document.value.get(section, {})
    if not isinstance(table, dict):
        raise ValueError(f"{section} must be a table")
    if isinstance(value, dict):
        if key in table:
            document.remove_value((section, key))  # the new table replaces the old one, and is not merged into it
        if not value:
            return document.text
    elif table.get(key) == value:
        return text
    if section in document.value:
        document.set_value((section, key), value)
    else:
        document.set_value((section,), {key: value})
    return document.text
