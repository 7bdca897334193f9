import { printable } from "#operator/messages";
import { setting } from "#operator/settings";
import { createGateway } from "#worker/gateway/gateway";
import { gatewaySettings } from "#worker/gateway/settings";
import { defineCommand } from "../command.ts";
import { realmSettings, withRealm } from "../realms/access.ts";
import { serve } from "../serve.ts";
import { note } from "../terminal.ts";

export const gateway = defineCommand({
  settings: {
    host: setting.text("127.0.0.1", "The address to listen on."),
    port: setting.whole(8090, "The port to listen on. 0 takes any that is free.", { min: 0, max: 65_535 }),
    ...realmSettings,
    ...gatewaySettings,
  },
  run: ({ host, port, url, keyFile, realm: name, principal, retryForMs, ...settings }) =>
    withRealm({ url, keyFile, realm: name, principal, retryForMs }, (realm) =>
      serve(async () => {
        const { listen, stop } = await createGateway(realm, {
          ...settings,
          onProblem: ({ message }) => note(printable(`lakefront: ${message}`)),
        });
        const served = await listen({ host, port }).catch(async (error: unknown) => {
          await stop();
          throw error;
        });
        console.log(`The gateway of realm ${realm.name} is ready at ${served.url}`);
        return { url: served.url, close: stop };
      }),
    ),
});
