import { once } from "node:events";
import { createServer } from "node:http";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { until } from "#harness/until";
import { defaultsOf } from "#operator/settings";
import { tokenLimits } from "#server/tokens/verifier";
import { boardTokens } from "../src/auth/claims.ts";
import { authSettings } from "../src/auth/settings.ts";

const pairs = { a: await generateKeyPair("ES256"), b: await generateKeyPair("ES256") };
const jwk = async (kid) => ({ ...(await exportJWK(pairs[kid].publicKey)), kid });
const usual = { sub: "ann", iss: "idp", aud: "lakefront", boards: ["acme"], verbs: ["read"], exp: 2 ** 32 };
const sign = (claims = {}, signer = "a", header: object = { kid: signer }) =>
  new SignJWT({ ...usual, ...claims })
    .setProtectedHeader({ alg: "ES256", ...header })
    .sign(pairs[signer].privateKey);
const refusal = (_tag: string, message = "") => ({
  error: { _tag, message: expect.stringContaining(message) },
});
const granted = { sub: "ann", boards: ["acme"], verbs: ["read"] };

afterEach(() => vi.restoreAllMocks().useRealTimers());

/** A verifier, and the identity provider that it follows. */
async function following(settings = {}, first = {}) {
  const provider = { keys: [await jwk("a")], status: 200, headers: {}, fetches: 0, ...first };
  const server = createServer((_request, response) => {
    provider.fetches++;
    response.writeHead(provider.status, provider.headers).end(JSON.stringify({ keys: provider.keys }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const tokens = boardTokens({
    ...defaultsOf(authSettings),
    authJwksUrl: `http://127.0.0.1:${server.address().port}`,
    authIssuer: "idp",
    authAudience: "lakefront",
    ...settings,
  });
  const stop = new AbortController();
  const conditions = { raise: vi.fn(), clear: vi.fn() };
  tokens.keySet.follow({ conditions, draining: stop.signal });
  onTestFinished(() => {
    stop.abort();
    server.close().closeAllConnections();
  });
  await until(
    "the first fetch ends",
    () => conditions.raise.mock.calls.length + conditions.clear.mock.calls.length,
  );
  return { provider, conditions, verify: (token, board?) => tokens.verify(token, board) };
}

const noAudience = { aud: undefined };
test.each([
  ["one id as its boards", { boards: "acme" }, {}],
  ["verbs in one text", { verbs: "openid read" }, {}],
  ["several audiences", { aud: ["userinfo", "lakefront"] }, {}],
  ["no audience", noAudience, { authAudience: undefined, authAnyAudience: true }],
  [
    "a client's id for an audience",
    { ...noAudience, client_id: "lakefront" },
    { authAudienceClaim: "client_id" },
  ],
  [
    "a URL as a claim's name",
    { boards: undefined, "https://example.com/boards": ["acme"] },
    { authBoardsClaim: "https://example.com/boards" },
  ],
  ["a nested claim", { boards: undefined, org: { id: "acme" } }, { authBoardsClaim: "org.id" }],
  [
    "prefixed scopes",
    { verbs: undefined, scope: "lakefront/read other/write admin" },
    { authVerbsClaim: "scope", authVerbPrefix: "lakefront/" },
  ],
])("a token with %s works, and by default only if it needs no setting", async (_, claims, settings) => {
  const token = await sign(claims);
  expect(await (await following(settings)).verify(token)).toMatchObject(granted);
  const byDefault = Object.keys(settings).length > 0 ? refusal("Unauthenticated", "claim") : granted;
  expect(await (await following()).verify(token)).toMatchObject(byDefault);
});

test("a text is never taken for more than it names", async () => {
  const { verify } = await following({ authAudienceClaim: "azp" });
  for (const claims of [{}, { azp: "lakefront2" }, { azp: "lakefront other" }])
    expect(await verify(await sign(claims))).toMatchObject(refusal("Unauthenticated", '"azp"'));
  expect(await verify(await sign({ azp: "lakefront", boards: "a *", verbs: ["not admin"] }))).toMatchObject({
    boards: ["a *"],
    verbs: [],
  });
});

test("a token that names no key is tried against each", async () => {
  const { verify } = await following({}, { keys: [await jwk("a"), await jwk("b")] });
  expect(await verify(await sign({}, "b", {}))).toMatchObject(granted);
});

test("forged tokens cause no fetch, are checked a bounded number at a time, and cost a known token, or another board's, nothing", async () => {
  const { verify, provider } = await following();
  const known = await sign();
  await verify(known);
  const [newcomer, share] = [await sign({ sub: "bob" }), tokenLimits.checksMax / 2];
  const checks = vi.spyOn(crypto.subtle, "verify");
  const [head, , signature] = known.split(".");
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const flood = Array.from({ length: share + 10 }, (_, n) =>
    verify(`${n % 2 ? head : encode({ alg: "ES256", kid: `k${n}` })}.${encode({ n })}.${signature}`),
  );
  expect(await verify(known)).toMatchObject(granted);
  expect(await verify(newcomer, "other")).toMatchObject({ sub: "bob" });
  const tags = (await Promise.all(flood)).map(({ error }) => error._tag);
  expect(tags).toEqual([...Array(share).fill("Unauthenticated"), ...Array(10).fill("Overloaded")]);
  expect([provider.fetches, checks.mock.calls.length]).toEqual([1, share / 2 + 1]);
});

test("only a few signatures are checked at once, however many tokens wait", async () => {
  const { verify } = await following();
  const tokens = await Promise.all(Array.from({ length: 100 }, (_, jti) => sign({ jti }, "b", { kid: "a" })));
  const real = crypto.subtle.verify.bind(crypto.subtle);
  let running = 0;
  let most = 0;
  vi.spyOn(crypto.subtle, "verify").mockImplementation((...given) => {
    most = Math.max(most, ++running);
    return real(...given).finally(() => running--);
  });
  const answers = await Promise.all([...tokens, await sign()].map(verify));
  expect(answers).toMatchObject([...tokens.map(() => refusal("Unauthenticated", "signature")), granted]);
  expect(most).toBe(tokenLimits.runningChecksMax);
});

test("requests with one new token share one check, and only so many wait for it", async () => {
  const { verify } = await following();
  const token = await sign();
  const checks = vi.spyOn(crypto.subtle, "verify");
  const answers = await Promise.all(Array.from({ length: tokenLimits.waitersMax + 1 }, () => verify(token)));
  expect(answers.slice(-2)).toMatchObject([granted, refusal("Overloaded")]);
  expect(checks).toHaveBeenCalledOnce();
});

/** As `following`, on a clock that moves only from one fetch to the next. */
async function onSchedule(settings = {}, first = {}) {
  vi.useFakeTimers({ toFake: ["performance"] });
  const timers = vi.spyOn(globalThis, "setTimeout");
  const pending = () => timers.mock.calls.filter(([action]) => String(action).includes("#refresh"));
  const followed = await following(settings, first);
  /** Returns the seconds that the node had chosen to pause. */
  async function nextFetch() {
    const [fetchAgain, ms] = await until("a fetch is due", () => pending().at(-1));
    vi.advanceTimersByTime(ms);
    await fetchAgain();
    return ms / 1000;
  }
  return { ...followed, nextFetch };
}

test("while the provider fails, fetches back off and the last keys serve, for a bounded time", async () => {
  const { verify, provider, conditions, nextFetch } = await onSchedule({ authKeyStaleMsMax: 700_000 });
  const known = await sign();
  await verify(known);
  provider.status = 429;
  const pauses = [];
  for (let n = 0; n < 5; n++) pauses.push(await nextFetch());
  expect(pauses).toEqual([60, 30, 60, 120, 240]);
  expect(conditions.raise).toHaveBeenLastCalledWith(
    "key_set_unavailable",
    expect.stringMatching(/429.*still in use/),
  );
  const unavailable = refusal("NodeUnavailable", "keys cannot be fetched");
  expect(await verify(await sign({ jti: "new" }))).toMatchObject(granted);
  expect(await verify(await sign({}, "b"))).toMatchObject(unavailable);

  expect([await nextFetch(), await nextFetch()]).toEqual([240, 240]);
  expect(await verify(known)).toMatchObject(unavailable);
  expect(provider.fetches).toBe(8);
  provider.status = 200;
  expect(await nextFetch()).toBe(30);
  expect(await verify(known)).toMatchObject(granted);
  expect(conditions.clear).toHaveBeenCalledTimes(2);
});

test("a node with no keys tries again soon, unless Retry-After says otherwise", async () => {
  const { provider, nextFetch } = await onSchedule({}, { status: 503 });
  const pauses = [await nextFetch(), await nextFetch()];
  for (const after of ["90", "999999", "nonsense", "0"]) {
    provider.headers = { "retry-after": after };
    pauses.push(await nextFetch());
  }
  expect(pauses).toEqual([1, 2, 4, 90, 600, 30]);
});

test("a new key is fetched when a token names it, and a remembered token ends with its key", async () => {
  const { verify, provider, nextFetch } = await onSchedule();
  const [old, fresh] = [await sign(), await sign({}, "b")];
  await verify(old);
  provider.keys.push(await jwk("b"));
  vi.advanceTimersByTime(30_000);
  expect(await verify(fresh)).toMatchObject(granted);
  provider.keys.shift();
  await nextFetch();
  expect([await verify(old), await verify(fresh)]).toMatchObject([refusal("Unauthenticated"), granted]);
});

test("an endless key set is a failure to fetch", async () => {
  const { conditions } = await following({}, { keys: [{ kid: "x".repeat(2_000_000) }] });
  expect(conditions.raise).toHaveBeenCalledWith(
    "key_set_unavailable",
    expect.stringContaining("longer than"),
  );
});
