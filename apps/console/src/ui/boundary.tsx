import { Component, type ReactNode } from "react";
import type { Route } from "../route.ts";
import { problem } from "../wording.ts";
import { Notice } from "./parts.tsx";

interface Props {
  /** A change of it tries the view again. */
  route: Route;
  children: ReactNode;
}

interface State {
  fault: string | undefined;
}

/** A view that throws must not take the navigation and the uncertain writes off the page. */
export class Boundary extends Component<Props, State> {
  override state: State = { fault: undefined };

  static getDerivedStateFromError(error: unknown): State {
    return { fault: problem(error) };
  }

  override componentDidUpdate(before: Props): void {
    if (before.route !== this.props.route && this.state.fault !== undefined)
      this.setState({ fault: undefined });
  }

  override render(): ReactNode {
    const { fault } = this.state;
    return fault === undefined ? (
      this.props.children
    ) : (
      <Notice tone="bad">This view cannot be shown: {fault}</Notice>
    );
  }
}
