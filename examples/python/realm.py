"""A client of one realm, with one command in flight at a time. See docs/transit-protocol.md."""

import http.client
import json
import random
import time
from contextlib import closing
from typing import NamedTuple, Optional
from urllib.parse import urlsplit

from signing import Signer


class Rejected(Exception):
    """No copy of the command was applied, and none ever will be."""


class Uncertain(Exception):
    """The command may have been applied, or may still be."""


class QueryFailed(Exception):
    """A query got no answer. That says nothing about any command."""


class Reply(NamedTuple):
    status: int
    body: dict
    err: Optional[str] = None
    is_settled: bool = False
    time_ms: Optional[str] = None

    @property
    def is_rejection(self):
        return self.is_settled and self.status in (409, 422)

    @property
    def is_worth_retrying(self):
        return not (self.status in (200, 400, 403) or self.is_rejection or self.err == "HistoryReclaimed")


class Realm:
    def __init__(self, url, key, schema, patience_seconds):
        """`key` is the content of a key file. A request is repeated for up to `patience_seconds`."""
        self.url = urlsplit(url)
        if self.url.scheme not in ("http", "https") or not self.url.hostname:
            raise ValueError(f"{url} is not an http or https URL")
        if not (key.get("secret_key") and key.get("realm")):
            raise ValueError("the key file must have a secret_key and a realm")
        self.signer = Signer(schema, key["secret_key"])
        self.limits = schema["x-transit"]["limits"]
        self.patience_seconds = patience_seconds
        self.heading = {
            "version": 1,
            "definition": schema["x-transit"]["definition"],
            "realm": key["realm"],
            "principal": key.get("principal", 0),
        }

    def query(self, kind):
        return self._ask(kind).body["body"]

    def time_ms(self):
        """The cluster's clock."""
        return int(self._ask({"authorization": {"identity": {}}}).time_ms)

    def command(self, command):
        """Returns once the command, which must not be a batch, is accepted. Else raises Rejected or Uncertain."""
        while True:
            sequence = self._ask({"authorization": {"identity": {}}}).body["principal_sequence"] + 1
            signed = self._sign(sequence, command)
            reply = self._deliver("command", "request", signed)
            if reply.status == 200:
                return
            if reply.status in (400, 403):
                return self._fence(sequence, signed.digest, reply.err)
            if not reply.is_rejection:
                raise Uncertain(f"sequence {sequence}: {reply.err}")
            if reply.err != "ConflictingRetry":
                raise Rejected(reply.err)
            # Another program with this key used the sequence. Only that makes it safe to sign again.

    def _fence(self, sequence, digest, err):
        """Settles a command of which one copy was refused, since another copy may have got through."""
        reply = self._deliver("command", "request", self._sign(sequence, {"fence": {}}))
        if reply.status == 200:
            raise Rejected(err)
        try:
            outcome = self.query({"outcome": {"sequence": sequence}})["outcome"]
        except QueryFailed:
            outcome = None
        if outcome is None:
            raise Uncertain(f"sequence {sequence}: {err}")
        if outcome["digest"] != digest:
            raise Rejected(err)
        if "rejected" in outcome["results"][0]:
            raise Rejected(outcome["results"][0]["rejected"])

    def _sign(self, sequence, command):
        return self.signer.sign("request", {**self.heading, "sequence": sequence, "command": command})

    def _ask(self, kind):
        reply = self._deliver("query", "query", self.signer.sign("query", {**self.heading, "kind": kind}))
        if reply.status != 200:
            raise QueryFailed(f"{self.url.geturl()}: {reply.err}")
        return reply

    def _deliver(self, route, field, signed):
        """Posts the same bytes until a repeat cannot help or patience runs out, and gives the last reply."""
        envelope = f'{{"{field}":{signed.canonical},"signature":"{signed.signature}"}}'.encode()
        deadline = time.monotonic() + self.patience_seconds
        pause_seconds = 0.05
        while (reply := self._post(route, envelope)).is_worth_retrying and time.monotonic() < deadline:
            time.sleep(random.uniform(pause_seconds / 2, pause_seconds))
            pause_seconds = min(2 * pause_seconds, 1)
        return reply

    def _post(self, route, envelope):
        """One attempt. Whatever is not a well-formed reply has the status 0."""
        headers = {"content-type": "application/json", "x-lakefront-realm": self.heading["realm"]}
        if route == "command":
            headers["x-lakefront-idempotent"] = "1"
        # Unlike urllib, http.client follows no redirect.
        connect = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        try:
            with closing(connect(self.url.netloc, timeout=self.limits["requestTimeoutMs"] / 1000)) as connection:
                connection.request("POST", f"{self.url.path.rstrip('/')}/v1/{route}", envelope, headers)
                response = connection.getresponse()
                body = json.loads(response.read(self.limits["bodyBytesMax"]))
        except (OSError, ValueError, http.client.HTTPException) as error:
            return Reply(0, {}, repr(error))
        field, kind = ("position", int) if response.status == 200 else ("err", str)
        if not (isinstance(body, dict) and isinstance(body.get(field), kind)):
            return Reply(0, {}, f"a malformed reply with status {response.status}")
        is_settled = response.getheader("x-lakefront-outcome") == "settled"
        return Reply(response.status, body, body.get("err"), is_settled, response.getheader("x-lakefront-time"))
