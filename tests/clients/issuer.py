"""An issuer's servers: its revocation list and its OCSP responder, both made by openssl."""

import base64
import http.server
import threading
import time
import urllib.parse

from harness import servers
from harness.certificates import Authority, openssl


class Issuer(Authority):
    """It answers at `/crl` and `/ocsp`, and `asked` lists those paths as they are asked for."""

    def __init__(self, directory):
        directory.mkdir()
        super().__init__(directory)
        self.asked = []
        self.before_answer = lambda: None
        self.signer = self.identity
        self._index, self._settings = directory / "index", directory / "ca.cnf"
        self._index.touch()
        self._settings.write_text(f"[own]\ndatabase={self._index}\ndefault_md=sha256\n")
        self._server = http.server.HTTPServer((servers.HOST, 0), _handler(self))
        self._url = f"http://{servers.HOST}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def enrol(self, name, sources=("crl", "ocsp"), is_revoked=False):
        extensions = {
            "crl": f"crlDistributionPoints=URI:{self._url}/crl",
            "ocsp": f"authorityInfoAccess=OCSP;URI:{self._url}/ocsp",
        }
        new = self.issue(f"/CN={name}", extension=" ".join(extensions[it] for it in sources))
        serial = openssl("x509", "-in", new.certificate, "-noout", "-serial").strip().split("=")[1]
        revoked_at = time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() - 60))
        state = f"R\t491231000000Z\t{revoked_at}" if is_revoked else "V\t491231000000Z\t"
        with self._index.open("a") as index:
            index.write(f"{state}\t{serial}\tunknown\t/CN={name}\n")
        return new

    def revocation_list(self):
        pem, der = self._index.with_suffix(".pem"), self._index.with_suffix(".crl")
        signer = ("-cert", self.signer.certificate, "-keyfile", self.signer.key)
        settings = ("-config", self._settings, "-name", "own", "-crldays", 1)
        openssl("ca", "-gencrl", *settings, *signer, "-out", pem)
        openssl("crl", "-in", pem, "-outform", "DER", "-out", der)
        return der.read_bytes()

    def response(self, request):
        asked, answered = self._index.with_suffix(".request"), self._index.with_suffix(".response")
        asked.write_bytes(request)
        signer = ("-rsigner", self.signer.certificate, "-rkey", self.signer.key)
        files = ("-index", self._index, "-reqin", asked, "-respout", answered)
        openssl("ocsp", "-CA", self.certificate, *signer, *files, "-ndays", 1)
        return answered.read_bytes()


def _handler(issuer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/crl":
                self._answer("/crl", issuer.revocation_list())
            else:
                request = base64.b64decode(urllib.parse.unquote(self.path.removeprefix("/ocsp/")))
                self._answer("/ocsp", issuer.response(request))

        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            self._answer("/ocsp", issuer.response(request))

        def _answer(self, path, body):
            issuer.asked.append(path)
            issuer.before_answer()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler
