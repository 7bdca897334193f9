import { connect, defineSchema, memoryStorage } from "#client/node";

const indexing = [{ kind: "createIndex", entity: "users", name: "email", columns: ["email"] }] as const;

export const schema = defineSchema({
  entities: {
    users: {
      columns: { email: { type: "text", required: true } },
      indexes: { email: { columns: ["email"], unique: true } },
    },
    issues: {
      columns: {
        number: { type: "integer", required: true },
        title: { type: "text", required: true },
        state: { type: "text", required: true, default: "open" },
        assignee: { type: "text", references: { entity: "users" } },
        cost: "decimal",
        details: "json",
      },
    },
    notes: { columns: { text: "text" }, strict: false },
  },
  migrations: {
    1: [{ kind: "declare", entity: "users", columns: { email: { type: "text", required: true } } }],
    2: indexing,
  },
});

export const client = connect({ url: "http://127.0.0.1:1" });
export const board = client.board("acme", { schema });
export const issues = board.entity("issues");
board.changeSchema(indexing);

export const outbox = board.outbox(memoryStorage());

declare module "../../../react/src/index.ts" {
  interface Register {
    schema: typeof schema;
  }
}

export interface Details {
  labels: string[];
}

export interface Issue {
  id: string;
  number: number;
  title: string;
  details?: Details;
}

export declare const issue: Issue;
