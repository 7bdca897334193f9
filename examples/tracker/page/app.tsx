import { useLive } from "lakefront/react";
import { useState } from "react";
import { Issues } from "./issues.tsx";
import { Failures, SyncStatus } from "./outbox.tsx";
import { Avatar, Guests, usePeople } from "./people.tsx";

export function App({ subject }: { subject: string }) {
  // No condition: the policies leave a guest only the projects that are shared with them.
  const projects = useLive("projects", { orderBy: [{ name: "asc" }] });
  const people = usePeople();
  const [chosen, choose] = useState<string>();
  const project = projects.rows.find(({ id }) => id === chosen) ?? projects.rows[0];
  const me = people.find(({ id }) => id === subject);
  const isMember = me?.role === "member";
  const absence = {
    loading: "Connecting…",
    ready: "No project is shared with you.",
    failed: projects.error?.message,
  };

  return (
    <>
      <aside>
        <strong className="brand">Tracker</strong>
        <nav aria-label="Projects">
          {projects.rows.map(({ id, name }) => (
            <button key={id} type="button" aria-current={id === project?.id} onClick={() => choose(id)}>
              <span className="key">{id}</span>
              {name}
            </button>
          ))}
        </nav>
        <label className="me">
          <Avatar person={me} />
          <select
            aria-label="You are"
            value={subject}
            onChange={({ target }) => location.assign(`?as=${target.value}`)}
          >
            {people.map(({ id, name, role }) => (
              <option key={id} value={id}>
                {name}, {role}
              </option>
            ))}
          </select>
        </label>
      </aside>
      <main>
        <header>
          <h1>{project?.name ?? "Projects"}</h1>
          <SyncStatus />
          {project && isMember && <Guests project={project.id} />}
        </header>
        {project ? (
          <Issues key={project.id} project={project.id} mayDelete={isMember} />
        ) : (
          <p className="empty">{absence[projects.status]}</p>
        )}
      </main>
      <Failures />
    </>
  );
}
