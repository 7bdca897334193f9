import { autocompletion, closeBrackets, completeFromList, ifNotIn } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, isolateHistory } from "@codemirror/commands";
import { PostgreSQL, sql } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { EntityShape } from "./shape.ts";

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName], color: "var(--violet)" },
  { tag: tags.string, color: "var(--green)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--amber)" },
  { tag: tags.comment, color: "var(--faint)" },
]);

const theme = EditorView.theme({
  "&": { background: "var(--well)", border: "1px solid var(--line)", borderRadius: "8px", maxHeight: "40vh" },
  "&.cm-focused": { outline: "2px solid var(--blue)" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6", overflow: "auto" },
  ".cm-content": { minHeight: "110px", caretColor: "var(--text) !important" },
  ".cm-gutters": { background: "none", border: "none", color: "var(--faint)" },
  ".cm-placeholder": { color: "var(--faint)" },
  ".cm-tooltip": { background: "var(--card)", border: "1px solid var(--line)" },
});

/** Left to itself, Chromium gives text typed over a selection an inline style, which the page's policy forbids. */
const typeOverSelection = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || data === null || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    return true;
  },
});

export class SqlEditor {
  readonly #view: EditorView;
  readonly #language = new Compartment();

  constructor(host: HTMLElement, text: string, on: { change(text: string): void; run(text: string): void }) {
    // In a shadow root CodeMirror needs no inline style element, which the page's policy forbids.
    const root = host.shadowRoot ?? host.attachShadow({ mode: "open" });
    const run = (): boolean => {
      on.run(this.text);
      return true;
    };
    this.#view = new EditorView({
      root,
      parent: root,
      doc: text,
      extensions: [
        keymap.of([{ key: "Mod-Enter", run }, ...defaultKeymap, ...historyKeymap]),
        [history(), lineNumbers(), closeBrackets(), autocompletion(), syntaxHighlighting(colours), theme],
        placeholder("SELECT * FROM items LIMIT 100"),
        this.#language.of([]),
        typeOverSelection,
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        EditorView.updateListener.of(({ docChanged }) => docChanged && on.change(this.text)),
      ],
    });
  }

  get text(): string {
    return this.#view.state.doc.toString();
  }

  /** One step of undo takes it back. */
  replace(insert: string): void {
    if (insert === this.text) return;
    this.#view.dispatch({
      changes: { from: 0, to: this.#view.state.doc.length, insert },
      annotations: isolateHistory.of("full"),
    });
  }

  select(anchor: number, head: number): void {
    this.#view.dispatch({ selection: { anchor, head }, scrollIntoView: true });
    this.#view.focus();
  }

  /** Completes entities, their columns after a dot, and any column by itself. */
  complete(entities: readonly EntityShape[]): void {
    const columnsOf = ({ columns }: EntityShape): string[] => [
      ...new Set(["id", ...columns.map(({ name }) => name)]),
    ];
    const tables = entities.map((entity) => [entity.name.replaceAll(".", "\\."), columnsOf(entity)]);
    const support = sql({ dialect: PostgreSQL, upperCaseKeywords: true, schema: Object.fromEntries(tables) });
    const plain = [...new Set(entities.flatMap(columnsOf))].filter((name) => /^\w+$/.test(name));
    const columns = completeFromList(plain.map((label) => ({ label, type: "property", boost: 1 })));
    const autocomplete = ifNotIn(["String", "LineComment", "BlockComment", "CompositeIdentifier"], columns);
    const language = [support, support.language.data.of({ autocomplete })];
    this.#view.dispatch({ effects: this.#language.reconfigure(language) });
  }

  close(): void {
    this.#view.destroy();
  }
}
