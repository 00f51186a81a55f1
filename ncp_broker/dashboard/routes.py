"""The dashboard's routes. An API request runs through the same session and dispatcher as an `ncp` command."""

import asyncio
import mimetypes
import os
from http import HTTPStatus
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ncp_broker.api.arguments import NonNegativeInteger, classify_validation_error, format_validation_error
from ncp_broker.api.broker import Broker
from ncp_broker.api.request_context import Caller
from ncp_broker.api.session import ClientSession
from ncp_broker.dashboard.security_middleware import build_error_response
from ncp_broker.identity import project_records
from ncp_broker.services import earlier_projects
from ncp_broker.services.earlier_projects import ProjectState
from ncp_broker.services.project_resolution import ProjectLocation, build_missing_location
from ncp_broker.store import projects
from ncp_broker.store.ids import generate_id
from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import ErrorCode
from ncp_sidecar.jsonrpc import JsonObject

# The page gets no operation that signs, imports or takes a file path.
_READ_OPERATIONS = (
    "status team conversations opinions notes note note_choices graph explain board review cost reputation storage"
).split()
_WRITE_OPERATIONS = (
    "link hangup allow deny chat move messages claims confirm forget clear hosts set_up ncp_ask ncp_write_memory"
).split()
OPERATIONS_BY_HTTP_METHOD = {"GET": _READ_OPERATIONS, "POST": [*_READ_OPERATIONS, *_WRITE_OPERATIONS]}


class OperationRequest(BaseModel):
    """The body, or the query string, of a request to `/api/{name}`."""

    arguments: JsonObject = {}
    project: NonNegativeInteger = projects.GLOBAL_PROJECT_ID  # an id, so that the page cannot name a directory
    key: str = Field(default_factory=generate_id, max_length=64)  # the idempotency key


class TicketRequest(BaseModel):
    """The body of a request to `/enter`."""

    ticket: str


class ProofRequest(BaseModel):
    """The body of a request to `/prove`."""

    challenge: str = Field(max_length=64)


def build_application(broker: Broker) -> Starlette:
    """Return the application, which must be wrapped in `SecurityMiddleware`."""
    # The Windows registry may map .js to another type, and then the browser loads no module.
    mimetypes.add_type("text/javascript", ".js")
    application = Starlette(
        routes=[
            Route("/enter", _redeem_ticket, methods=["POST"]),
            Route("/prove", _prove_identity, methods=["POST"]),
            Route("/api/credentials", _get_credentials, methods=["POST"]),
            Route("/api/{name}", _handle_operation_request, methods=["GET", "POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        exception_handlers={ValidationError: _handle_validation_error, Exception: _handle_internal_error},
        max_body_size=jsonrpc.MAX_FRAME_BYTES,
    )
    application.state.broker = broker
    return application


async def _redeem_ticket(request: Request) -> Response:
    broker: Broker = request.app.state.broker
    ticket = TicketRequest.model_validate_json(await request.body()).ticket
    if broker.dashboard_authenticator.redeem_ticket(ticket):
        return await _get_credentials(request)
    return build_error_response(
        HTTPStatus.UNAUTHORIZED,
        "This link has been used, is over an hour old, or is from an earlier broker. "
        "Run `ncp dashboard` for a new one.",
        ErrorCode.UNAUTHORIZED,
    )


async def _get_credentials(request: Request) -> Response:
    """Return the token and the secret, to a client that has presented a ticket or the token."""
    authenticator = request.app.state.broker.dashboard_authenticator
    return JSONResponse({"token": authenticator.token, "secret": authenticator.credentials.secret})


async def _prove_identity(request: Request) -> Response:
    authenticator = request.app.state.broker.dashboard_authenticator
    challenge = ProofRequest.model_validate_json(await request.body()).challenge
    return JSONResponse({"nonce": authenticator.nonce, "proof": authenticator.create_proof(challenge)})


async def _handle_operation_request(request: Request) -> Response:
    broker: Broker = request.app.state.broker
    name = request.path_params["name"]
    if name not in OPERATIONS_BY_HTTP_METHOD.get(request.method, ()):
        return build_error_response(
            HTTPStatus.NOT_FOUND,
            "The dashboard has no such operation for this HTTP method. An operation that changes state requires POST.",
            ErrorCode.UNKNOWN_OPERATION,
        )
    request_json = await request.body() or jsonrpc.serialize_json(dict(request.query_params))
    operation_request = OperationRequest.model_validate_json(request_json)
    if refusal := jsonrpc.get_frame_error(operation_request.arguments):
        return build_error_response(HTTPStatus.BAD_REQUEST, refusal.message, refusal.code)
    with broker.dashboard_authenticator.track_request():
        return await _run_operation(broker, name, operation_request)


async def _locate_absent_project(broker: Broker, project_id: int, root_uri: str) -> ProjectLocation | None:
    """Return the location of a project whose root leads to no project or to another, or else None."""
    record = project_records.find_project_record(broker.store.event_loop_reader, project_id)
    if not record or await asyncio.to_thread(earlier_projects.get_project_state, record) == ProjectState.PRESENT:
        return None
    return build_missing_location(broker.store, root_uri, project_id)


async def _run_operation(broker: Broker, name: str, request: OperationRequest) -> Response:
    project_root = projects.find_project_root(broker.store.event_loop_reader, request.project)
    if project_root is None:
        return build_error_response(
            HTTPStatus.BAD_REQUEST,
            f"The project with id {request.project} has been erased. Select another project.",
            ErrorCode.PROJECT_NOT_FOUND,
        )
    caller = Caller(
        kind="user",
        link=f"page-{request.key}",
        number=0,
        pid=os.getpid(),
        cwd=Path(project_root or os.sep).absolute().as_uri(),
        results="json",
    )
    session = ClientSession(broker, await _locate_absent_project(broker, request.project, caller.cwd))
    try:
        result = await session.handle_tool_call(caller, name, request.arguments, _ignore_progress)
    finally:
        await session.close()
    (content,) = result["content"]
    status = HTTPStatus.BAD_REQUEST if result.get("isError") else HTTPStatus.OK
    return Response(content["text"], status, media_type="application/json")


async def _ignore_progress(progress: float, total: float) -> None:
    pass


def _handle_validation_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, ValidationError)
    message = format_validation_error(error)
    return build_error_response(HTTPStatus.BAD_REQUEST, message, classify_validation_error(error))


def _handle_internal_error(request: Request, error: Exception) -> Response:
    return build_error_response(
        HTTPStatus.INTERNAL_SERVER_ERROR,
        "The request failed with an internal error. broker.log in NCP's home says why.",
        ErrorCode.INTERNAL_ERROR,
    )
