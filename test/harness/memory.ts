import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Member } from "./cluster.ts";
import { scratchFolder } from "./program.ts";
import { until } from "./until.ts";

/** The environment for members whose memory a test will weigh. It answers a signal by collecting garbage. */
export function weighable(): NodeJS.ProcessEnv {
  const probe = join(scratchFolder(), "weigh.cjs");
  writeFileSync(
    probe,
    `process.on("SIGUSR2", () => {
      gc();
      gc();
      const { heapUsed, arrayBuffers } = process.memoryUsage();
      console.error("weight", heapUsed + arrayBuffers);
    });`,
  );
  return { NODE_OPTIONS: `--expose-gc --require ${JSON.stringify(probe)}` };
}

/** The mebibytes that a member's objects and buffers really hold. Its resident size would count garbage too. */
export async function liveMebibytes({ program }: Member): Promise<number> {
  program.stderr = "";
  program.child.kill("SIGUSR2");
  const [, bytes] = await until("the process has weighed itself", () =>
    /^weight (\d+)\n/m.exec(program.stderr),
  );
  return Number(bytes) / 2 ** 20;
}
