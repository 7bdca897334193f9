import { join } from "node:path";
import { scratchFolder } from "#harness/program";
import { succeed } from "#harness/succeed";
import { provide } from "../../../infra/tools/provide.mjs";

export const composeFile = (name = "compose.yaml") => join(import.meta.dirname, "../../../infra", name);

/** A service as `docker-compose config` normalises it. */
export interface Service {
  image?: string;
  user?: string;
  stop_signal?: NodeJS.Signals;
  build?: { context: string; dockerfile: string };
  entrypoint?: string[] | null;
  command?: string[] | null;
  environment?: Record<string, string>;
  expose?: string[];
  ports?: { host_ip?: string; target: number; published: string }[];
  volumes?: { type: "bind" | "volume"; source: string; target: string }[];
  healthcheck?: { test: string[] };
  depends_on?: Record<string, { condition: string }>;
}

export type Services = Record<string, Service>;

/** The compose cluster, run by an engine or as local processes. Its volumes last until `remove`. */
export interface Deployment {
  /** The URL of a service's published port. */
  urlOf(service: string): string;
  /** Starts whatever is not running, and waits until it is healthy. */
  up(): Promise<void>;
  /** Runs a service's image once with other arguments, and returns what it printed. */
  run(service: string, args: string[]): Promise<string>;
  kill(service: string): Promise<void>;
  stop(service: string): Promise<void>;
  down(): Promise<void>;
  remove(): Promise<void>;
}

/** Has the real docker-compose validate the file, with every default, and returns its services. */
export async function readServices(profiles: string[] = [], file?: string): Promise<Services> {
  const args = ["-f", composeFile(file), ...profiles.flatMap((name) => ["--profile", name])];
  const config = await succeed(await provide("docker-compose"), [...args, "config", "--format", "json"], {
    // Validation needs no engine, and must not find one.
    env: { PATH: process.env.PATH, HOME: scratchFolder(), DOCKER_HOST: `unix://${scratchFolder()}/none` },
  });
  return JSON.parse(config).services;
}
