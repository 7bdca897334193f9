import { isUtf8 } from "node:buffer";
import type { SendOutcome } from "#client/transit/keyed";
import type { CallbackTarget } from "./callback-urls.ts";
import type { WebhookRecord } from "./callbacks.ts";
import type { RealmLink } from "./realm-link.ts";
import { answer, type Reply, unaccepted, uncertain } from "./replies.ts";

/** They are not the provider's message, and a history is no place for them. */
const credentials = new Set(["authorization", "cookie", "proxy-authorization"]);

function recordOf({ method, url, headers }: Request, bytes: Buffer): WebhookRecord {
  // Text reads better in a history, but JSON can make it six times as long.
  const isText =
    isUtf8(bytes) && Buffer.byteLength(JSON.stringify(bytes.toString())) <= 2 + 1.5 * bytes.length;
  const encoding = isText ? "utf8" : "base64";
  return {
    method,
    query: new URL(url).search.slice(1),
    headers: Object.fromEntries([...headers].filter(([name]) => !credentials.has(name))),
    body: bytes.toString(encoding),
    encoding,
  };
}

/** Signals the run. The signal's name is also its key, so the first request takes the callback. */
export async function deliverWebhook(
  link: RealmLink,
  { workflow, id, signal, issuedAt }: CallbackTarget,
  request: Request,
  body: Buffer,
): Promise<Reply> {
  const record = recordOf(request, body);
  const send = (sentAt?: number): Promise<SendOutcome> =>
    link.write(body.length, (realm) =>
      realm.workflow(workflow, id).signal(signal, record, { deduplicationKey: signal, sentAt }),
    );
  let sent = await send(issuedAt);
  if (sent.outcome === "uncertain" && sent.error.code === "HistoryReclaimed") {
    // The URL is older than the realm's memory of keys. A run takes only the first signal, so another does no harm.
    const forgotten = sent.error;
    sent = await send();
    // But a run that has ended may have taken one.
    if (sent.outcome === "rejected" && sent.error.code === "ProcessRetired") return uncertain(forgotten);
  }
  const taken = answer({ outcome: "accepted" });
  if (sent.outcome === "accepted") return taken;
  // A provider's repeat seldom has the same bytes: it has a new time, signature or count of attempts.
  if (sent.error.code === "DeduplicationKeyReused")
    return { ...taken, headers: { "x-lakefront-callback": "taken-earlier" } };
  return unaccepted(sent);
}
