export type Tone = "good" | "warn" | "bad" | "info" | "plain";

/** A string becomes a text node. Nothing in the console parses markup, and its policy would refuse to. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function byId<Kind extends HTMLElement>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${kind.name} #${id}`);
}

/** Leaves unchanged text alone, or a screen reader would announce it each second. */
export function say(target: HTMLElement, text: string, tone: Tone = "plain"): HTMLElement {
  if (target.textContent !== text) target.textContent = text;
  target.dataset.tone = tone;
  return target;
}

export function onSubmit(id: string, action: () => void): HTMLFormElement {
  const form = byId(id, HTMLFormElement);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
  return form;
}
