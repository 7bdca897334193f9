import { createServer } from "node:http2";

// The SDK expects this, and Node 20 lacks it.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};
const { createEndpointHandler, object, workflow } = await import("@restatedev/restate-sdk");

const counter = object({
  name: "counter",
  handlers: {
    async add(context, amount) {
      const total = ((await context.get("total")) ?? 0) + amount;
      context.set("total", total);
      return total;
    },
  },
});

const three = workflow({
  name: "three",
  handlers: {
    async run(context, input) {
      let total = input;
      for (const step of ["first", "second", "third"]) total = await context.run(step, () => total + 1);
      return total;
    },
  },
});

// The SDK's own listener would bind every interface.
createServer(createEndpointHandler({ services: [counter, three], logger() {} })).listen(
  Number(process.argv[2]),
  "127.0.0.1",
  () => console.log("listening"),
);
