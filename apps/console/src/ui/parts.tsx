import type { ReactNode } from "react";
import { isDenial, type Read } from "../read.ts";
import { hrefOf, type Route } from "../route.ts";
import { clipped, problem } from "../wording.ts";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

const jsonCharsMax = 20_000;

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

export function Link({
  to,
  isCurrent,
  children,
}: {
  to: Route;
  isCurrent?: boolean;
  children: ReactNode;
}): ReactNode {
  return (
    <a href={hrefOf(to)} aria-current={isCurrent ? "page" : undefined}>
      {children}
    </a>
  );
}

export function Card({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ReactNode;
  children: ReactNode;
}): ReactNode {
  return (
    <section className="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Heading({
  title,
  above,
  children,
}: {
  title: string;
  above?: ReactNode;
  children?: ReactNode;
}): ReactNode {
  return (
    <header className="heading">
      {above && <p className="crumbs">{above}</p>}
      <h1>{title}</h1>
      {children}
    </header>
  );
}

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return (
    <p className="notice" data-tone={tone} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </p>
  );
}

export function Empty({ children }: { children: ReactNode }): ReactNode {
  return <p className="empty">{children}</p>;
}

/** A read's error, and its latest answer if it has one. */
export function Loaded<Value>({
  read,
  children,
}: {
  read: Read<Value>;
  children: (data: Value) => ReactNode;
}): ReactNode {
  const { data, error } = read;
  return (
    <>
      {error && (
        <Notice tone="bad">
          {clipped(problem(error), 2000)}
          {isDenial(error) && " · Give other credentials under Access."}
          {data !== undefined && " · What follows is from the last answer."}
        </Notice>
      )}
      {data === undefined ? !error && <Empty>Loading…</Empty> : children(data)}
    </>
  );
}

export function JsonText({ value }: { value: unknown }): ReactNode {
  return <pre>{value === undefined ? "none" : clipped(JSON.stringify(value, null, 2), jsonCharsMax)}</pre>;
}

export function Facts({ facts }: { facts: Record<string, ReactNode> }): ReactNode {
  const given = Object.entries(facts).filter(([, value]) => value !== undefined);
  return (
    <dl className="facts">
      {given.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
