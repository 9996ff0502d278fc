/** The script in a notebook's output or a saved page. See nbprof/views/render/interactive.py. */

import type { TimelineView } from "../timeline/view";
import { fetchDetail } from "./detail";
import { whenLinked } from "./links";
import { enliven } from "./report";

const SAVE = 'call .save("profile.html") on the profile and open that file';

/** A notebook takes outputs off the page and puts them back, so the view outlives a connection. */
class Output extends HTMLElement {
  view: Promise<TimelineView | undefined> | undefined;
  private connection = new AbortController();

  connectedCallback(): void {
    const { signal } = (this.connection = new AbortController());
    this.view ??= this.createView();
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

  private async createView(): Promise<TimelineView | undefined> {
    const view = await enliven(this);
    // A new link would not reach an output that has a frame of its own, as in Colab.
    const canRelink = this.dataset.link && window.parent === window;
    view?.explainDetail(
      canRelink ? `Run the cell again for all of it, or ${SAVE}.` : `For all of it, ${SAVE}.`,
    );
    return view;
  }
}

export function define(tag: string): void {
  if (!customElements.get(tag)) customElements.define(tag, Output);
}
