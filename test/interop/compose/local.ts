import { reservePort } from "#harness/ports";
import { serverFolder } from "#harness/postgres-programs";
import type { Program } from "#harness/program";
import { Container, type Host } from "./container.ts";
import { buildImage, type Image } from "./image.ts";
import { type Deployment, readServices, type Services } from "./model.ts";

async function outputOf(name: string, program: Program): Promise<string> {
  if ((await program.exited) !== 0) throw new Error(`${name} failed:\n${program.output}`);
  return program.stdout;
}

async function hostFor(services: Services): Promise<Host> {
  const ports = new Map<string, number>();
  for (const [name, { expose = [] }] of Object.entries(services)) {
    for (const port of expose) ports.set(`${name}:${port}`, await reservePort());
  }
  return { ports, volumes: serverFolder() };
}

const images = new Map<string | undefined, Image>();

async function containersFor(services: Services, host: Host): Promise<Record<string, Container>> {
  const containers: Record<string, Container> = {};
  for (const [name, service] of Object.entries(services)) {
    const { build } = service;
    if (build && !images.has(build.dockerfile)) {
      images.set(build.dockerfile, await buildImage(build.context, build.dockerfile));
    }
    containers[name] = new Container(name, service, images.get(build?.dockerfile), host);
  }
  return containers;
}

/** The compose cluster with no engine: each service is a process on loopback, started in its `depends_on` order. */
export async function localDeployment(profiles: string[] = [], file?: string): Promise<Deployment> {
  const services = await readServices(profiles, file);
  const host = await hostFor(services);
  const containers = await containersFor(services, host);
  const started = new Map<string, Promise<Program>>();

  async function start(name: string): Promise<Program> {
    const needs = Object.entries(services[name].depends_on ?? {});
    await Promise.all(needs.map(([other, { condition }]) => reach(other, condition)));
    return containers[name].start();
  }

  async function reach(name: string, condition: string): Promise<void> {
    if (!started.has(name)) started.set(name, start(name));
    const program = await (started.get(name) as Promise<Program>);
    if (condition === "service_completed_successfully") await outputOf(name, program);
    if (condition === "service_healthy") {
      await program.ready(`${name} is healthy`, () => containers[name].isHealthy());
    }
  }

  async function end(name: string, how: "kill" | "stop"): Promise<void> {
    const program = await started.get(name);
    program?.child.kill(how === "kill" ? "SIGKILL" : (services[name].stop_signal ?? "SIGTERM"));
    await program?.exited;
    started.delete(name);
  }

  async function down(): Promise<void> {
    while (started.size > 0) {
      const running = [...started.keys()];
      const unneeded = running.filter((name) => !running.some((other) => services[other].depends_on?.[name]));
      await Promise.all(unneeded.map((name) => end(name, "stop")));
    }
  }

  const forEachService = async (act: (name: string) => Promise<void>) => {
    await Promise.all(Object.keys(services).map(act));
  };
  return {
    urlOf: (name) => `http://127.0.0.1:${host.ports.get(`${name}:${services[name].ports?.[0].target}`)}`,
    up: () =>
      forEachService((name) =>
        reach(name, services[name].healthcheck ? "service_healthy" : "service_started"),
      ),
    run: async (name, args) => outputOf(name, await containers[name].start(args)),
    kill: (name) => end(name, "kill"),
    stop: (name) => end(name, "stop"),
    down,
    remove: () => forEachService((name) => end(name, "kill")),
  };
}
