import type { Program } from "#harness/program";
import { Http } from "../load/http.ts";
import type { Parts } from "../load/usage.ts";
import type { Workflows } from "../workflows.ts";
import { startDatabase } from "./postgres.ts";
import { expectOnlyLoopback, startServer } from "./programs.ts";

/** DBOS is a library. It runs each workflow in the fastify application that takes the request. */
export class Dbos implements Workflows {
  readonly parts: Parts;
  readonly #http: Http;

  private constructor(
    private readonly database: Program,
    private readonly app: Program,
    url: string,
  ) {
    this.#http = new Http(url);
    this.parts = { application: [app.pid], postgres: [database.pid] };
  }

  static async start(): Promise<Dbos> {
    expectOnlyLoopback("DBOS");
    const { database, port } = await startDatabase();
    const { program, url } = await startServer("dbos-app.mjs", port);
    return new Dbos(database, program, url);
  }

  async addThree(id: string, input: number): Promise<number> {
    return Number((await this.#http.post(`/three/${id}`, String(input))).text);
  }

  async stop(): Promise<void> {
    await this.#http.close();
    await this.app.kill();
    await this.database.stop();
  }
}
