// Follows docs/tutorial.md as a reader does, with the page's own files and commands, in a project that has only the tarball.
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { copyWorkingTree } from "#harness/clone";
import { interrupt, routerOfDev } from "#harness/dev";
import { reservePort } from "#harness/ports";
import { Program, scratchFolder } from "#harness/program";
import { npmEnvironment, succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { root } from "../../scripts/project.mjs";
import { launchChromium } from "../interop/chromium.ts";

const test = await testWith("chromium");
/** It installs packages, which a cold cache makes slow. */
const tutorialMsMax = 600_000;

async function packInto(folder: string) {
  const clone = scratchFolder();
  await copyWorkingTree(clone);
  symlinkSync(join(root, "node_modules"), join(clone, "node_modules"));
  await succeed("npm", ["pack", "--pack-destination", folder], { cwd: clone, env: npmEnvironment() });
}

/** Takes the page's blocks in order. Each method saves the files that come first, and then takes the next commands. */
class Reader {
  readonly unread: { language: string; code: string }[];
  private readonly cwd: string;
  private readonly env: NodeJS.ProcessEnv;

  constructor(page: string, cwd: string, url: string) {
    const blocks = page.matchAll(/^```(\w+)\n(.*?)^```$/gms);
    this.unread = Array.from(blocks, ([, language, code]) => ({ language, code }));
    this.cwd = cwd;
    this.env = { ...npmEnvironment(), LAKEFRONT_URL: url, NO_COLOR: "1" };
  }

  /** `about` must be in the commands, so that the page and the test cannot drift apart. */
  next(about: string): string {
    for (let block = this.unread.shift(); block; block = this.unread.shift()) {
      if (block.language === "sh") {
        expect(block.code).toContain(about);
        return block.code;
      }
      const file = join(this.cwd, block.code.split(/\s/)[1]);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, block.code);
    }
    throw new Error(`the page ends before ${about}`);
  }

  /** Standard input stays open as a terminal's does, since esbuild stops serving when it closes. */
  terminal(script: string): Program {
    const program = new Program("bash", ["-ec", script], {
      cwd: this.cwd,
      env: this.env,
      stdio: "pipe",
      detached: true,
    });
    onTestFinished(() => (program.alive ? interrupt(program) : undefined));
    return program;
  }

  async run(script: string): Promise<string> {
    const program = this.terminal(script);
    expect(await program.exited, program.output).toBe(0);
    expect(printsAll(program, script), `${script}\nprinted\n${program.output}`).toBe(true);
    return program.output;
  }

  async start(script: string): Promise<Program> {
    const program = this.terminal(script);
    await program.ready(`${script} has printed what the page says`, () => printsAll(program, script));
    return program;
  }
}

/** Whether the script's `#` lines were all printed, in order. */
function printsAll({ stdout }: Program, script: string): boolean {
  let from = 0;
  return Array.from(script.matchAll(/^# (.*?)…?$/gm)).every(([, line]) => {
    const at = stdout.indexOf(line, from);
    from = at + line.length;
    return at >= 0;
  });
}

test(
  "the tutorial leads from the tarball to a typed schema, a live page and a run that outlives every node",
  async () => {
    const cwd = scratchFolder();
    const [routerPort, pagePort] = [await reservePort(), await reservePort()];
    const text = readFileSync(join(root, "docs/tutorial.md"), "utf8").replace(/\b(8080|3000)\b/g, (port) =>
      String(port === "8080" ? routerPort : pagePort),
    );
    const reader = new Reader(text, cwd, `http://127.0.0.1:${routerPort}`);
    const follow = (about: string) => reader.run(reader.next(about));

    await packInto(cwd);
    expect(await follow("npm install")).not.toContain("EBADENGINE");
    const dev = await reader.start(reader.next("lakefront dev"));
    await routerOfDev(dev);
    await follow("order.ts o1");
    const typeCheck = reader.next("tsc");
    expect(await reader.run(typeCheck)).toBe("");

    const server = await reader.start(reader.next("esbuild"));
    await server.ready("the page is served", () => fetch(`http://127.0.0.1:${pagePort}`));
    const browser = await launchChromium();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    const shows = (...lines: string[]) =>
      expect.poll(() => page.locator("li").allTextContents(), { timeout: 60_000 }).toEqual(lines);
    await page.goto(`http://127.0.0.1:${pagePort}`);
    await shows("o1: kettle, new");
    await follow("order.ts o2");
    await shows("o1: kettle, new", "o2: teapot, new");

    const startWorker = reader.next("worker.ts");
    const firstWorker = await reader.start(startWorker);
    await follow("run start");
    await shows("o1: kettle, paid", "o2: teapot, new");

    await interrupt(firstWorker);
    const pids = Array.from(dev.stdout.matchAll(/\(pid (\d+)\)/g), ([, pid]) => pid);
    await reader.run(reader.next("kill -9").replace(/PID(\d)/g, (_, number) => pids[number - 1]));
    await until("three new nodes run", () => dev.stderr.match(/is back/g)?.length === 3);
    const secondWorker = await reader.start(startWorker);
    await follow("run signal");
    await shows("o1: kettle, shipped", "o2: teapot, new");

    const consolePage = await browser.newPage();
    const open = (name: string) => consolePage.getByRole("link", { name, exact: true }).first().click();
    await consolePage.goto(/console +(\S+)/.exec(dev.stdout)[1]);
    await open("Runs");
    await open("fulfil / o1");
    await consolePage.locator(".step", { hasText: /charge.*completed/ }).waitFor();
    await consolePage.getByLabel("Result").getByText("receipt-o1").waitFor();
    await open("Boards");
    await open("shop");
    await consolePage.getByText("teapot").first().waitFor();

    await follow("run show");
    const charges = (worker: Program) => worker.stdout.match(/^Charging.*/gm) ?? [];
    expect([firstWorker, secondWorker].map(charges)).toEqual([["Charging for o1"], []]);
    expect(reader.unread).toEqual([]);

    // Every file has been saved by now, so the one mistake shows that the others are sound.
    const order = join(cwd, "order.ts");
    writeFileSync(order, readFileSync(order, "utf8").replace("{ id, item }", "{ id, itme: item }"));
    const mistaken = reader.terminal(typeCheck);
    await mistaken.exited;
    expect(mistaken.stdout.match(/^.*error TS.*$/gm)).toEqual([expect.stringMatching(/^order\.ts/)]);
    expect(mistaken.stdout).toContain("'itme'");
  },
  tutorialMsMax,
);
