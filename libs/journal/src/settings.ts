import { type SettingsOf, setting } from "#operator/settings";

export const journalSettings = {
  journal: setting.requiredText(
    "The journal's URL: file:DIR, postgres://, redis://, redis+sentinel:// or redis+cluster://, with rediss for TLS",
  ),
  replicas: setting.whole(
    0,
    "Redis replicas or PostgreSQL standbys that must acknowledge a write before it is disclosed",
    {
      min: 0,
      max: 16,
    },
  ),
  allowWeakDurability: setting.switch(
    "Use a server whose settings can lose acknowledged writes, or that hides them. Eviction is still refused",
  ),
  installation: setting.optionalText("Refuse any store but the installation with this id, which init prints"),
  journalCaFile: setting.optionalText(
    "PEM certificates to trust for the journal, in place of the usual ones",
  ),
  journalCertFile: setting.optionalText("PEM client certificate, for a journal that asks for one"),
  journalKeyFile: setting.optionalText("PEM key of the client certificate"),
  journalTimeoutMs: setting.whole(5_000, "How long to wait for the journal to connect, or to answer", {
    max: 600_000,
  }),
};

/** For the commands that choose the place. All others learn it from the marker. */
export const objectsSetting = setting.optionalText(
  "Keep the data in file:DIR or s3://BUCKET/PREFIX, and not in the journal's own store",
);

export type JournalSettings = SettingsOf<typeof journalSettings> & {
  /** The built `journal-writer.js`. With it, a child process makes the writes to a folder. */
  writerProgram?: string;
};
