import { useLive, useWrite } from "lakefront/react";
import type { Person } from "../schema.ts";

/** Every component that calls this shares one live query. */
export function usePeople(): readonly Person[] {
  return useLive("people").rows;
}

export function Avatar({ person }: { person: Person | undefined }) {
  if (!person) return <span className="avatar nobody" />;
  const hue = [...person.id].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 0);
  return (
    <span className="avatar" style={{ background: `oklch(0.55 0.13 ${hue})` }} aria-hidden>
      {person.name[0]}
    </span>
  );
}

export function Guests({ project }: { project: string }) {
  const { rows, status } = useLive("access", { where: { project } });
  const access = useWrite("access");
  const people = usePeople().filter(({ role }) => role === "guest");
  if (status !== "ready") return null;

  return people.map(({ id: person, name }) => {
    const id = `${project}/${person}`;
    const isShared = rows.some((row) => row.id === id);
    const toggle = () =>
      isShared ? access.delete([id]) : access.insert([{ id, project, person }], { onConflict: "skip" });
    return (
      <label key={id} className="share">
        Share with {name}
        <input type="checkbox" checked={isShared} onChange={toggle} />
      </label>
    );
  });
}
