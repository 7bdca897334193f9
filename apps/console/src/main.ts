import "./no-eval.ts";
import { showBoards } from "./board/view.ts";
import { showCluster } from "./cluster/view.ts";

/** Relative to the page, so that the console also works below an ingress's path prefix. */
const router = new URL(".", location.href);

showBoards(router);
await showCluster(router);
