"""The operation that `ncp watch` long-polls for events."""

import time

from pydantic import Field

from ncp_broker.api.arguments import NonNegativeInteger, OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.rendering import formatting
from ncp_broker.store import events
from ncp_broker.store.events import EventRecord


class PollEventsArguments(OperationArguments):
    """The arguments of `events`."""

    after: NonNegativeInteger | None = Field(None, description="The `next` of the previous result. Default: now.")
    all: bool = False
    wait_seconds: float = Field(0, ge=0, le=3600)


@define_operation("events", result_description="events[], next", audience="user", requires_project=False)
async def poll_events(context: RequestContext, arguments: PollEventsArguments) -> OperationResult:
    """Return the events that follow the event `after`, waiting for one if there is none."""
    db = context.store.event_loop_reader
    location = context.project_location
    project_id = location.project_id if location.project and not arguments.all else None
    cursor = events.get_last_event_seq(db)
    if arguments.after is not None:
        cursor = min(arguments.after, cursor)

    def has_new_events() -> bool:
        """Advance `cursor` past the events of other projects, so that each is scanned only once."""
        nonlocal cursor
        last_seq = events.get_last_event_seq(db)
        if events.list_events_after(db, cursor, project_id):
            return True
        cursor = last_seq
        return False

    await context.wait_until(events.EVENTS_TOPIC, arguments.wait_seconds, has_new_events)
    new_events = events.list_events_after(db, cursor, project_id)
    return OperationResult(
        "".join(_render_event(event) for event in new_events),
        {"events": [event.to_json() for event in new_events], "next": new_events[-1].seq if new_events else cursor},
    )


def _render_event(event: EventRecord) -> str:
    local_time = time.strftime("%H:%M:%S", time.localtime(event.created_at))
    return f"{local_time} {event.kind:<8}{event.description}\n{formatting.indent_text(event.message_preview or '')}"
