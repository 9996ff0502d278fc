import type { AnyModel } from "@anywidget/types";
import { decode } from "../timeline/data/decode";
import type { TimelineView } from "../timeline/view";

export type Channel = Pick<AnyModel, "on" | "off" | "send">;

/** Asks nbprof/views/widgets/detail.py for full detail. A busy kernel answers when it is free. */
export function fetchDetail(view: TimelineView, channel: Channel): void {
  if (!view.scene.timeline.resolutionNs) return;
  const onReply = (_message: unknown, [data]: DataView[]) => {
    channel.off("msg:custom", onReply);
    void decode(data).then((timeline) => {
      view.scene.refine(timeline);
      view.explainDetail("");
    });
  };
  view.explainDetail("The rest comes from the kernel when it is free.");
  channel.on("msg:custom", onReply);
  channel.send({ type: "detail" });
}
