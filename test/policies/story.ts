// One seed's story: users and a service take turns on a board, by every route, and each reply is held to the model.
import assert from "node:assert/strict";
import { Random } from "../chaos/random.ts";
import { Generator, subjects } from "./generator.ts";
import { type Caller, entityNames, Fault, Model } from "./model.ts";
import { Viewer } from "./viewer.ts";

export interface Request {
  path: string;
  headers: Record<string, string>;
  body?: string;
}

export interface Stage {
  /** A user's token, or with no claims the service's. */
  token(claims?: { sub: string }): string | Promise<string>;
  send(request: Request): Promise<{ status: number; text: string }>;
  stream(request: Request, signal: AbortSignal): Promise<AsyncIterable<Uint8Array>>;
}

interface Actor extends Caller {
  name: string;
  token: string;
}

interface Write {
  procedure: string;
  input: { idempotencyKey: string };
  sentAt: number;
}

/** With no key for what is undefined, as on the wire. */
const wire = (value: unknown) => JSON.parse(JSON.stringify(value));

const closedProcedures = {
  "query.execute": { sql: "SELECT * FROM issues" },
  "changes.read": { after: 0 },
  "schema.read": {},
  "node.stats": {},
  "rows.history": { entity: "issues", id: "i#10" },
  "schema.change": { steps: [{ kind: "policy", entity: "issues", read: {} }] },
  "cursors.collect": { realm: "r", cursors: [{ pid: 1, position: 1 }] },
  "board.drop": {},
  "board.reopen": {},
  "board.restore": { at: 1 },
  "history.erase": { through: 1 },
};

export class Story {
  /** How often each kind of ending was seen by a user. */
  readonly seen: Record<string, number> = {};
  readonly #random: Random;
  readonly #make: Generator;
  readonly #board: string;
  #model: Model;
  #service: Actor;
  /** The last change. */
  #seq = 0;
  #keys = 0;
  readonly #viewers: Viewer[] = [];
  /** By subject and key. `write` is absent for a key that was closed. */
  readonly #outcomes = new Map<string, { write?: Write; outcome: object }>();

  constructor(
    readonly stage: Stage,
    readonly seed: number,
  ) {
    this.#random = new Random(seed);
    this.#make = new Generator(this.#random);
    this.#board = `story_${seed}`;
  }

  async run(turns: number) {
    try {
      await this.#tell(turns);
    } finally {
      for (const { stop } of this.#viewers) stop.abort();
    }
  }

  async #tell(turns: number) {
    const { steps, onDelete, hasUniqueCode } = this.#make.schema();
    this.#model = new Model(onDelete, hasUniqueCode);
    this.#service = { name: "service", user: false, claims: {}, token: await this.stage.token() };
    await this.#changeSchema(steps);
    for (const entity of entityNames) await this.#setPolicy(entity);
    await this.#fill();
    for (let turn = 0; turn < turns; turn++) {
      try {
        if (turn % 10 === 0) await this.#view(await this.#user());
        await this.#turn(await this.#user());
        for (const viewer of this.#viewers) await viewer.catchUp();
        if (this.#viewers.some(({ changes }) => changes > 0)) this.#count("a live change");
      } catch (error) {
        error.message = `seed ${this.seed}, turn ${turn}: ${error.message}\npolicies: ${JSON.stringify(this.#model.policies)}`;
        throw error;
      }
    }
    await this.#closedRoutes(await this.#user());
    for (const entity of entityNames) await this.#find(this.#service, { entity, limit: 200 });
  }

  /** Each time with other claims, so a later copy of a write has another token. */
  async #user(name = this.#random.pick(subjects)): Promise<Actor> {
    const claims = { sub: name, ...this.#make.claims() };
    return { name, user: true, claims, token: await this.stage.token(claims) };
  }

  #turn(user: Actor) {
    const [random, make] = [this.#random, this.#make];
    const roll = random.next();
    if (roll < 0.3) return this.#find(user, wire(make.search()));
    if (roll < 0.32) return this.#columns(user);
    if (roll < 0.38) return this.#get(user);
    if (roll < 0.72) return this.#send(user, [this.#write(user)]);
    if (roll < 0.8)
      return this.#send(
        user,
        make.some(3, () => this.#write(user)),
        true,
      );
    if (roll < 0.85) return this.#again(user);
    if (roll < 0.9) return this.#resolve(user);
    if (roll < 0.95) return this.#setPolicy(random.pick(entityNames));
    return this.#fill(0.2);
  }

  #headers({ token }: Actor) {
    return {
      "content-type": "application/json",
      "x-lakefront-board": this.#board,
      authorization: `Bearer ${token}`,
    };
  }

  /** Each search is opened for two users, whose queries a node must not take for one. */
  async #view(user: Actor) {
    const search = wire(this.#make.search());
    for (const actor of [user, await this.#user()]) {
      const body = JSON.stringify(search);
      const stop = new AbortController();
      const chunks = await this.stage.stream(
        { path: "/live", headers: this.#headers(actor), body },
        stop.signal,
      );
      const pageNow = () => {
        const matches = this.#model.find(actor, search);
        const count = search.count ? matches.length : undefined;
        return { rows: matches.slice(0, search.limit), count, hasMore: matches.length > search.limit };
      };
      const viewer = new Viewer(`${JSON.stringify(actor.claims)} /live ${body}`, pageNow, stop, chunks);
      viewer.note(this.#seq);
      if (this.#viewers.push(viewer) > 6) this.#viewers.shift().stop.abort();
      await viewer.catchUp();
    }
  }

  #changed(seq: number) {
    this.#seq = seq;
    for (const viewer of this.#viewers) viewer.note(seq);
  }

  async #call(actor: Actor, procedure: string, input: object, sentAt = Date.now()) {
    const body = JSON.stringify(input);
    const headers = {
      ...this.#headers(actor),
      "x-lakefront-sent-at": String(sentAt),
      ...("idempotencyKey" in input && { "x-lakefront-idempotent": "1" }),
    };
    const { status, text } = await this.stage.send({ path: `/rpc/${procedure}`, headers, body });
    return {
      status,
      text,
      ...JSON.parse(text),
      about: `${JSON.stringify(actor.claims)} ${procedure} ${body} got ${text}`,
    };
  }

  /** Ids, notes and the names of indexes all have a `#`. */
  #tellsOnly(known: string, text: string, about: string) {
    for (const [word] of text.matchAll(/\w+#\w+/g))
      assert.ok(known.includes(`${word}"`), `a reply tells of ${word}: ${about}`);
  }

  #count(ending: string) {
    this.seen[ending] = (this.seen[ending] ?? 0) + 1;
  }

  async #changeSchema(steps: object[]) {
    const { value, about } = await this.#call(this.#service, "schema.change", {
      steps,
      idempotencyKey: `schema ${this.#seq}`,
    });
    assert.ok(value, about);
    this.#changed(value.seq);
  }

  async #setPolicy(entity: string) {
    const policy = wire(this.#make.policy(entity));
    this.#model.policies[entity] = policy;
    await this.#changeSchema([{ kind: "policy", entity, ...policy }]);
  }

  async #fill(share = 1) {
    const writes = entityNames.flatMap((entity) =>
      this.#make
        .ids(entity, Math.ceil(24 * share))
        .concat(this.#make.ids(entity, Math.ceil(12 * share)))
        .map((id) => {
          const rows = [{ id, ...this.#make.fields(entity, 0.95) }];
          const input = { entity, rows, onConflict: "replace", idempotencyKey: `key ${this.#keys++}` };
          return { procedure: "mutate.insert", input, sentAt: Date.now() };
        }),
    );
    await this.#send(this.#service, writes, true);
  }

  async #find(actor: Actor, search) {
    const matches = this.#model.find(actor, search);
    if (actor.user && matches.length > 0 && matches.length < this.#model.find(this.#service, search).length)
      this.#count("a part of the rows");
    let cursor: string | undefined;
    for (let from = 0, pages = 0; pages < 4; from += search.limit, pages++) {
      const { value, about } = await this.#call(actor, "rows.find", { ...search, cursor });
      assert.ok(value, about);
      const { watermark: _, cursor: next, ...rest } = value;
      const expected = {
        rows: matches.slice(from, from + search.limit),
        ...(search.count && { count: matches.length }),
      };
      assert.deepEqual(
        actor.user ? rest : { rows: rest.rows },
        expected,
        `expected ${JSON.stringify(expected)}: ${about}`,
      );
      assert.equal(
        next !== undefined,
        from + search.limit < matches.length,
        `whether there is more: ${about}`,
      );
      if (next === undefined) return;
      this.#tellsOnly(JSON.stringify(rest.rows), atob(next), about);
      cursor = next;
    }
  }

  async #columns(user: Actor) {
    const { value, text, about } = await this.#call(user, "columns.read", {});
    const hasPolicy = (entity: string) =>
      ["read", "insert", "update", "delete"].some((action) => this.#model.policies[entity][action]);
    assert.deepEqual(
      value.entities.map(({ name }) => name),
      entityNames.filter(hasPolicy).sort(),
      about,
    );
    for (const entity of entityNames) assert.equal(text.includes(`"${entity}"`), hasPolicy(entity), about);
    assert.doesNotMatch(text, /#|rowCount/, about);
  }

  async #get(user: Actor) {
    const entity = this.#random.pick(entityNames);
    const ids = this.#make.ids(entity, 8);
    const seen = this.#model.visible(entity, user);
    const { value, about } = await this.#call(user, "rows.get", { entity, ids });
    const rows = ids.flatMap((id) => seen.filter((row) => row.id === id));
    assert.deepEqual(value, { rows, watermark: value?.watermark }, about);
  }

  /** Keys come from one small stock, so that users often take the service's and each other's. */
  #key() {
    return `key ${this.#random.whole(0, this.#keys + 100)}`;
  }

  #write(actor: Actor): Write {
    const steps = wire(
      this.#make.some(this.#random.pick([1, 1, 3]), () => this.#make.step(this.#model, actor, this.#seq)),
    );
    const own = { idempotencyKey: this.#key(), returning: true };
    const [{ kind, ...fields }] = steps;
    return steps.length === 1 && ["insert", "update", "delete"].includes(kind)
      ? { procedure: `mutate.${kind}`, input: { ...fields, ...own }, sentAt: Date.now() }
      : { procedure: "mutate.batch", input: { steps, ...own }, sentAt: Date.now() };
  }

  async #send(actor: Actor, writes: Write[], asMany = false) {
    const [{ procedure, input, sentAt }] = writes;
    const reply = asMany
      ? await this.#call(actor, "mutate.many", { mutations: writes })
      : await this.#call(actor, procedure, input, sentAt);
    const { value, error, about } = reply;
    const one = value ? { outcome: "accepted", value } : { outcome: "rejected", error };
    const outcomes = asMany ? value?.outcomes : [one];
    assert.equal(outcomes?.length, writes.length, about);
    for (const [at, write] of writes.entries()) this.#judge(actor, write, outcomes[at], about);
  }

  #judge(actor: Actor, write: Write, outcome, about: string) {
    const name = `${actor.name} ${write.input.idempotencyKey}`;
    const earlier = this.#outcomes.get(name);
    if (earlier) {
      const isReused = earlier.write && JSON.stringify(earlier.write.input) !== JSON.stringify(write.input);
      this.#count(isReused ? "a key used again" : "a later copy");
      if (isReused) assert.equal(outcome.error?._tag, "IdempotencyKeyReused", about);
      else assert.deepEqual(outcome, earlier.outcome, `a later copy has another outcome: ${about}`);
      return;
    }
    this.#outcomes.set(name, { write, outcome });
    const input = wire(write.input);
    const steps = input.steps ?? [{ kind: write.procedure.slice("mutate.".length), ...input }];
    try {
      const { affected, values } = this.#model.mutate(actor, steps);
      const value = { seq: outcome.value?.seq, affected, ...(input.returning && { values }) };
      assert.deepEqual(
        outcome,
        { outcome: "accepted", value },
        `expected ${JSON.stringify(value)}: ${about}`,
      );
      this.#model.commit(value.seq);
      this.#changed(value.seq);
      if (actor.user && affected > 0) this.#count("accepted");
    } catch (fault) {
      if (!(fault instanceof Fault)) throw fault;
      const { _tag, details } = outcome.error ?? {};
      const expected = [fault.tag, fault.id ?? details?.id];
      assert.deepEqual([_tag, details?.id], expected, `expected ${expected}: ${about}`);
      if (!actor.user) return;
      this.#count(_tag);
      this.#tellsOnly(JSON.stringify([input, fault.readable]), JSON.stringify(outcome.error), about);
      if (_tag === "StaleRow") assert.equal(details.actual === null, fault.isAbsent, about);
    }
  }

  /** A late copy, after whatever has since become of the policies, the rows and the claims. */
  async #again(user: Actor) {
    const own = [...this.#outcomes].filter(([name, { write }]) => write && name.startsWith(`${user.name} `));
    if (own.length > 0) await this.#send(user, [this.#random.pick(own)[1].write], this.#random.chance(0.3));
  }

  async #resolve(user: Actor) {
    const used = [...this.#outcomes.keys()].map((name) => name.slice(name.indexOf(" ") + 1));
    const idempotencyKey = this.#random.pick(used.slice(-20));
    const { value, about } = await this.#call(user, "mutate.resolve", { idempotencyKey, sentAt: Date.now() });
    const name = `${user.name} ${idempotencyKey}`;
    const earlier = this.#outcomes.get(name);
    this.#count(earlier ? "an own key resolved" : "another's key resolved");
    if (earlier) return assert.deepEqual(value, earlier.outcome, about);
    assert.equal(value?.error?._tag, "KeyClosed", about);
    this.#outcomes.set(name, { outcome: value });
  }

  async #closedRoutes(user: Actor) {
    const insert = { entity: "projects", rows: [], cursor: { source: "s", position: 1 } };
    const bareCheck = { steps: [{ kind: "check", entity: "issues", where: {}, unchangedSince: 1 }] };
    for (const [procedure, input] of [
      ...Object.entries(closedProcedures),
      ["rows.find", { entity: "issues", at: 1 }],
      ["rows.get", { entity: "issues", ids: ["i#10"], at: 1 }],
      ["mutate.insert", insert],
      ["mutate.many", { mutations: [{ procedure: "mutate.insert", input: insert }] }],
      ["mutate.batch", bareCheck],
    ] as [string, object][]) {
      const { error, about } = await this.#call(user, procedure, input);
      // A build may not have the procedure or the field.
      const isUnknown = error?._tag === "UnknownProcedure" || /Unrecognized key: "at"/.test(error?.message);
      assert.ok(error?._tag === "Forbidden" || isUnknown, about);
    }
    const headers = this.#headers(user);
    for (const path of ["/watch?after=0", "/export", "/boards"])
      assert.equal((await this.stage.send({ path, headers })).status, 403, path);
    // The Transit surface goes by signatures, and a token is nothing there.
    const body = JSON.stringify({ realm: this.#board });
    for (const path of ["/v1/query", "/v1/command", "/v1/blocks"]) {
      const { status, text } = await this.stage.send({ path, headers, body });
      assert.ok(
        status >= 400 && status < 500 && status !== 404 && !text.includes("#"),
        `${path} got ${status} ${text}`,
      );
    }
  }
}
