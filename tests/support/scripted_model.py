"""A scripted model server on loopback that implements the APIs of Claude Code, Codex, Gemini CLI and OpenCode.

    model = ScriptedModel()
    model.steps += [{"tool": "ncp_fetch", "args": {"query": "cache"}}, {"text": "done"}]
    ...run a host with its base URL set to model.url...
    assert "TTL is 60" in model.get_last_request_text()

Each request that offers tools consumes one step. When `steps` is empty, the response is "ok".
A step can also be an HTTP error, {"status": 429, "error": {...}}, or a function from the request text to a step.
A step's "tool" is matched as a suffix, because each host adds its own prefix to tool names.
Codex needs `-m gpt-5.5` for plain function calls; its other models need {"script": JavaScript}.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _resolve_tool_name(body, suffix):
    """Return the shortest tool name in the request `body` that ends with `suffix`."""
    declarations = [
        declaration
        for tool in body["tools"]
        for declaration in tool.get("functionDeclarations") or [tool.get("function", tool)]
    ]
    names = [declaration["name"] for declaration in declarations if declaration.get("name", "").endswith(suffix)]
    # Claude Code omits deferred tools from the request, but accepts calls to them.
    return min(names, key=len, default=f"mcp__ncp__{suffix}" if suffix.startswith("ncp_") else suffix)


def _build_anthropic_events(step, body, response_id):
    if "tool" in step:
        block = {
            "type": "tool_use",
            "id": f"toolu_{response_id}",
            "name": _resolve_tool_name(body, step["tool"]),
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["args"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}
    message = {
        "id": f"msg_{response_id}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [],
    }
    stop_delta = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": 111, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop_delta, "usage": {"output_tokens": 22}},
        {"type": "message_stop"},
    ]


def _build_responses_events(step, body, response_id):
    if "script" in step:
        item = {"type": "custom_tool_call", "call_id": f"call_{response_id}", "name": "exec", "input": step["script"]}
    elif isinstance(step.get("args"), str):  # The tool takes plain text, like apply_patch.
        item = {
            "type": "custom_tool_call",
            "call_id": f"call_{response_id}",
            "name": step["tool"],
            "input": step["args"],
        }
    elif "tool" in step:
        item = {"type": "function_call", "call_id": f"call_{response_id}", "name": step["tool"]}
        item |= {"namespace": "mcp__ncp"} if step["tool"].startswith("ncp_") else {}
        item["arguments"] = json.dumps(step["args"])
    else:
        item = {"type": "message", "role": "assistant", "id": f"msg_{response_id}"}
        item["content"] = [{"type": "output_text", "text": step["text"]}]
    usage = {"input_tokens": 111, "output_tokens": 22, "total_tokens": 133}
    return [
        {"type": "response.created", "response": {"id": f"resp_{response_id}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{response_id}", "usage": usage}},
    ]


def _build_chat_completion_events(step, body, response_id):
    delta = {"role": "assistant", "content": step.get("text")}
    if "tool" in step:
        function_call = {"name": _resolve_tool_name(body, step["tool"]), "arguments": json.dumps(step["args"])}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{response_id}", "type": "function", "function": function_call}]
    chunk = {"id": response_id, "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 111, "completion_tokens": 22, "total_tokens": 133}
    finish_reason = "tool_calls" if "tool" in step else "stop"
    return [
        {**chunk, "choices": [{"index": 0, "delta": delta}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage},
    ]


def _build_gemini_events(step, body, response_id):
    part = (
        {"functionCall": {"name": _resolve_tool_name(body, step["tool"]), "args": step["args"]}}
        if "tool" in step
        else step
    )
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


_EVENT_BUILDERS_BY_PATH = {
    "/messages": _build_anthropic_events,
    "/responses": _build_responses_events,
    "/chat/completions": _build_chat_completion_events,
    "/models/": _build_gemini_events,
}


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        step = {"text": "Scripted title"}
        offers_tools = body.get("tools") or any(item.get("tools") for item in body.get("input", ()))
        if offers_tools and not (body.get("text") or {}).get("format"):
            step = model.consume_step(body)
        if "status" in step:
            self._send_error_step(step)
            return
        build_events = next(builder for path_part, builder in _EVENT_BUILDERS_BY_PATH.items() if path_part in self.path)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in build_events(step, body, uuid.uuid4().hex[:12]):
            event_line = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{event_line}data: {json.dumps(event)}\n\n".encode())

    def _send_error_step(self, step):
        content = json.dumps({"type": "error", "error": step["error"]}).encode()
        self.send_response(step["status"])
        headers = {"content-type": "application/json", "content-length": len(content), **step.get("headers", {})}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


class ScriptedModel:
    """An HTTP server that responds with `steps` in order and records the request bodies in `requests`."""

    def __init__(self):
        self.steps, self.requests = [], []
        self._request_received = threading.Condition()
        self.server = server = ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler)
        server.model = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def consume_step(self, body):
        """Record the request `body`, and remove and return the next step."""
        with self._request_received:
            self.requests.append(body)
            self._request_received.notify_all()
            step = self.steps.pop(0) if self.steps else {"text": "ok"}
        return step(self.get_last_request_text()) if callable(step) else step

    def wait_for_request_text(self, text, timeout_seconds=45):
        """Wait until the last request contains `text`. Return False on timeout."""
        with self._request_received:
            return self._request_received.wait_for(lambda: text in self.get_last_request_text(), timeout_seconds)

    def repeat_until_request(self, request_count, action):
        """Call `action` once a second until more than `request_count` requests have arrived."""
        for _ in range(45):
            action()
            with self._request_received:
                if self._request_received.wait_for(lambda: len(self.requests) > request_count, 1):
                    return
        raise TimeoutError(f"The host sent no new model request in 45 attempts ({request_count=}).")

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def get_request_text(self, index):
        """Return the body of the request at `index` as JSON text."""
        return json.dumps(self.requests[index], ensure_ascii=False)

    def get_last_request_text(self):
        """Return the body of the last request as JSON text, or "" if there was none."""
        return self.get_request_text(-1) if self.requests else ""
