import type { Unaccepted } from "#client/transit/keyed";
import { header } from "#protocol/headers";
import type { Label } from "#protocol/outcome";

export interface Reply {
  status: number;
  label: Label;
  body: { outcome?: string; id?: string; result?: object; error?: { code: string; message: string } };
  headers?: Record<string, string>;
}

const refusalStatuses = {
  MalformedRequest: 400,
  Unauthenticated: 401,
  Forbidden: 403,
  UnknownRoute: 404,
  MethodNotAllowed: 405,
  RequestTimeout: 408,
  RequestTooLarge: 413,
  Overloaded: 503,
  Unavailable: 503,
} as const;

/** This copy of a request went no further than the gateway. That says nothing of other copies. */
export class Refusal extends Error {
  readonly reply: Reply;

  constructor(code: keyof typeof refusalStatuses, message: string, headers?: Record<string, string>) {
    super(message);
    const body = { outcome: "refused", error: { code, message } };
    this.reply = { status: refusalStatuses[code], label: "refused", body, headers };
  }
}

export function answer(body: Reply["body"]): Reply {
  return { status: 200, label: "settled", body };
}

/** Always a 5xx, whatever the cause: callers and webhook senders repeat those, and take a 4xx for "no". */
export function uncertain({ code, message }: { code: string; message: string }): Reply {
  return { status: 503, label: "uncertain", body: { outcome: "uncertain", error: { code, message } } };
}

export function unaccepted({ outcome, error }: Unaccepted): Reply {
  if (outcome === "uncertain") return uncertain(error);
  // The client found this before it sent anything, so the key is as it was.
  if (error.code === "MalformedRequest") return new Refusal(error.code, error.message).reply;
  return { status: error.code === "ProcessRetired" ? 410 : 422, label: "settled", body: { outcome, error } };
}

export function headersOf({ status, label, headers }: Reply): Record<string, string> {
  return {
    "content-type": "application/json",
    "cache-control": "no-store",
    [header.outcome]: label,
    ...(status === 401 && { "www-authenticate": "Bearer" }),
    ...(status === 503 && { "retry-after": "1" }),
    ...headers,
  };
}
