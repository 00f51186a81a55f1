"""Owners and access lists of pipes and directories, expressed in SDDL, the text form of a security descriptor."""

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from typing import Any

_SDDL_REVISION = 1
_OWNER_INFORMATION = 1
_DACL_INFORMATION = 4
_FILE_OBJECT = 1
_KERNEL_OBJECT = 6
_TOKEN_USER = 1
_CURRENT_PROCESS_TOKEN = -4  # what GetCurrentProcessToken() returns


def bind_function(library: str, name: str, *parameters: Any, result: Any = BOOL) -> Callable[..., Any]:
    """Return the function `name` of the DLL `library`, with the given ctypes signature."""
    return ctypes.WINFUNCTYPE(result, *parameters, use_last_error=True)((name, ctypes.WinDLL(library)))


def check_result(result: object) -> None:
    """Raise the last Windows error if `result` indicates failure."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


_local_free = bind_function("kernel32", "LocalFree", LPVOID, result=LPVOID)
_get_token_information = bind_function("advapi32", "GetTokenInformation", HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_convert_sid_to_string = bind_function("advapi32", "ConvertSidToStringSidW", LPVOID, LPVOID)
_convert_string_to_descriptor = bind_function(
    "advapi32", "ConvertStringSecurityDescriptorToSecurityDescriptorW", LPCWSTR, DWORD, LPVOID, LPVOID
)
_convert_descriptor_to_string = bind_function(
    "advapi32", "ConvertSecurityDescriptorToStringSecurityDescriptorW", LPVOID, DWORD, DWORD, LPVOID, LPVOID
)
_get_security_info = bind_function("advapi32", "GetSecurityInfo", HANDLE, DWORD, DWORD, *[LPVOID] * 5, result=DWORD)
_get_named_security_info = bind_function(
    "advapi32", "GetNamedSecurityInfoW", LPCWSTR, DWORD, DWORD, *[LPVOID] * 5, result=DWORD
)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


@functools.cache
def get_current_user_sid() -> str:
    """Return this user's SID as SDDL writes it, which for a built-in account is a two-letter alias."""
    token_user = (LPVOID * 32)()
    sid = LPWSTR()
    check_result(
        _get_token_information(
            _CURRENT_PROCESS_TOKEN, _TOKEN_USER, token_user, ctypes.sizeof(token_user), byref(DWORD())
        )
    )
    check_result(_convert_sid_to_string(token_user[0], byref(sid)))
    with _parse_sddl(f"O:{_consume_string(sid)}") as descriptor:
        return _format_sddl(descriptor, _OWNER_INFORMATION).removeprefix("O:")


@contextlib.contextmanager
def create_security_attributes(sddl: str) -> Iterator[int]:
    """Yield the address of a SECURITY_ATTRIBUTES structure for `sddl`."""
    with _parse_sddl(sddl) as descriptor:
        structure = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)
        yield ctypes.addressof(structure)


def get_owner_sid(target: int | str) -> str:
    """Return the owner of `target`, which is a handle or a path."""
    return _read_sddl(target, _OWNER_INFORMATION).removeprefix("O:")


def get_allowed_sids(target: int | str) -> set[str]:
    """Return the users and groups that are granted any access to `target`."""
    text = _read_sddl(target, _DACL_INFORMATION)
    if not text or "NO_ACCESS_CONTROL" in text:
        return {"WD"}  # everyone
    entries = (entry.rstrip(")").split(";") for entry in text.split("(")[1:])
    return {fields[5] for fields in entries if fields[0] == "A"}


def _read_sddl(target: int | str, information_class: int) -> str:
    descriptor = LPVOID()
    if isinstance(target, str):
        error = _get_named_security_info(
            target, _FILE_OBJECT, information_class, None, None, None, None, byref(descriptor)
        )
    else:
        error = _get_security_info(target, _KERNEL_OBJECT, information_class, None, None, None, None, byref(descriptor))
    if error:
        raise ctypes.WinError(error)
    try:
        return _format_sddl(descriptor, information_class)
    finally:
        _local_free(descriptor)


@contextlib.contextmanager
def _parse_sddl(sddl: str) -> Iterator[LPVOID]:
    descriptor = LPVOID()
    check_result(_convert_string_to_descriptor(sddl, _SDDL_REVISION, byref(descriptor), None))
    try:
        yield descriptor
    finally:
        _local_free(descriptor)


def _format_sddl(descriptor: LPVOID, information_class: int) -> str:
    text = LPWSTR()
    check_result(_convert_descriptor_to_string(descriptor, _SDDL_REVISION, information_class, byref(text), None))
    return _consume_string(text)


def _consume_string(text: LPWSTR) -> str:
    """Return the value of a string that Windows allocated, and free it."""
    value = text.value or ""
    _local_free(text)
    return value
