"""Receives OTLP over HTTP, decodes it with OpenTelemetry's own messages, and writes a line for each span."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def describe(span: Span) -> dict[str, Any]:
    """Each attribute is a list, so that one that was sent twice shows."""
    line: dict[str, Any] = {
        "name": span.name,
        "status": Status.StatusCode.Name(span.status.code),
        "events": str(span.events),
    }
    for attribute in span.attributes:
        value = getattr(attribute.value, attribute.value.WhichOneof("value"))
        line.setdefault(attribute.key, []).append(value)
    return line


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert self.path == "/v1/traces"
        assert self.headers["Content-Type"] == "application/x-protobuf"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open(sys.argv[1], "a", encoding="utf-8") as file:
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for scope in resource.scope_spans:
                    file.writelines(json.dumps(describe(span)) + "\n" for span in scope.spans)
        self.send_response(200)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Receiver)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
