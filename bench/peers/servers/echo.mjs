// The least that the router takes for a node, so that a proxy in front of it is all that is measured.
import { fastify } from "fastify";

const app = fastify({ keepAliveTimeout: 72_000 });
const labels = { "x-lakefront-outcome": "settled", "x-lakefront-node": "echo" };
app.get("/health", (_request, reply) => reply.headers(labels).send({ ok: true, nodeId: "echo" }));
app.post("/rpc/*", ({ body }, reply) => reply.headers(labels).send(body));
await app.listen({ host: "127.0.0.1", port: Number(process.argv[2]) });
console.log("listening");
