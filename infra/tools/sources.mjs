import { execFile } from "node:child_process";
import { mkdir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const installMsMax = 600_000;

async function run(command, args, options = {}) {
  const limits = { timeout: installMsMax, maxBuffer: 64 * 1024 * 1024 };
  return (await promisify(execFile)(command, args, { ...limits, ...options })).stdout;
}

async function conda(spec, { name, folder }) {
  const prefix = join(folder, "env");
  await run("micromamba", [
    "create",
    "--yes",
    "--quiet",
    "--prefix",
    prefix,
    "--channel",
    "conda-forge",
    spec,
  ]);
  return { program: join(prefix, "bin", name) };
}

/** Unpacks a package and whatever it needs that the system lacks. Private package lists spare it root. */
async function debian(spec, { name, folder }) {
  const work = join(folder, "apt");
  await mkdir(join(work, "lists/partial"), { recursive: true });
  const apt = (...args) =>
    run("apt-get", ["-o", `Dir::State::Lists=${work}/lists`, "-o", `Dir::Cache=${work}`, ...args], {
      cwd: work,
    });
  await apt("update");
  const plan = await apt("install", "--simulate", "--reinstall", "--no-install-recommends", spec);
  await apt("download", ...[...plan.matchAll(/^Inst (\S+)/gm)].map((line) => line[1]));
  for (const file of await readdir(work)) {
    if (file.endsWith(".deb")) await run("dpkg", ["--extract", join(work, file), folder]);
  }
  await rm(work, { recursive: true });
  const libraries = await readdir(join(folder, "usr/lib")).catch(() => []);
  const multiarch = libraries.find((entry) => entry.includes("-linux-"));
  const programs = await readdir(join(folder, "usr"), { recursive: true });
  const program = programs.find((path) => path.endsWith(`bin/${name}`));
  if (!program) throw new Error(`${spec} has no ${name}`);
  return {
    program: join(folder, "usr", program),
    variables: {
      ...(multiarch && { LD_LIBRARY_PATH: join(folder, "usr/lib", multiarch) }),
      ...(libraries.includes("python3") && { PYTHONPATH: join(folder, "usr/lib/python3/dist-packages") }),
    },
  };
}

/** For a package that works only from its own place in the system. */
async function debianAsRoot(spec, { name }) {
  if (process.getuid() !== 0) throw new Error("it needs root");
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  await run("apt-get", ["update"]);
  await run("apt-get", ["install", "--yes", "--no-install-recommends", spec], { env });
  return { program: join("/usr/bin", name) };
}

async function brew(spec, { name }) {
  await run("brew", ["install", spec]);
  return { program: join((await run("brew", ["--prefix", spec])).trim(), "bin", name) };
}

async function go(spec, { folder, provide }) {
  const env = { ...process.env, GOBIN: folder, CGO_ENABLED: "0" };
  await run(await provide("go"), ["install", spec], { env });
  const [built] = await readdir(folder);
  return { program: join(folder, built) };
}

/** A Go module of this project, by its folder. */
async function goFolder(spec, { name, folder, provide }) {
  const cwd = fileURLToPath(new URL(`../../${spec}`, import.meta.url));
  const program = join(folder, name);
  const env = { ...process.env, CGO_ENABLED: "0" };
  await run(await provide("go"), ["build", "-buildvcs=false", "-o", program, "."], { cwd, env });
  return { program };
}

/** A Python of its own, with the packages of one of this project's requirements files. */
async function venv(spec, { folder, provide }) {
  const requirements = fileURLToPath(new URL(`../../${spec}`, import.meta.url));
  const program = join(folder, "venv/bin/python");
  await run(await provide("python3"), ["-m", "venv", join(folder, "venv")]);
  await run(program, ["-m", "pip", "install", "--disable-pip-version-check", "--requirement", requirements]);
  return { program };
}

/**
 * `install` puts a package into an empty folder, and answers its program and any search paths that this needs. A source
 * is passed over when the command that it `needs` is not on PATH.
 */
export const sources = {
  conda: { label: "conda-forge", needs: "micromamba", install: conda },
  debian: { label: "Debian packages, unpacked", needs: "apt-get", install: debian },
  debianAsRoot: { label: "Debian packages, into the system", needs: "apt-get", install: debianAsRoot },
  brew: { label: "Homebrew", needs: "brew", install: brew },
  go: { label: "the Go module proxy", install: go },
  goFolder: { label: "this project's source", install: goFolder },
  venv: { label: "pip's package index, into a venv", install: venv },
};
