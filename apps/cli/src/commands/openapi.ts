import { openApiDocument } from "#protocol/openapi/document";
import { defineCommand } from "../command.ts";

export const command = defineCommand({
  async run() {
    console.log(JSON.stringify(openApiDocument(), null, 2));
  },
});
