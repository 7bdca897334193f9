import { installDependencies } from "./project.mjs";

installDependencies();
