"""Small servers on loopback that speak HTTP and a little of S3, and record what they are asked."""

import contextlib
import http.server
import os
import re
import shutil
import ssl
import subprocess
import threading
import urllib.parse

import pytest

_ITEM = (
    "<Contents><Key>{}</Key><Size>{}</Size>"
    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
)
_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "GCE_", "CLOUDSDK_", "HF_", "HUGGING_", "IDENTITY_")


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        self.key = urllib.parse.unquote(path).removeprefix("/bucket").lstrip("/")
        self.query, self.answered = dict(urllib.parse.parse_qsl(query)), False
        self.server.asked.append((self.path, self.headers, self.client_address))
        self.server.before(self)
        if self.answered:
            return
        if self.command == "PUT":
            self.server.files[self.key] = self.body
            self.reply(200)
        elif "list-type" in self.query:
            self.send_page()
        else:
            self.send_file(self.server.files.get(self.key))

    do_GET = do_PUT = do_POST = do_CONNECT = serve

    def send_page(self):
        prefix, start = self.query.get("prefix", ""), int(self.query.get("continuation-token", 0))
        files = [item for item in self.server.files.items() if item[0].startswith(prefix)]
        page = "".join(_ITEM.format(key, len(data)) for key, data in files[start : start + 2])
        if start + 2 < len(files):
            page += f"<NextContinuationToken>{start + 2}</NextContinuationToken>"
        self.reply(200, f"<ListBucketResult>{page}</ListBucketResult>")

    def send_file(self, data, headers=None):
        if data is None:
            return self.reply(404)
        if "Range" not in self.headers:
            return self.reply(200, data, headers)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if not (part := data[first : last + 1]):
            return self.reply(416)
        span = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return self.reply(206, part, {"Content-Range": span, **(headers or {})})

    def refuse(self, status, code, more=""):
        self.reply(status, f"<Error><Code>{code}</Code>{more}</Error>")

    def reply(self, status, body=b"", headers=None):
        """A header that is None is left out. Without a length, the body comes as a chunk."""
        body, self.answered = body.encode() if isinstance(body, str) else body, True
        usual = {"ETag": "1", "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        headers = usual | {"Content-Length": len(body)} | (headers or {})
        if headers["Content-Length"] is None:
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def hang_up(self):
        self.answered = self.close_connection = True

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """It serves `files`, unless `before(request)` has answered."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.asked, self.before = {}, [], lambda request: None
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"

    def hold(self, folder, prefix=""):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.files |= {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in paths}

    def heard(self):
        """Return all the paths and headers that it got, as one text."""
        return "".join(f"{path}\n{headers}" for path, headers, _ in self.asked)

    def handle_error(self, *_):
        pass


def tls_in(folder):
    """Return what a server needs for HTTPS, and write the `certificate` that a client needs."""
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate", folder / "key")
    return tls


@contextlib.contextmanager
def serving(tls=None):
    with Server() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = f"https://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def cloud(monkeypatch, home):
    """Yield a server that is every provider's bucket, and one that is their metadata service.

    No credentials are set. A request for any other host ends at a proxy here, and fails the test.
    """
    with serving() as server, serving() as metadata, serving() as proxy:
        for name in list(os.environ):
            if name.startswith(_PREFIXES) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        variables = {
            "HOME": home,
            "HF_HOME": home / "hf",
            "AWS_CONFIG_FILE": home / "config",
            "AWS_SHARED_CREDENTIALS_FILE": home / "keys",
            "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "NO_PROXY": "127.0.0.1",
        }
        endpoints = "AWS_ENDPOINT_URL GOOGLE_BASE_URL AZURE_STORAGE_ENDPOINT HF_ENDPOINT"
        services = "AWS_EC2_METADATA_SERVICE_ENDPOINT AWS_METADATA_ENDPOINT IDENTITY_ENDPOINT"
        variables |= dict.fromkeys(endpoints.split(), server.url)
        variables |= dict.fromkeys(services.split(), metadata.url)
        variables |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], metadata.host)
        variables |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], proxy.url)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        metadata.before = lambda request: request.reply(404)
        server.metadata = metadata
        yield server
        assert not proxy.asked
