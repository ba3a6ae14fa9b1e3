"""A scripted model behind the OpenAI Responses and Gemini streaming APIs, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockModel(ThreadingHTTPServer):
    """Answers each request with the next step: a text, or a tool and its input."""

    def __init__(self, steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps, self.requests = list(steps), []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_openai = self.path.endswith("/responses")
        if not (is_openai or ":streamGenerateContent" in self.path) or '"tools"' not in body:
            self.send_error(404)
            return
        self.server.requests.append(body)
        step = self.server.steps.pop(0) if self.server.steps else "Done."
        events = _openai(step, len(self.server.requests)) if is_openai else _gemini(step)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(each)}\n\n" for each in events).encode())


def _openai(step, number):
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(step[1], str):
        item = {"type": "custom_tool_call", "name": step[0], "input": step[1]}
    else:
        item = {"type": "function_call", "name": step[0], "arguments": json.dumps(step[1])}
    item |= {"id": f"item_{number}", "call_id": f"call_{number}"}
    response = {"id": f"resp_{number}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def _gemini(step):
    is_text = isinstance(step, str)
    part = {"text": step} if is_text else {"functionCall": {"name": step[0], "args": step[1]}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]
