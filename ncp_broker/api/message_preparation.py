"""The step from a request's arguments to an outgoing message."""

from ncp_broker.api.argument_models.messages import OutgoingMessageArguments
from ncp_broker.api.broker import run_cpu_bound
from ncp_broker.api.request_context import RequestContext
from ncp_broker.messaging.messages import MessageType, OutgoingMessage
from ncp_broker.services import message_sending
from ncp_sidecar import nmp


async def build_outgoing_message(
    context: RequestContext, arguments: OutgoingMessageArguments, message_type: MessageType, body: nmp.Message
) -> OutgoingMessage:
    """Prepare `body` with the options in `arguments`, off the event loop if its text is long."""
    actor = context.actor
    options = arguments.to_message_options()
    return await run_cpu_bound(
        len(body.content), lambda: message_sending.prepare_message(actor, message_type, body, options)
    )
