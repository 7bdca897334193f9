import { connectWithKeyFile } from "lakefront/worker";

export const url = process.env.LAKEFRONT_URL ?? "http://127.0.0.1:8080";
const keyFile = process.env.LAKEFRONT_KEY_FILE ?? ".lakefront/dev.key";

function cannotStart(error) {
  const { message } = error.cause ?? error;
  console.error(`${message}. Run \`npm start\` first, or set LAKEFRONT_KEY_FILE and LAKEFRONT_URL.`);
  process.exit(1);
}

export const realm = await connectWithKeyFile({ url, keyFile }).catch(cannotStart);
await fetch(new URL("/health", url)).catch(cannotStart);
