"""Background calibration of every project that has pending evidence or reads."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from ncp_broker.settings import LoadedConfig
from ncp_broker.store import projects
from ncp_broker.store.database import Store
from ncp_broker.trust import calibration
from ncp_broker.trust.calibration import CalibrationRun
from ncp_broker.worktree.project_discovery import Project, find_project
from ncp_sidecar.errors import Refusal


async def calibrate_all_projects(
    store: Store, load_user_config: Callable[[], LoadedConfig], load_config: Callable[[Project | None], LoadedConfig]
) -> None:
    """Calibrate each project with its own settings, as `ncp calibrate` would in that project.

    If `load_config` fails for a project, the user's config applies. The project's next caller gets the error.
    """
    for project_id in await store.run_read_transaction(calibration.list_projects_to_calibrate):
        root = projects.find_project_root(store.event_loop_reader, project_id)
        config = load_user_config()
        with contextlib.suppress(Refusal, OSError):
            config = load_config(find_project(Path(root)) if root else None)
        run = CalibrationRun(config.settings, project_id)
        while await store.run_background_step(run.process_next_batch):
            pass
