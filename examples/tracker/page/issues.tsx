import type { Stored } from "lakefront/client";
import { useLive, useWrite } from "lakefront/react";
import { memo, useState } from "react";
import type { Issue } from "../schema.ts";
import { Avatar, usePeople } from "./people.tsx";

const statuses = { doing: "In progress", todo: "To do", done: "Done" };

export function Issues({ project, mayDelete }: { project: string; mayDelete: boolean }) {
  const { rows, status, error } = useLive("issues", { where: { project }, orderBy: [{ number: "asc" }] });

  return (
    <>
      <NewIssue project={project} />
      {status !== "ready" && <p className="empty">{error?.message ?? "Loading…"}</p>}
      {Object.entries(statuses).map(([value, label]) => {
        // Nulls sort last, so in reverse the newest is on top, whether or not it has its number yet.
        const issues = rows.filter((issue) => issue.status === value).reverse();
        if (issues.length === 0) return null;
        return (
          <section key={value} aria-label={label}>
            <h2>
              {label} <span>{issues.length}</span>
            </h2>
            <ul>
              {issues.map((issue) => (
                <IssueRow key={issue.id} issue={issue} mayDelete={mayDelete} />
              ))}
            </ul>
          </section>
        );
      })}
    </>
  );
}

function NewIssue({ project }: { project: string }) {
  const issues = useWrite("issues");

  async function add(form: FormData) {
    // It begins with the time, so that issues which have no number yet keep their order.
    const id = `${Date.now().toString(36)}-${crypto.randomUUID()}`;
    const title = String(form.get("title")).trim();
    await issues.insert([{ id, project, title }], { next: { [id]: { number: `issues/${project}` } } });
  }

  return (
    <form className="new" action={add}>
      <input
        name="title"
        className="field"
        aria-label="New issue"
        placeholder="What needs doing?"
        autoComplete="off"
        required
        pattern=".*\S.*"
      />
      <button type="submit" className="add">
        Add
      </button>
    </form>
  );
}

const IssueRow = memo(({ issue, mayDelete }: { issue: Stored<Issue>; mayDelete: boolean }) => {
  const { id, project, number, title, status, votes, assignee } = issue;
  const issues = useWrite("issues");
  const people = usePeople();
  const [draft, setDraft] = useState<string>();

  function rename() {
    if (draft?.trim() && draft !== title) issues.update([{ id, title: draft.trim() }]);
    setDraft(undefined);
  }

  return (
    <li className="issue" aria-label={title} aria-busy={issue._seq === 0}>
      <span className="picker">
        <span className={`status ${status}`} />
        <select
          aria-label="Status"
          value={status}
          onChange={({ target }) => issues.update([{ id, status: target.value }])}
        >
          {Object.entries(statuses).map(([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      </span>
      <span className="key">
        {project}-{number ?? "…"}
      </span>
      <input
        aria-label="Title"
        className="title"
        value={draft ?? title}
        onChange={({ target }) => setDraft(target.value)}
        onKeyDown={({ key, currentTarget }) => key === "Enter" && currentTarget.blur()}
        onBlur={rename}
      />
      <button
        type="button"
        className="votes"
        title="Vote"
        onClick={() => issues.update([], { increment: { [id]: { votes: 1 } } })}
      >
        {votes}
      </button>
      <span className="picker">
        <Avatar person={people.find((person) => person.id === assignee)} />
        <select
          aria-label="Assignee"
          value={assignee ?? ""}
          onChange={({ target }) => issues.update([{ id, assignee: target.value || null }])}
        >
          <option value="">Nobody</option>
          {people.map((person) => (
            <option key={person.id} value={person.id}>
              {person.name}
            </option>
          ))}
        </select>
      </span>
      {mayDelete && (
        <button type="button" className="close" aria-label="Delete" onClick={() => issues.delete([id])}>
          ×
        </button>
      )}
    </li>
  );
});
