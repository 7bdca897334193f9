import "./no-eval.ts";
import { createRoot } from "react-dom/client";
import { App } from "./app.tsx";
import { watchCluster } from "./cluster/readings.ts";
import { takeCredentialsFromLink } from "./session.ts";

takeCredentialsFromLink();
addEventListener("hashchange", takeCredentialsFromLink);
createRoot(document.getElementById("root") as HTMLElement).render(<App />);
await watchCluster();
