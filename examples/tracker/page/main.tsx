import { connect, indexedDbStorage } from "lakefront/client";
import { LakefrontProvider } from "lakefront/react";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { boardId, schema } from "../schema.ts";
import { App } from "./app.tsx";

declare const LAKEFRONT_URL: string;

declare module "lakefront/react" {
  interface Register {
    schema: typeof schema;
  }
}

const subject = new URLSearchParams(location.search).get("as") ?? "ann";

async function token(): Promise<string> {
  const response = await fetch(`/token?as=${encodeURIComponent(subject)}`);
  if (!response.ok) throw new Error(`there is nobody called ${subject}`);
  return response.text();
}

const board = connect({ url: LAKEFRONT_URL, token }).board(boardId, { schema });
const outbox = board.outbox(indexedDbStorage(), { subject });

createRoot(document.getElementById("app") as HTMLElement).render(
  <StrictMode>
    <LakefrontProvider outbox={outbox}>
      <App subject={subject} />
    </LakefrontProvider>
  </StrictMode>,
);
