/** The front end of nbprof/views/widgets/devices.py. */

import type { AnyWidget } from "@anywidget/types";
import type { Reading } from "../devices/reading";
import { DevicesView } from "../devices/view";

export default {
  render({ model, el }) {
    const view = new DevicesView(({ cuda_index: cuda, nvml_index: nvml, primary_context }) => {
      if (cuda === null) return `GPU ${nvml ?? ""} (hidden from this kernel)`;
      return primary_context ? `cuda:${cuda} (used by this kernel)` : `cuda:${cuda}`;
    });
    view.showStored(model.get("reading"));
    model.on("change:reading", () => view.show(model.get("reading")));
    el.append(view.node);

    const id = Math.random().toString(36);
    const report = (place: "on screen" | "off screen" | "gone") => model.send({ view: id, place });
    const leave = () => report("gone");
    const observer = new IntersectionObserver((seen) =>
      report(seen[seen.length - 1].isIntersecting ? "on screen" : "off screen"),
    );
    observer.observe(el);
    addEventListener("pagehide", leave);
    return () => {
      observer.disconnect();
      removeEventListener("pagehide", leave);
      leave();
    };
  },
} satisfies AnyWidget<{ reading: Reading }>;
