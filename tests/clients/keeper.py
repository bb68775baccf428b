"""Keeper's requests and results, laid out as ClickHouse writes and reads them."""

import io
import struct

from harness import client
from harness.client import Refused, Session

ALL, PERSISTENT, EPHEMERAL = range(3)
BAD_ARGUMENTS, NO_AUTH, NOT_EMPTY = -8, -102, -111
STAT = struct.Struct(">qqqqiiiqiiq")


def connect(server):
    """A session that has asked for the flags, and their numbers."""
    session = Session(server.port, patience=30)
    bits, _ = client.data_and_version(session.call(client.get_data("/keeper/feature_flags")))
    return session, {it for it in range(8 * len(bits)) if bits[it // 8] & 0x80 >> it % 8}


def _request(code, path, layout, *fields):
    return code, struct.pack(">i", len(path)) + path.encode() + struct.pack(f">{layout}", *fields)


def check(path, version=-1):
    return _request(13, path, "i", version)


def filtered_list(path, kind, *, watch=False):
    return _request(500, path, "?B", watch, kind)


def check_not_exists(path, version=-1):
    return _request(501, path, "i", version)


def create_if_not_exists(path, data=b"", **kind):
    return 502, client.create(path, data, **kind)[1]


def remove_recursive(path, limit):
    return _request(503, path, "I", limit)


def check_stat(path, version=-1, *, children=-1):
    return _request(504, path, "i" + STAT.format[1:], version, *[-1] * 9, children, -1)


def try_remove(path, version=-1):
    return _request(505, path, "i", version)


def list_with(path, kind=ALL, *, stats=True, data=True):
    return _request(506, path, "?B??", False, kind, stats, data)


def list_recursive(path, limit):
    return _request(507, path, "I", limit)


def multi_read(requests):
    return 22, client.multi(requests)[1]


class Reader:
    def __init__(self, body):
        self._body = io.BytesIO(body)

    def take(self, layout):
        return struct.unpack(layout, self._body.read(struct.calcsize(layout)))

    def data(self):
        return self._body.read(max(0, *self.take(">i")))

    def text(self):
        return self.data().decode()

    def stat(self):
        """Its version, and how many children it counts."""
        fields = self.take(STAT.format)
        return fields[4], fields[9]

    def many(self, one):
        return [one() for _ in range(*self.take(">i"))]

    def result(self, code):
        match code:
            case 1 | 502:
                return self.text()
            case 15 | 19 | 21:
                return self.text(), self.stat()
            case 3 | 5:
                return self.stat()
            case 4:
                return self.data(), self.stat()
            case 8 | 507:
                return self.many(self.text)
            case 12 | 500:
                return sorted(self.many(self.text)), self.stat()
            case 506:
                names, _ = self.many(self.text), self.stat()
                lists = [it for it in (self.many(self.stat), self.many(self.data)) if it]
                return sorted(zip(names, *lists, strict=True))
        return None

    def results(self):
        """Of a multi or a multiRead. A number is an error."""
        results = []
        while not (header := self.take(">i?i"))[1]:
            code, _, error = header
            if code == -1:
                results += self.take(">i")
            else:
                results.append(error or self.result(code))
        return results

    def whole(self, code):
        result = self.results() if code in (14, 22) else self.result(code)
        assert not self._body.read()
        return result


def ask_all(session, requests):
    """Sends them all before it reads a reply. A number is an error."""
    session.socket.sendall(b"".join(map(session.encode, requests)))
    results = []
    for back, (code, _) in enumerate(requests, 1 - len(requests)):
        try:
            results.append(Reader(session._reply(session._xid + back)).whole(code))
        except Refused as refusal:
            results.append(refusal.code)
    return results


def ask(session, request):
    return ask_all(session, [request])[0]
