import { describeJournal } from "#journal/open";
import { defineCommand } from "../command.ts";
import { consoleLink } from "../dev/console-link.ts";
import { devSettings, type LocalCluster, startLocalCluster } from "../dev/local-cluster.ts";
import { devRealm } from "../realms/keys.ts";
import { serve } from "../serve.ts";

export const dev = defineCommand({
  settings: devSettings,
  run: (settings) =>
    serve(async () => {
      const cluster = await startLocalCluster(settings, console.error);
      const link = await consoleLink(cluster, settings.authSecretFile[0]);
      console.log(welcome(cluster, link, settings.authSecretFile.length > 0));
      return cluster;
    }),
});

/** What `dev` prints once it is ready: where things are, and a first write and read. */
function welcome({ url, journal, realm, nodes }: LocalCluster, link: string, authOn: boolean): string {
  const call = (procedure: string, body: object): string[] => [
    `  curl ${url}/rpc/${procedure} -H 'content-type: application/json' -H 'x-lakefront-board: demo' \\`,
    ...(authOn ? ['    -H "authorization: Bearer $LAKEFRONT_TOKEN" \\'] : []),
    `    -d '${JSON.stringify(body)}'`,
  ];
  return [
    `Lakefront is ready at ${url}`,
    "",
    `  console  ${link}`,
    `  journal  ${describeJournal(journal)}`,
    `  realm    ${"keyFile" in realm ? `${devRealm}, with its root key in ${realm.keyFile}` : `not prepared: ${realm.problem}`}`,
    `  nodes    ${nodes.map(({ spec, pid }) => `${spec.name} (pid ${pid})`).join(", ")}`,
    "",
    ...(authOn ? ["Auth is on: set LAKEFRONT_TOKEN to a token from `lakefront token`."] : []),
    "Try:",
    ...call("mutate.insert", { rows: [{ id: "a", title: "Hello" }], idempotencyKey: "first" }),
    ...call("query.execute", { sql: "SELECT * FROM {{t}}", tables: [{ token: "t", entity: "items" }] }),
    "",
    "Kill a node to see it replaced. Ctrl-C stops everything and keeps the data.",
  ].join("\n");
}
