import { type ReactNode, useEffect, useRef, useState } from "react";
import { useRead } from "../read.ts";
import { currentRoute, go, useRoute } from "../route.ts";
import { useStore } from "../store.ts";
import { Card, Empty, Loaded, Notice } from "../ui/parts.tsx";
import { clipped } from "../wording.ts";
import type { Opened } from "./shape.ts";
import { SqlEditor } from "./sql-editor.ts";
import { keepDraft, remember, sqlMemory } from "./sql-memory.ts";
import { SqlResult } from "./sql-result.tsx";
import { previewOf, runSql } from "./sql-run.ts";

interface AnswerProps extends Opened {
  sql: string;
  runs: number;
  isLive: boolean;
  editor: SqlEditor | undefined;
}

function Answer({ sql, runs, isLive, editor, ...opened }: AnswerProps): ReactNode {
  const { board, shape, at } = opened;
  const answer = useRead(["sql", board.boardId, at, sql, runs], (signal) => runSql(opened, sql, signal), {
    everyMs: 500,
    isStale: (last) => isLive && last.kind === "rows" && last.result.watermark < shape.watermark,
  });
  const place = answer.data?.kind === "invalid" ? answer.data.place : undefined;
  useEffect(() => {
    if (place && editor?.text === sql) editor.select(place.from, place.to);
  }, [place, editor, sql]);
  return (
    <Loaded read={answer}>
      {(data) =>
        data.kind === "rows" ? (
          <SqlResult result={data.result} ms={data.ms} />
        ) : (
          <Notice tone="bad">{clipped(data.message, 2000)}</Notice>
        )
      }
    </Loaded>
  );
}

function Queries({
  title,
  queries,
  editor,
}: {
  title: string;
  queries: string[];
  editor: SqlEditor | undefined;
}): ReactNode {
  function choose(sql: string): void {
    if (!editor) return;
    remember(editor.text);
    editor.replace(sql);
    editor.select(editor.text.length, editor.text.length);
  }
  return (
    <Card title={title}>
      {queries.length === 0 && <Empty>None yet.</Empty>}
      <ol className="events scroll short">
        {queries.map((sql) => (
          <li key={sql}>
            <button type="button" className="line" onClick={() => choose(sql)}>
              <code>{clipped(sql, 200)}</code>
            </button>
          </li>
        ))}
      </ol>
    </Card>
  );
}

export function SqlTab(opened: Opened): ReactNode {
  const { sql } = useRoute();
  const { history } = useStore(sqlMemory);
  const host = useRef<HTMLDivElement>(null);
  const [editor, setEditor] = useState<SqlEditor>();
  const [runs, setRuns] = useState(0);
  const [isLive, setLive] = useState(false);
  const run = useRef((text: string): void => {
    remember(text);
    setRuns((count) => count + 1);
    go({ ...currentRoute(), sql: text.trim() === "" ? undefined : text });
  }).current;
  useEffect(() => {
    const made = new SqlEditor(host.current as HTMLElement, sqlMemory.get().draft, {
      change: keepDraft,
      run,
    });
    setEditor(made);
    return () => made.close();
  }, [run]);
  useEffect(() => {
    if (!editor || sql === undefined || sql === editor.text) return;
    remember(editor.text);
    editor.replace(sql);
  }, [editor, sql]);
  const { entities } = opened.shape;
  const names = JSON.stringify(entities.map(({ name, columns }) => ({ name, columns })));
  useEffect(() => editor?.complete(JSON.parse(names)), [editor, names]);
  return (
    <>
      <Card
        title="Query"
        aside={
          <>
            <label className="check">
              <input type="checkbox" checked={isLive} onChange={({ target }) => setLive(target.checked)} />{" "}
              Run on each change
            </label>
            <button
              type="button"
              className="primary"
              title="Ctrl+Enter"
              onClick={() => run(editor?.text ?? "")}
            >
              Run
            </button>
          </>
        }
      >
        <div ref={host} />
        {sql === undefined ? (
          <Empty>Type a query, and run it with Ctrl+Enter. SQL only reads.</Empty>
        ) : (
          <Answer key={`${runs} ${sql}`} {...opened} sql={sql} runs={runs} isLive={isLive} editor={editor} />
        )}
      </Card>
      <div className="columns">
        <Queries title="History" queries={history} editor={editor} />
        <Queries title="Entities" queries={entities.map(previewOf)} editor={editor} />
      </div>
    </>
  );
}
