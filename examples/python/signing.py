"""Canonical forms, digests and signatures, all driven by the output of `lakefront schema`."""

import hashlib
import json
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


class Signed(NamedTuple):
    canonical: str
    digest: str
    signature: str


class Signer:
    def __init__(self, schema, secret_key):
        self.schema = schema
        self.key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret_key))

    def sign(self, domain, message):
        """Signs a message of the domain "request" or "query"."""
        complete = self._complete(message, self.schema["$defs"][domain.capitalize()], domain)
        canonical = json.dumps(complete, separators=(",", ":"), ensure_ascii=False)
        digest = self.digest(domain, canonical.encode())
        return Signed(canonical, digest.hex(), self.key.sign(digest).hex())

    def digest(self, domain, data):
        return hashlib.sha256(self.schema["x-transit"]["domains"][domain].encode() + data).digest()

    def _complete(self, value, shape, path):
        """The value with every default filled in, and its fields in the schema's order."""
        if "$ref" in shape:
            return self._complete(value, self.schema["$defs"][shape["$ref"].split("/")[-1]], path)
        if "anyOf" in shape:
            return None if value is None else self._complete(value, shape["anyOf"][0], path)
        if shape["type"] == "array":
            return [self._complete(item, shape["items"], f"{path}[]") for item in value]
        if shape["type"] != "object":
            return value

        fields = shape["properties"]
        # Dropping a misspelt field would sign a command that the caller never meant.
        if unknown := value.keys() - fields.keys():
            raise ValueError(f"{path} has no field {min(unknown)}")
        is_union = shape.get("maxProperties") == 1
        complete = {}
        for name, field in fields.items():
            if name in value or "default" in field:
                complete[name] = self._complete(value.get(name, field.get("default")), field, f"{path}.{name}")
            elif not is_union:
                raise ValueError(f"{path} needs {name}")
        return complete
