import { afterAll } from "vitest";
import { cleanUp } from "./program.ts";

// vitest ends a worker by a signal, which runs no exit handler.
afterAll(cleanUp);
