// Usage: node infra/tools/install.mjs PROGRAM...
// Run ahead of the tests, so that their workers do not each install the same program.
import { shortfallOf } from "./provide.mjs";

for (const name of process.argv.slice(2)) {
  try {
    const shortfall = await shortfallOf([name]);
    if (shortfall) console.error(`${shortfall}. The tests that need it will be skipped.`);
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}
