import { header, isLogName } from "#protocol/headers";
import { parseHint } from "#protocol/transit/hints";
import { transitLimits } from "#protocol/transit/limits";
import type { Answer } from "../answer.ts";
import { loggable, type NodeContext } from "../context.ts";
import { type RequestHead, type Route, type Surface, whenAbandoned } from "../routes.ts";
import { RealmAdmission } from "./admission.ts";
import { failedEarly, failure, invalidRequest, refused } from "./answers.ts";
import { runCommand } from "./commands.ts";
import { runBlocksQuery, runQuery } from "./queries.ts";
import { realmReplica } from "./realm-log.ts";
import { startRealms } from "./realms.ts";
import { type RealmRequest, unverifiedGroup } from "./verification.ts";

const handlers = { command: runCommand, query: runQuery, blocks: runBlocksQuery };
const ordinary = { class: "ordinary" } as const;
const { bodyBytesMax } = transitLimits;
const hintRule = `expected one hint at most: ${header.transitWait}: POSITION:MILLISECONDS, from 1 to ${transitLimits.waitMsMax}, or ${header.transitControl}: snapshot`;

/** The Transit protocol. A request is admitted by its hint alone, before its body is read. */
export function serveRealms(node: NodeContext): Surface {
  const { draining, log } = node;
  const report = (cause: unknown): void => log.error({ cause: loggable(cause) }, "realm maintenance failed");
  const realms = startRealms({ ...node, report });
  draining.addEventListener("abort", realms.stop);
  const admission = new RealmAdmission(node.settings, node.inFlight);
  node.metrics.exposeRealms(realms, admission);

  const admit = (head: RequestHead, takesHints: boolean): RealmRequest | Answer => {
    if (draining.aborted) return failure("Overloaded");
    const hint = hintOf(head);
    if (!hint) return invalidRequest({ err: "InvalidHint", problem: hintRule });
    if (hint.class !== "ordinary" && !takesHints) {
      return invalidRequest({ err: "InvalidHint", problem: "only /v1/query takes a hint" });
    }
    const charge = admission.admit(hint.class);
    if (!charge) return failure("Overloaded");
    return {
      charge,
      name: hint.class === "ordinary" ? undefined : `v1.${hint.class}`,
      hintedRealm: String(head.headers[header.realm] ?? ""),
      isKnownSigner: header.knownSigner in head.headers,
      hint,
    };
  };

  const routes = Object.entries(handlers).map(
    ([name, handle]): Route<RealmRequest> => ({
      path: `/v1/${name}`,
      name: `v1.${name}`,
      isRead: name !== "command",
      bodyBytesMax,
      admit: (head) => admit(head, name === "query"),
      awaitBody: ({ charge }, bytes, displace) => charge.awaitBody(bytes, displace),
      run: (request, body) => handle(realms, request, body),
      notRun: failure("Overloaded"),
      tooLarge: invalidRequest({
        err: "RequestTooLarge",
        problem: `the body is longer than ${bodyBytesMax} bytes`,
      }),
      unreadable: (problem) => invalidRequest({ err: "MalformedRequest", problem }),
      failed: (cause) => ({ ...failure("AuthorityUnavailable"), cause }),
    }),
  );

  const warm = async ({ headers }: RequestHead): Promise<Answer | undefined> => {
    const realm = String(headers[header.realm]);
    if (!isLogName(realm))
      return invalidRequest({ err: "MalformedRequest", problem: "expected a realm's name" });
    const charge = draining.aborted ? undefined : admission.admit("ordinary");
    if (!charge) return failure("Overloaded");
    try {
      charge.moveToUnverified(unverifiedGroup(realms, { hintedRealm: realm }, 0), 0);
      const head = await realmReplica(realms.replicas, realm).warm();
      if (head.kind === "refused") return refused(head);
      realms.maintenance.notice(realm, head.reply, false);
      return undefined;
    } catch (error) {
      return failedEarly(error);
    } finally {
      charge.release();
    }
  };
  return { routes, warm };
}

/** Undefined if the hint is malformed, or came by trunk, which carries only ordinary requests. */
function hintOf({ headers, reply }: RequestHead): RealmRequest["hint"] | undefined {
  if (!(header.transitWait in headers || header.transitControl in headers)) return ordinary;
  if (!reply) return undefined;
  const given = reply.request.raw.headersDistinct;
  const hint = parseHint(given[header.transitWait], given[header.transitControl]);
  return hint?.class === "wait" ? { ...hint, signal: whenAbandoned(reply.raw) } : hint;
}
