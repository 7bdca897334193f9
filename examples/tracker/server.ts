// All of the tracker's server code: it signs tokens and runs the worker. Browsers read and write the board themselves.
import { SignJWT } from "jose";
import type { Client, Realm } from "lakefront/client";
import { startBridge, startWorker } from "lakefront/worker";
import { boardId } from "./schema.ts";
import { defineTriage, newIssue, subscription } from "./triage.ts";

/** A person's token has the verb `user`, and so can do only what the schema's policies grant. */
export function signToken(secret: string, subject: string, verbs = ["user"]): Promise<string> {
  return new SignJWT({ boards: boardId, verbs })
    .setProtectedHeader({ alg: "HS256" })
    .setSubject(subject)
    .setExpirationTime("15m")
    .sign(Buffer.from(secret));
}

/** Returns a function that stops it. */
export async function runWorker(realm: Realm, client: Client): Promise<() => Promise<unknown>> {
  const subscribed = await realm.command({ subscribe: subscription });
  if (subscribed.outcome !== "accepted") throw new Error(subscribed.error.message);
  const worker = await startWorker(realm, { kinds: [newIssue], workflows: [defineTriage(client)] });
  const bridge = await startBridge(realm, { boards: client, subscriptions: [subscription.name] });
  return () => Promise.all([worker.stop(), bridge.stop()]);
}
