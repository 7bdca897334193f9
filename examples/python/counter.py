"""Sends numbers to a counter process, takes the counter's turns, and prints its total.

However often it runs with one JOB file, and wherever a run is cut short, each number counts once.
LAKEFRONT_URL and LAKEFRONT_KEY_FILE name another cluster than that of `npm start`.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from realm import QueryFailed, Realm, Rejected, Uncertain

KIND = "python_counter"
COUNTER = {"named": {"kind": KIND, "key": "total"}}


def encode(value):
    return json.dumps(value).encode().hex()


def decode_number(value):
    """A new process's state has no bytes, which counts as 0."""
    number = json.loads(bytes.fromhex(value) or b"0")
    if type(number) is not int:
        raise ValueError("not a whole number")
    return number


def open_job(path, realm):
    """The job's identity, which must be on disk before anything is sent under it."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            json.dump({"id": secrets.token_hex(16), "sent_at": realm.time_ms()}, draft)
            draft.flush()
            os.fsync(draft.fileno())
            # A link never replaces a file, so runs that start together agree on one identity.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    try:
        job = json.loads(path.read_text())
        return job["id"], job["sent_at"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a job file") from None


def turn_of(item):
    """The command that consumes a process's next input. It only computes, since a rival's turn may win."""
    process, message = item["process"], item["inputs"][0]
    place = {name: process[name] for name in ("pid", "revision", "generation")} | {"input": message["number"]}
    try:
        total = encode(decode_number(item["state"]) + decode_number(message["value"]))
    except ValueError:
        return {"fail": {**place, "reason": "the input is not a whole number"}}
    return {"turn": {**place, "state": total, "reply": total}}


def take_turns(realm):
    """Works until a whole pass over the pages finds nothing to do."""
    after, is_idle = None, True
    while True:
        page = realm.query({"runnable": {"kinds": [KIND], "after": after}})
        for item in page["items"]:
            is_idle = False
            try:
                realm.command(turn_of(item))
            except Rejected as rejection:
                if str(rejection) != "StaleRevision":
                    raise
        after = page["next"]
        if after is None:
            if is_idle:
                return
            is_idle = True


def count(realm, job_file, numbers):
    job_id, sent_at = open_job(job_file, realm)
    for index, number in enumerate(numbers):
        deduplication = {"key": f"{job_id}/{index}", "sent_at": sent_at}
        send = {"to": COUNTER, "value": encode(number), "deduplication": deduplication}
        realm.command({"send": {**send, "nonce": secrets.token_hex(16)}})
        take_turns(realm)
    counter = realm.query({"inspection": {"process": COUNTER}})["process"]
    if counter is None:
        raise ValueError("the counter has been retired")
    if counter["process"]["phase"] != "ready":
        raise ValueError(f"the numbers are queued, but {KIND}/total is {counter['process']['phase']}")
    return decode_number(counter["state"])


def read_schema(path):
    if path:
        return json.loads(path.read_bytes())
    lakefront = Path(__file__).resolve().parents[2] / "dist/lakefront.js"
    if not lakefront.exists():
        raise ValueError("run `npm start` first, or give --schema")
    return json.loads(subprocess.check_output(["node", lakefront, "schema"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", metavar="JOB", type=Path, help="a file that the first run creates")
    parser.add_argument("numbers", metavar="NUMBER", type=int, nargs="+")
    parser.add_argument("--schema", type=Path, help="the output of `lakefront schema` (default: ask this clone)")
    parser.add_argument("--patience", type=float, default=30, help="seconds to repeat a request for (default: 30)")
    args = parser.parse_args()
    try:
        key = json.loads(Path(os.environ.get("LAKEFRONT_KEY_FILE", ".lakefront/dev.key")).read_bytes())
        url = os.environ.get("LAKEFRONT_URL", "http://127.0.0.1:8080")
        realm = Realm(url, key, read_schema(args.schema), args.patience)
        print("total", count(realm, args.job, args.numbers))
    except (Uncertain, QueryFailed) as error:
        # Earlier numbers may have counted, so a failed query leaves the job uncertain too.
        print(f"uncertain: {error}. It is safe to run this again with {args.job}.", file=sys.stderr)
        sys.exit(3)
    except Rejected as error:
        sys.exit(f"rejected: {error}. Any earlier command stands.")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
