import { randomBytes } from "node:crypto";
import { reservePort } from "#harness/ports";
import { succeed } from "#harness/succeed";
import { composeFile, type Deployment } from "./model.ts";

const portVariables: Record<string, string> = {
  router: "LAKEFRONT_PORT",
  prometheus: "PROMETHEUS_PORT",
  toxiproxy: "TOXIPROXY_PORT",
  "faulty-router": "FAULTY_ROUTER_PORT",
};

/** The cluster under `docker compose`, as a project of its own, so that no one's volumes are touched. */
export async function engineDeployment(profiles: string[] = [], file?: string): Promise<Deployment> {
  const project = [
    ...["compose", "-f", composeFile(file), "-p", `lakefront-smoke-${randomBytes(4).toString("hex")}`],
    ...profiles.flatMap((name) => ["--profile", name]),
  ];
  const env: NodeJS.ProcessEnv = { ...process.env, LAKEFRONT_INSTALLATION: "" };
  for (const variable of Object.values(portVariables)) env[variable] = String(await reservePort());
  const compose = (...args: string[]) => succeed("docker", [...project, ...args], { env });
  return {
    urlOf: (service) => `http://127.0.0.1:${env[portVariables[service]]}`,
    up: async () => void (await compose("up", "--build", "--wait")),
    run: (service, args) => compose("run", "--rm", "--no-deps", "-T", service, ...args),
    kill: async (service) => void (await compose("kill", service)),
    stop: async (service) => void (await compose("stop", service)),
    down: async () => void (await compose("down")),
    remove: async () => void (await compose("down", "--volumes", "--rmi", "local")),
  };
}
