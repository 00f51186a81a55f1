"""The HTTP client for Ollama and LM Studio. Only their ports are configurable, so no request leaves this machine."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx2

from ncp_broker.settings import LocalModelSettings
from ncp_sidecar.errors import ErrorCode, Refusal

_MODEL_LIST_TIMEOUT_SECONDS = 3
_MAX_ANSWER_TOKENS = 8192
_MAX_QUOTED_RESPONSE_CHARACTERS = 200
_LEADING_REASONING_PATTERN = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_MALFORMED_RESPONSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


class LocalModelProvider(NamedTuple):
    """A program that serves local models, and how to list them."""

    name: str
    get_port: Callable[[LocalModelSettings], int]
    model_list_path: str
    parse_model_names: Callable[[Any], list[str]]


class LocalModel(NamedTuple):
    """A chat model that a running provider serves."""

    provider_name: str
    port: int
    name: str


def _parse_ollama_models(response_json: Any) -> list[str]:
    return [model["name"] for model in response_json["models"] or () if _is_local_ollama_chat_model(model)]


def _is_local_ollama_chat_model(model: Any) -> bool:
    # Ollama also lists its cloud models, and would forward a question to them.
    is_remote = model.get("remote_host") or model["name"].endswith("cloud")
    is_embedding_model = "embed" in model["name"] or "bert" in (model.get("details") or {}).get("family", "")
    if is_remote:
        return False
    return "completion" in model["capabilities"] if "capabilities" in model else not is_embedding_model


def _parse_lm_studio_models(response_json: Any) -> list[str]:
    """Return the names of the chat models, the loaded ones first."""
    models = sorted(response_json["data"], key=lambda model: model.get("state") != "loaded")
    return [model["id"] for model in models if model.get("type") != "embeddings"]


_PROVIDERS = (
    LocalModelProvider("Ollama", lambda settings: settings.ollama_port, "/api/tags", _parse_ollama_models),
    LocalModelProvider(
        "LM Studio", lambda settings: settings.lm_studio_port, "/api/v0/models", _parse_lm_studio_models
    ),
)


async def find_local_model(settings: LocalModelSettings) -> LocalModel:
    """Return a model of the first provider that has a suitable one, or raise a `Refusal` with each one's reason."""
    reasons = []
    for provider in _PROVIDERS:
        port = provider.get_port(settings)
        try:
            return LocalModel(provider.name, port, await _select_model(provider, port, settings.model))
        except Refusal as error:
            reasons.append(f"{provider.name} {error}")
    raise _build_unavailable_error(
        f"No local model can answer: {'; '.join(reasons)}. The user can start one, or set `local.*` with `ncp config`. "
        "Meanwhile ask another agent."
    )


async def _select_model(provider: LocalModelProvider, port: int, requested_name: str) -> str:
    """Return the model `requested_name`, or the first if that is empty. Error messages follow the provider's name."""
    if not port:
        raise _build_unavailable_error("is turned off")
    try:
        response = await _send_request(port, provider.model_list_path, _MODEL_LIST_TIMEOUT_SECONDS)
        model_names = provider.parse_model_names(response.raise_for_status().json())
    except httpx2.HTTPStatusError as error:
        raise _build_unavailable_error(f"answers with status {error.response.status_code} on port {port}") from None
    except (httpx2.HTTPError, *_MALFORMED_RESPONSE_ERRORS):
        raise _build_unavailable_error(f"is not running on port {port}") from None
    if requested_name:
        model_names = [name for name in model_names if name in (requested_name, f"{requested_name}:latest")]
    if model_names and model_names[0]:
        return model_names[0]
    if requested_name:
        raise _build_unavailable_error(f"has no model called {requested_name} on this machine")
    raise _build_unavailable_error("has no chat model on this machine")


async def query_local_model(model: LocalModel, question: str, timeout_seconds: float) -> str:
    """Return the answer of `model` without its reasoning. Both providers implement OpenAI's chat completions."""
    body = {
        "model": model.name,
        "messages": [{"role": "user", "content": question}],
        "max_tokens": _MAX_ANSWER_TOKENS,
        "stream": False,
    }
    try:
        response = await _send_request(model.port, "/v1/chat/completions", timeout_seconds, body)
        if not response.is_success:
            excerpt = response.text[:_MAX_QUOTED_RESPONSE_CHARACTERS]
            raise _build_unavailable_error(
                f"{model.provider_name} answered with status {response.status_code}: {excerpt}"
            )
        answer = response.json()["choices"][0]["message"]["content"] or ""
        return _LEADING_REASONING_PATTERN.sub("", answer, count=1).strip()
    except httpx2.TimeoutException:
        raise _build_unavailable_error(f"{model.provider_name} did not answer within {timeout_seconds:g} s.") from None
    except (httpx2.HTTPError, *_MALFORMED_RESPONSE_ERRORS):
        raise _build_unavailable_error(f"{model.provider_name} broke off, or its answer could not be read.") from None


async def _send_request(port: int, path: str, timeout_seconds: float, body: object = None) -> httpx2.Response:
    # The client ignores proxy variables and follows no redirects, since either could leave the loopback interface.
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=timeout_seconds) as client:
        return await client.request("POST" if body else "GET", f"http://127.0.0.1:{port}{path}", json=body)


def _build_unavailable_error(message: str) -> Refusal:
    return Refusal(message, ErrorCode.LOCAL_MODEL_UNAVAILABLE)
