import { QueryClientProvider } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef } from "react";
import { Access } from "./access.tsx";
import { BoardList } from "./board/list.tsx";
import { BoardPage } from "./board/page.tsx";
import { Health } from "./cluster/nodes.tsx";
import { ClusterPage } from "./cluster/page.tsx";
import { Overview } from "./overview.tsx";
import { ProcessList, RunList } from "./realm/lists.tsx";
import { ProcessPage } from "./realm/process.tsx";
import { RunPage } from "./realm/run.tsx";
import { type Route, useRoute } from "./route.ts";
import { useSession } from "./session.ts";
import { Boundary } from "./ui/boundary.tsx";
import { Empty, Heading, Link } from "./ui/parts.tsx";
import { Tray } from "./writes/tray.tsx";

const sections = {
  "": "Overview",
  boards: "Boards",
  runs: "Runs",
  processes: "Processes",
  cluster: "Cluster",
};

function sectionOf({ board, run, pid, view = "" }: Route): string {
  if (board) return "boards";
  if (run) return "runs";
  return pid ? "processes" : view;
}

function View({ route }: { route: Route }): ReactNode {
  const { realm } = useSession();
  const section = sectionOf(route);
  if (section === "boards") return route.board ? <BoardPage id={route.board} /> : <BoardList />;
  if (section === "cluster") return <ClusterPage />;
  if (section !== "runs" && section !== "processes") return <Overview />;
  if (!realm) {
    return (
      <>
        <Heading title={sections[section]} />
        <Empty>
          These live in a realm. Give its key file under Access, or open the link that lakefront dev prints.
        </Empty>
      </>
    );
  }
  if (route.run) return <RunPage realm={realm} workflow={route.workflow ?? ""} id={route.run} />;
  if (route.pid) return <ProcessPage realm={realm} pid={Number(route.pid)} />;
  return section === "runs" ? <RunList realm={realm} /> : <ProcessList realm={realm} />;
}

export function App(): ReactNode {
  const route = useRoute();
  const { id, reads } = useSession();
  const main = useRef<HTMLElement>(null);
  const section = sectionOf(route);
  const place = JSON.stringify([section, route.board, route.run && route.workflow, route.run, route.pid]);
  const shown = useRef(place);
  useEffect(() => {
    if (shown.current === place) return;
    shown.current = place;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);
  return (
    <>
      <button type="button" className="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <header className="side">
        <p className="brand">
          <img src="console/icon.svg" alt="" width={26} height={26} />
          Lakefront
        </p>
        <Health />
        <nav aria-label="Sections">
          {Object.entries(sections).map(([view, name]) => (
            <Link key={view} to={{ view }} isCurrent={view === section}>
              {name}
            </Link>
          ))}
        </nav>
        <Access />
      </header>
      <main ref={main} tabIndex={-1}>
        <QueryClientProvider key={id} client={reads}>
          <Boundary key={place} route={route}>
            <View route={route} />
          </Boundary>
        </QueryClientProvider>
      </main>
      <Tray />
    </>
  );
}
