import { DBOS } from "@dbos-inc/dbos-sdk";
import { fastify } from "fastify";

const [databasePort, port] = process.argv.slice(2).map(Number);

const three = DBOS.registerWorkflow(
  async (input) => {
    let total = input;
    for (const name of ["first", "second", "third"])
      total = await DBOS.runStep(async () => total + 1, { name });
    return total;
  },
  { name: "three" },
);

DBOS.setConfig({
  name: "bench",
  systemDatabaseUrl: `postgresql://postgres@127.0.0.1:${databasePort}/postgres`,
  systemDatabasePoolSize: 16,
  runAdminServer: false,
  enableOTLP: false,
  logLevel: "error",
});
await DBOS.launch();

const app = fastify();
app.post("/three/:id", ({ params, body }) => DBOS.withNextWorkflowID(params.id, () => three(body)));
await app.listen({ host: "127.0.0.1", port });
console.log("listening");
