type Child = Node | string | false | undefined;

/** Strings become text nodes, so nothing that a user named is ever parsed as HTML. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  if (className) node.className = className;
  fill(node, ...children);
  return node;
}

export function fill(node: ParentNode, ...children: Child[]): void {
  node.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
}

export function button(text: string, title: string, onClick: () => void): HTMLButtonElement {
  const node = element("button", "", text);
  node.title = node.ariaLabel = title;
  node.onclick = onClick;
  return node;
}

export function swatch(colour: string): HTMLElement {
  const node = element("i", "swatch");
  node.style.background = colour;
  return node;
}

/** A shadow root keeps the page's styles out and ours in. */
export function isolate(host: HTMLElement, css: string, ...children: Child[]): void {
  fill(host.attachShadow({ mode: "open" }), element("style", "", css), ...children);
}
