"""A company's network on loopback: a certificate authority of its own, and a proxy that wants a password."""

import base64
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PASSWORD = "proxy-p@ssword"
_PEM = serialization.Encoding.PEM


def private_authority(folder):
    """Gives the authority's file, and an SSL context for a server at 127.0.0.1 that it has signed."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def certificate(name, key, *extensions):
        now = datetime.now(UTC)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name))
        valid = (now - timedelta(days=1), now + timedelta(days=1))
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *valid
        )
        for each in (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), *extensions):
            draft = draft.add_extension(each, critical=isinstance(each, x509.BasicConstraints))
        return draft.sign(authority_key, hashes.SHA256()).public_bytes(_PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    authority, chain = folder / "authority.pem", folder / "server.pem"
    authority.write_bytes(
        certificate("authority", authority_key, x509.BasicConstraints(True, 0), signs_certificates)
    )
    chain.write_bytes(
        server_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + certificate(
            "server",
            server_key,
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        )
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain)
    return authority, context


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError, ValueError):
            target = self.rfile.readline().decode().removeprefix("CONNECT ").partition(" ")[0]
            headers = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
            if base64.b64encode(f"user:{PASSWORD}".encode()) not in headers:
                self.wfile.write(
                    b"HTTP/1.1 407 No\r\nProxy-Authenticate: Basic realm=x\r\nConnection: close\r\n\r\n"
                )
            elif target not in self.server.routes:
                self.wfile.write(b"HTTP/1.1 403 No\r\nConnection: close\r\n\r\n")
            else:
                self._relay(self.server.routes[target])

    def _relay(self, port):
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                for end in select.select([self.connection, far], [], [])[0]:
                    if not (data := end.recv(2**16)):
                        return
                    (far if end is self.connection else self.connection).sendall(data)


@contextmanager
def behind_a_proxy(github):
    """Moves the stand-in to a port where nothing listens, and yields the proxy that alone leads there."""
    with socket.socket() as closed, socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as proxy:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        proxy.routes, proxy.daemon_threads = {address: int(github.url.rpartition(":")[2])}, True
        github.url = f"https://{address}"
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://user:{PASSWORD.replace('@', '%40')}@127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
