import { afterEach } from "vitest";
import { initRealm } from "#cli/realms/operator";
import { connectRealm, generateKey } from "#client/node";
import type { Cluster } from "#harness/cluster";
import { settingsFor, uniqueName } from "#harness/transit-realm";
import { startWorker } from "#worker/index";

/** A new realm that has a clock. `access` is all that another program needs to act as its root. */
export async function freshRealm({ journal, url }: Pick<Cluster, "journal" | "url">) {
  const { secretKey, publicKey } = generateKey();
  const access = { url, realm: uniqueName(), key: secretKey };
  await initRealm(settingsFor(journal), { realm: access.realm, rootKey: publicKey, clockErrorMsMax: 1000 });
  return { access, realm: connectRealm(access) };
}

/** Returns a way to start workers that are stopped when their test ends. Each collects its problems. */
export function workersOfEachTest() {
  const running = [];
  afterEach(() => Promise.all(running.splice(0).map((worker) => worker.stop())));
  return async (realm, kinds, options = {}) => {
    const problems: string[] = [];
    const onProblem = ({ message }) => problems.push(message);
    const worker = await startWorker(realm, { kinds, onProblem, ...options });
    running.push(worker);
    return { ...worker, problems };
  };
}
