import { join } from "node:path";
import { Program, scratchFolder } from "#harness/program";
import { until } from "#harness/until";
import type { Counters } from "../counters.ts";
import { Http } from "../load/http.ts";
import type { Parts } from "../load/usage.ts";
import type { Workflows } from "../workflows.ts";
import { expectOnlyLoopback, serversFolder, startServer } from "./programs.ts";

export const restateServer = join(
  serversFolder,
  `node_modules/@restatedev/restate-server-${process.platform}-${process.arch}/bin/restate-server`,
);

/** A counter as a virtual object, and a workflow. Restate has its network namespace to itself, so its ports are fixed. */
export class Restate implements Counters, Workflows {
  readonly parts: Parts;
  readonly #ingress = new Http("http://127.0.0.1:8080");

  private constructor(
    private readonly restate: Program,
    private readonly service: Program,
  ) {
    this.parts = { restate: [restate.pid], service: [service.pid] };
  }

  static async start(partitions: number): Promise<Restate> {
    // It looks for new releases when it starts, even with its telemetry off.
    expectOnlyLoopback("Restate");
    const flags = ["--bind-ip", "127.0.0.1", "--listen-mode", "tcp", "--log-filter", "error"];
    const restate = new Program(
      restateServer,
      [...flags, "--base-dir", scratchFolder(), "--default-num-partitions", String(partitions)],
      { env: { ...process.env, RESTATE_DISABLE_TELEMETRY: "true" } },
    );
    const { program, url } = await startServer("restate-services.mjs");
    await restate.ready("Restate has the service", async () => {
      const body = JSON.stringify({ uri: url });
      const headers = { "content-type": "application/json" };
      return (await fetch("http://127.0.0.1:9070/deployments", { method: "POST", headers, body })).ok;
    });
    const started = new Restate(restate, program);
    await until("Restate takes calls", () => started.add("first", 1));
    return started;
  }

  async add(key: string, amount: number): Promise<number> {
    return Number((await this.#ingress.post(`/counter/${key}/add`, String(amount))).text);
  }

  async addThree(id: string, input: number): Promise<number> {
    return Number((await this.#ingress.post(`/three/${id}/run`, String(input))).text);
  }

  async stop(): Promise<void> {
    await Promise.all([this.#ingress.close(), this.restate.kill(), this.service.kill()]);
  }
}
