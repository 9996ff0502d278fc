/** Where outputs and kernel links, which are separate scripts, find each other by id. */

import type { Channel } from "./detail";

const REGISTRY = Symbol.for("nbprof.links");
const OPENED = "nbprof-link-opened";

function links(): Map<string, Channel> {
  const shared = globalThis as { [REGISTRY]?: Map<string, Channel> };
  return (shared[REGISTRY] ??= new Map<string, Channel>());
}

/** Returns a function that withdraws the link. */
export function offerLink(id: string, channel: Channel): () => void {
  links().set(id, channel);
  dispatchEvent(new Event(OPENED));
  return () => links().delete(id);
}

/** Calls back once, now or when the link opens. With another kernel or none, it never does. */
export function whenLinked(id: string, use: (channel: Channel) => void, signal: AbortSignal): void {
  const look = () => {
    const channel = links().get(id);
    if (!channel) return;
    removeEventListener(OPENED, look);
    use(channel);
  };
  addEventListener(OPENED, look, { signal });
  look();
}
