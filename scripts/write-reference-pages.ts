import { writeFile } from "node:fs/promises";
import { errorsPage } from "./errors-page.ts";
import { settingsPage } from "./settings-page.ts";

await writeFile(new URL("../docs/settings.md", import.meta.url), await settingsPage());
await writeFile(new URL("../docs/errors.md", import.meta.url), errorsPage());
