"""Google's token service and Vertex AI, behind TLS. It writes cert.pem and account.json, and prints its URL."""

import json
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import jwt
from cryptography import x509

NEW_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -keyout key.pem -out cert.pem -subj /CN=vertex"
    " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
)
MODEL = "/v1/projects/p/locations/global/publishers/google/models/gemini"


class Vertex(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        reply = self.token(body) if self.path == "/token" else self.stream()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def token(self, body: str) -> str:
        form = parse_qs(body)
        assert form["grant_type"] == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]
        key = x509.load_pem_x509_certificate(Path("cert.pem").read_bytes()).public_key()
        claims = jwt.decode(form["assertion"][0], key, ["RS256"], audience=f"{url}/token")
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        return json.dumps({"access_token": f"for-{claims['iss']}", "expires_in": 3599})

    def stream(self) -> str:
        assert self.path == f"{MODEL}:streamGenerateContent?alt=sse"
        assert self.headers["Authorization"] == "Bearer for-agent@p.example"
        candidate = {"content": {"parts": [{"text": "Hello over TLS."}]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [candidate]})}\n\n"


subprocess.run(NEW_CERTIFICATE.split(), check=True, capture_output=True)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
server = HTTPServer(("127.0.0.1", 0), Vertex)
server.socket = tls.wrap_socket(server.socket, server_side=True)
url = f"https://127.0.0.1:{server.server_port}"
account = {
    "type": "service_account",
    "client_email": "agent@p.example",
    "private_key": Path("key.pem").read_text(),
    "token_uri": f"{url}/token",
}
Path("account.json").write_text(json.dumps(account))
print(url, flush=True)
server.serve_forever()
