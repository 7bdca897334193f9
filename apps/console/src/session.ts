import { QueryClient } from "@tanstack/react-query";
import { decodeJwt } from "jose";
import { z } from "zod";
import { type Client, connect, connectRealm, type Realm } from "#client/index";
import { currentRoute, go } from "./route.ts";
import { keepInTab, keptInTab, Store, useStore } from "./store.ts";

/** Relative to the page, so that the console also works below an ingress's path prefix. */
export const routerUrl = new URL(".", location.href);

const realmKey = z.object({
  realm: z.string().regex(/^\w{1,64}$/),
  principal: z.int().nonnegative(),
  key: z.string().regex(/^[0-9a-f]{64}$/),
});
const credentialsShape = z.object({ token: z.string().optional(), realmKey: realmKey.optional() });
export type Credentials = z.output<typeof credentialsShape>;

/** All that was made with one token and key. Nothing that was read with them outlives it. */
export interface Session {
  id: number;
  credentials: Credentials;
  isKept: boolean;
  /** As the token says of itself. Only the nodes verify it. */
  subject: string | undefined;
  client: Client;
  realm: Realm | undefined;
  reads: QueryClient;
}

/** A person is waiting, and can ask again. */
const retry = { retryForMs: 3000 };
const unusedReadMsKept = 30_000;

function subjectOf(token: string | undefined): string | undefined {
  try {
    return decodeJwt(token ?? "").sub;
  } catch {
    return undefined;
  }
}

function open(id: number, credentials: Credentials, isKept: boolean): Session {
  const { token, realmKey } = credentials;
  const url = routerUrl.href;
  // Structural sharing copies objects, and would lose a column named `__proto__`.
  const queries = {
    retry: false,
    gcTime: unusedReadMsKept,
    structuralSharing: false,
    networkMode: "always",
  } as const;
  return {
    id,
    credentials,
    isKept,
    subject: subjectOf(token),
    client: connect({ url, token, retry }),
    realm: realmKey && connectRealm({ url, retry, ...realmKey }),
    reads: new QueryClient({ defaultOptions: { queries } }),
  };
}

const kept = keptInTab("credentials", credentialsShape);
export const session = new Store<Session>(open(0, kept ?? {}, kept !== undefined));

export function useSession(): Session {
  return useStore(session);
}

export function signIn(credentials: Credentials, isKept: boolean): void {
  const before = session.get();
  keepInTab("credentials", isKept ? credentials : undefined);
  session.set(open(before.id + 1, credentials, isKept));
  before.reads.clear();
}

/** Takes the credentials of a link such as `dev` prints, and removes them from the address. */
export function takeCredentialsFromLink(): void {
  const { token, key, realm, principal = "0", ...rest } = currentRoute();
  if (token === undefined && key === undefined) return;
  go(rest, "replace");
  signIn({ token, realmKey: realmKey.safeParse({ realm, key, principal: Number(principal) }).data }, true);
}
