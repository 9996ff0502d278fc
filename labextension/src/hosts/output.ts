/** The script in a notebook's output or a saved page. See nbprof/views/interactive.py. */

import type { TimelineView } from "../timeline/view";
import { fetchDetail } from "./detail";
import { whenLinked } from "./links";
import { enliven } from "./report";

/** A notebook takes outputs off the page and puts them back, so the view outlives a connection. */
class Output extends HTMLElement {
  view: Promise<TimelineView | undefined> | undefined;
  private connection = new AbortController();

  connectedCallback(): void {
    const { signal } = (this.connection = new AbortController());
    this.view ??= enliven(this);
    void this.view.then((view) => {
      if (!view || signal.aborted) return;
      view.connect(signal);
      const { link } = this.dataset;
      if (link) whenLinked(link, (channel) => fetchDetail(view, channel), signal);
    });
  }

  disconnectedCallback(): void {
    this.connection.abort();
  }
}

export function define(tag: string): void {
  if (!customElements.get(tag)) customElements.define(tag, Output);
}
