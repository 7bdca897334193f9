import type { ReactNode } from "react";
import { parseKeyFile } from "#protocol/transit/key-file";
import { forgetSql } from "./board/sql-memory.ts";
import { type Credentials, signIn, useSession } from "./session.ts";
import { Ask } from "./ui/dialog.tsx";

const keyFileBytesMax = 4096;

async function realmKeyOf(form: FormData): Promise<Credentials["realmKey"]> {
  const file = form.get("file") as File;
  if (file.size === 0) return undefined;
  const parsed = parseKeyFile(await file.slice(0, keyFileBytesMax).text());
  if (!parsed.ok) throw new Error(`That is not a key file: ${parsed.problem}`);
  const realm = String(form.get("realm")).trim() || parsed.value.realm || "";
  if (!/^\w{1,64}$/.test(realm)) throw new Error("Give the realm's name: letters, digits and underscores.");
  const principal = Number(form.get("principal") || (parsed.value.principal ?? 0));
  return { realm, principal, key: parsed.value.secret_key };
}

/** Where the console is given its token and its key, and so all its rights. */
export function Access(): ReactNode {
  const { credentials, isKept, subject, realm } = useSession();
  async function use(form: FormData): Promise<void> {
    const token = String(form.get("token")).trim() || credentials.token;
    if (token && !/^[!-~]+$/.test(token))
      throw new Error("A token has only ASCII characters, and no spaces.");
    signIn({ token, realmKey: (await realmKeyOf(form)) ?? credentials.realmKey }, form.has("keep"));
  }
  function signOut(): void {
    forgetSql();
    signIn({}, false);
  }
  return (
    <div className="access">
      <p className="faint">
        <span>{credentials.token ? `Token of ${subject ?? "nobody"}` : "No token"}</span>
        <span>{realm ? `Realm ${realm.name}, principal ${realm.principal}` : "No realm key"}</span>
      </p>
      <Ask label="Access" title="Credentials" action="Use these" onSubmit={use}>
        <p className="faint">
          The console has only the rights of what you give it. An empty field keeps what it has.
        </p>
        <label>
          Token, for boards
          <input name="token" type="password" autoComplete="off" placeholder="From lakefront token" />
        </label>
        <label>
          Key file, for runs and processes
          <input name="file" type="file" />
        </label>
        <div className="filters">
          <label className="field">
            Realm
            <input name="realm" placeholder="As in the file" />
          </label>
          <label className="field">
            Principal
            <input name="principal" type="number" min={0} placeholder="As in the file" />
          </label>
        </div>
        <label className="check">
          <input name="keep" type="checkbox" defaultChecked={isKept} /> Keep them until this tab is closed
        </label>
      </Ask>
      {(credentials.token || realm) && (
        <button type="button" onClick={signOut}>
          Sign out
        </button>
      )}
    </div>
  );
}
