/** The front end of nbprof/views/widgets/devices.py. */

import type { AnyWidget } from "@anywidget/types";
import type { Reading } from "../devices/reading";
import { DevicesView } from "../devices/view";

export default {
  render({ model, el }) {
    const view = new DevicesView(({ cuda_index: cuda, nvml_index: nvml, primary_context }) => {
      const label = cuda === null ? `NVML ${nvml ?? ""}` : `cuda:${cuda}`;
      return primary_context ? `${label} (has a context)` : label;
    });
    const show = () => view.show(model.get("reading"));
    show();
    model.on("change:reading", show);
    el.append(view.node);

    const viewer = Math.random().toString(36);
    const report = (visible: boolean) => model.send({ viewer, visible });
    const leave = () => report(false);
    const observer = new IntersectionObserver((seen) =>
      report(seen[seen.length - 1].isIntersecting),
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
