import { reservePort } from "#harness/ports";
import { Program, scratchFolder } from "#harness/program";
import { until } from "#harness/until";
import { provide } from "../../infra/tools/provide.mjs";
import { Http } from "../load/http.ts";
import type { Parts } from "../load/usage.ts";
import type { Item, Store } from "../store.ts";
import { noteVersion } from "./programs.ts";

interface Member {
  program: Program;
  http: Http;
}

const base64 = (text: string): string => Buffer.from(text).toString("base64");

/** etcd through its JSON gateway. In a cluster, calls go to a follower. */
export class Etcd implements Store {
  readonly parts: Parts;
  #http: Http;

  private constructor(
    private readonly members: Member[],
    leader: Member,
  ) {
    this.parts = { etcd: members.map(({ program }) => program.pid) };
    this.#http = this.#beside(leader);
  }

  static async start(size: number, electionMs = 1000): Promise<Etcd> {
    const etcd = await provide("etcd");
    noteVersion("etcd", etcd);
    const freeUrl = async (): Promise<string> => `http://127.0.0.1:${await reservePort()}`;
    const places = [];
    for (let n = 0; n < size; n++)
      places.push({ name: `e${n}`, client: await freeUrl(), peer: await freeUrl() });
    const cluster = places.map(({ name, peer }) => `${name}=${peer}`).join(",");
    const members = places.map(({ name, client, peer }) => ({
      http: new Http(client),
      program: new Program(etcd, [
        ...["--name", name, "--data-dir", scratchFolder(), "--initial-cluster", cluster],
        ...["--listen-client-urls", client, "--advertise-client-urls", client],
        ...["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer],
        ...["--election-timeout", String(electionMs), "--heartbeat-interval", String(electionMs / 10)],
        ...["--logger", "zap", "--log-level", "error"],
      ]),
    }));
    return new Etcd(members, await leaderOf(members));
  }

  #beside(leader: Member): Http {
    return (this.members.find((member) => member !== leader) ?? leader).http;
  }

  async killLeader(): Promise<void> {
    const leader = await leaderOf(this.members);
    this.#http = this.#beside(leader);
    await leader.program.kill();
  }

  /** One transaction writes the key and the row. etcd's own revisions are the change log. */
  insert(board: string, item: Item): Promise<unknown> {
    const key = base64(`keys/${board}/${item.id}`);
    const row = { key: base64(`rows/${board}/${item.id}`), value: base64(JSON.stringify(item)) };
    const transaction = {
      compare: [{ key, target: "CREATE", createRevision: 0 }],
      success: [{ requestPut: { key } }, { requestPut: row }],
    };
    return this.#http.post("/v3/kv/txn", JSON.stringify(transaction));
  }

  async count(board: string): Promise<number> {
    const range = { key: base64(`rows/${board}/`), rangeEnd: base64(`rows/${board}0`), countOnly: true };
    return Number((await this.#http.json<{ count?: string }>("/v3/kv/range", range)).count ?? 0);
  }

  async stop(): Promise<void> {
    await Promise.all(this.members.flatMap(({ program, http }) => [http.close(), program.kill()]));
  }
}

function leaderOf(members: Member[]): Promise<Member> {
  return until("etcd has a leader", async () => {
    const leads = await Promise.all(members.map(isLeader));
    return members[leads.indexOf(true)];
  });
}

async function isLeader({ http }: Member): Promise<boolean> {
  const status = await http.json<{ leader: string; header: { member_id: string } }>(
    "/v3/maintenance/status",
    {},
  );
  return status.leader === status.header.member_id;
}
