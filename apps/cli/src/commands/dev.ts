import { defineCommand } from "../command.ts";
import { startLocalCluster } from "../dev/local-cluster.ts";
import { devSettings } from "../dev/settings.ts";
import { welcome } from "../dev/welcome.ts";
import { serve } from "../serve.ts";

export const command = defineCommand({
  settings: devSettings,
  run: (settings) =>
    serve(async () => {
      const cluster = await startLocalCluster(settings, console.error);
      console.log(welcome(cluster, settings.authSecretFile.length > 0));
      return cluster;
    }),
});
