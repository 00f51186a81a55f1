"""The command line of `ncp-hook`, quoted for each shell that a host may use."""

import re
import shlex

# A host inherits these from the user's project, and they would break NCP's interpreter. Python ignores an empty value.
CLEARED_VARIABLES = ("PYTHONHOME", "PYTHONPATH")


def build_sh_command(executable: str, host_name: str, custom_home: str | None) -> str:
    """Return the command for a POSIX shell, which passes the host's process id in `NCP_HOST_PID`."""
    assignments = " ".join(f"{name}=" for name in CLEARED_VARIABLES) + " NCP_HOST_PID=$PPID"
    if custom_home:
        assignments += f" NCP_HOME={shlex.quote(custom_home)}"
    return f"{assignments} {shlex.quote(executable)} {host_name}"


def build_hook_arguments(host_name: str, custom_home: str | None) -> list[str]:
    """Return the arguments of `ncp-hook` for a caller that cannot set environment variables."""
    if custom_home:
        return [host_name, "--home", custom_home]
    return [host_name]


def build_powershell_command(executable: str, host_name: str, custom_home: str | None) -> str:
    """Return the command for PowerShell, which exits with 0 even if `executable` is missing."""
    command = " ".join(map(_quote_for_powershell, [executable, *build_hook_arguments(host_name, custom_home)]))
    variables = ", ".join(f"Env:{name}" for name in CLEARED_VARIABLES)
    # Without `&`, a quoted path is printed and not run.
    return f"Remove-Item {variables} -ErrorAction Ignore; try {{ & {command} }} catch {{}}; exit 0"


def _quote_for_powershell(argument: str) -> str:
    """Quote `argument`. PowerShell treats typographic quotes as ASCII quotes, so they are doubled too."""
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", argument) + "'"
