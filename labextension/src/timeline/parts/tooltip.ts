import { element, fill } from "../../dom";
import { tracedWithin } from "../data/totals";
import { labelsOf } from "../data/types";
import { bandAt } from "../layout";
import type { Scene } from "../scene";
import { readings, sliceFigures, sliceTitle } from "./describe";

const OFFSET = 14;

export class Tooltip {
  readonly node = element("div", "tooltip");
  /** Where the pointer is over the plot, if it is. */
  x: number | undefined;

  constructor(
    private readonly scene: Scene,
    plot: HTMLElement,
    scrollTop: () => number,
  ) {
    const hide = () => (this.node.hidden = true);
    hide();
    scene.on(["view", "picked"], hide);
    plot.addEventListener("pointerleave", () => {
      this.x = undefined;
      hide();
    });
    plot.addEventListener("pointermove", (event) => {
      this.x = event.offsetX;
      const content = event.buttons
        ? []
        : this.describe(event.offsetX, event.offsetY + scrollTop());
      fill(this.node, ...content);
      this.node.hidden = !content.length;
      this.place(event);
    });
  }

  private describe(x: number, y: number): (HTMLElement | string)[] {
    const { timeline, viewport, boxes } = this.scene;
    const slice = this.scene.sliceAt(x, y);
    if (slice) {
      const place = labelsOf(timeline, slice).find(({ category }) => category.inTooltip);
      const notes = [sliceFigures(timeline, slice), place?.detail ?? ""];
      return [sliceTitle(timeline, slice), ...notes.map((text) => element("div", "dim", text))];
    }
    const range = [viewport.timeNs(x - 0.5), viewport.timeNs(x + 0.5)] as const;
    const lane = bandAt(boxes, y)?.lane;
    if (lane?.kind !== "counter") return tracedWithin(timeline, range) ? [] : ["Not traced"];
    const [first, stop] = lane.spans.touching(...range);
    const value = first < stop ? readings(lane, first, stop) : "no reading";
    return [element("b", "", lane.title), ` ${value}`];
  }

  /** Beside the pointer, on whichever side keeps it within the timeline. */
  private place({ clientX, clientY }: PointerEvent): void {
    const { node } = this;
    const frame = node.offsetParent?.getBoundingClientRect();
    if (!frame) return;
    const beside = (at: number, length: number, room: number) =>
      `${Math.max(0, at + OFFSET + length <= room ? at + OFFSET : at - OFFSET - length)}px`;
    node.style.left = beside(clientX - frame.left, node.offsetWidth, frame.width);
    node.style.top = beside(clientY - frame.top, node.offsetHeight, frame.height);
  }
}
