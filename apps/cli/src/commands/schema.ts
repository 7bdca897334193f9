import { transitSchema } from "#protocol/transit/schema";
import { defineCommand } from "../command.ts";

export const command = defineCommand({
  async run() {
    console.log(JSON.stringify(transitSchema(), null, 2));
  },
});
