import { checkOptions } from "#client/options";
import { readSecretFile } from "#server/tokens/settings";
import { checkName } from "../checks.ts";
import type { WorkflowContext } from "../workflows/context.ts";
import { callbackSignalPrefix, callbacksPath, signCallback } from "./callback-urls.ts";

export interface CallbackOptions {
  /** Where providers reach the gateway, with its base path. */
  url: string;
  /** One of the gateway's `callbackSecretFile`. */
  secretFile: string;
}

/** A request to a callback's URL, as it came. */
export interface Webhook {
  method: string;
  /** Without its `?`. */
  query: string;
  /** In lower case. Cookies and authorization are left out. */
  headers: Record<string, string>;
  /** The body exactly, as a provider's signature needs it. */
  bytes: Uint8Array;
  /** The body read as UTF-8. */
  text: string;
}

/** The value of a callback's signal. Histories outlive builds, so a field never changes meaning. */
export type WebhookRecord = Pick<Webhook, "method" | "query" | "headers"> & {
  body: string;
  encoding: "utf8" | "base64";
};

export interface Callback {
  /** Whoever has it can answer, once. */
  readonly url: string;
  /** The first request to the URL, even if that came early. Undefined if `timeoutMs` passes first. */
  wait(): Promise<Webhook>;
  wait(options: { timeoutMs?: number | undefined }): Promise<Webhook | undefined>;
}

export interface Callbacks {
  /** A new one-shot URL for this run. Each replay gets the same one, while `url` and the secret stay. */
  create(ctx: WorkflowContext, name: string): Callback;
}

/** Lets workflows make the URLs that a gateway with the same secret serves. */
export function createCallbacks(options: CallbackOptions): Callbacks {
  checkOptions("createCallbacks", options, ["url", "secretFile"]);
  const { url, secretFile } = options;
  if (!/^https?:\/\/[^?#]+$/.test(url) || !URL.canParse(url))
    throw new TypeError(`url must be the gateway's, such as https://hooks.example.com, not ${url}`);
  const secret = readSecretFile(secretFile);
  const base = url.replace(/\/?$/, "/") + callbacksPath;
  return {
    create(ctx, name) {
      checkName("a callback's name", name);
      const step = callbackSignalPrefix + name;
      // The history holds only these two, so a reader of it cannot make the URL.
      const issuedAt = ctx.now(`${step} time`);
      const signal = `${step}/${(ctx.random(`${step} id`) * 2 ** 53).toString(36)}`;
      // Once the realm has forgotten the callback's key, a repeat is queued again. It must never be taken.
      let first: WebhookRecord | undefined;
      // A wait that has lost a race still takes the signal, and so must hand it to the later ones.
      let handOn: (taken: WebhookRecord) => void;
      const answered = new Promise<WebhookRecord>((resolve) => {
        handOn = resolve;
      });
      const wait = async (options: { timeoutMs?: number | undefined } = {}): Promise<Webhook | undefined> => {
        const taken = first ?? (await Promise.race([answered, ctx.waitFor<WebhookRecord>(signal, options)]));
        first ??= taken;
        if (first) handOn(first);
        return first && webhookOf(first);
      };
      const signed = signCallback({ workflow: ctx.workflow, id: ctx.id, signal, issuedAt }, secret);
      return { url: base + signed, wait } as Callback;
    },
  };
}

function webhookOf({ body, encoding, ...head }: WebhookRecord): Webhook {
  const bytes = Buffer.from(body, encoding);
  return { ...head, bytes, text: new TextDecoder().decode(bytes) };
}
