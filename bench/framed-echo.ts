// The least that the router takes for a node with a trunk. It gives each call the same receipt.
import { createServer } from "node:http";
import type { Socket } from "node:net";
import { frameLimits } from "#protocol/frames/format";
import { header } from "#protocol/headers";
import { Session } from "#server/frames/session";
import { FrameReader, TrunkWriter, trunkLimits, trunkTarget } from "#server/frames/trunk";

const receipt = Buffer.from(JSON.stringify({ status: "ok", value: { seq: 1, affected: 1 } }));
const health = JSON.stringify({ ok: true, nodeId: "echo" });
const labels = ["content-type", "application/json", header.outcome, "settled", header.node, "echo"];
const terms = { requestsMax: trunkLimits.requestsMax, wholeBytesMax: Number.POSITIVE_INFINITY };

const server = createServer((request, response) => {
  response.writeHead(200, [...labels, header.trunk, trunkTarget]);
  request.resume().on("end", () => response.end(request.url === "/health" ? health : receipt));
});
server.on("connect", (_request, socket: Socket) => {
  const session = new Session(new TrunkWriter(socket), terms, (_frame, response) => {
    response.writeHead(200, labels);
    response.end(receipt);
  });
  const reader = new FrameReader(frameLimits.requestBytesMax, (frame) => session.receive(frame));
  socket.on("data", (chunk: Buffer) => reader.push(chunk)).write("HTTP/1.1 200 OK\r\n\r\n");
});
server.listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
