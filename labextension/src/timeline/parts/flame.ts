/** The flame graph, under the lanes. It is of a step, the selection or the whole run. */

import { button, element, fill } from "../../dom";
import { atLeast, duration, percent } from "../../units";
import { Flame, WHOLE, type Bar, type Measure } from "../data/flame";
import { handOverFocus, takeFocus } from "../input/focus";
import { cssColours } from "../paint/colours";
import type { Scene } from "../scene";

const BAR_HEIGHT = 17;
/** As shares of the width. A narrower frame appears when its caller is zoomed to. */
const NARROWEST = 0.004;
const NARROWEST_NAMED = 0.025;
const SHORTEST_SHARED = 8;
const EMPTY: Record<Measure, string> = {
  gpu: " It has no kernel or copy.",
  host: " No line, module or operator was traced then.",
};
const PARTIAL = " Slices here are merged or left out, so frames lack some of their time.";
const MEASURES: Record<Measure, [name: string, hint: string]> = {
  gpu: ["GPU time", "Size frames by the time of the kernels and copies that they launched"],
  host: ["Host time", "Size frames by their time on the CPU side, waiting included"],
};

export class FlameGraph {
  readonly node = element("div", "flame");
  private readonly graph = element("div", "bars");
  private readonly caption = element("span", "caption");
  private readonly switches = new Map<Measure, HTMLButtonElement>();
  private readonly lighter = button("Highlight", "Highlight this frame's slices", () =>
    this.light(),
  );
  private measure: Measure;
  private flame: Flame | undefined;
  private root = WHOLE;
  private bars: Bar[] = [];

  constructor(
    private readonly scene: Scene,
    private readonly plot: HTMLElement,
  ) {
    const hasGpu = scene.timeline.frames.gpuNs.some(Boolean);
    this.measure = hasGpu ? "gpu" : "host";
    for (const measure of hasGpu ? (["gpu", "host"] as const) : []) {
      const choose = () => {
        this.measure = measure;
        this.recount();
      };
      this.switches.set(measure, button(...MEASURES[measure], choose));
    }
    const header = element("div", "heading", this.caption, this.lighter, ...this.switches.values());
    this.node.append(header, element("div", "scroller", this.graph));
    Object.assign(this.graph, { role: "group", ariaLabel: "Flame graph. Arrow keys move." });
    this.graph.onclick = ({ target }) => this.zoom(this.barOf(target));
    this.node.hidden = true;
    scene.on(["data"], () => (this.root = WHOLE)); // The frames have new numbers.
    scene.on(["flame", "selection", "data"], () => this.recount());
  }

  /** Handles a key that was pressed on one of the frames, and says whether it did. */
  onKey(key: string, target: EventTarget): boolean {
    const from = this.barOf(target);
    if (!from) return false;
    const { parent } = this.scene.timeline.frames;
    const level = this.bars.filter(({ depth }) => depth === from.depth);
    const moves: Partial<Record<string, () => Bar | undefined>> = {
      ArrowUp: () => this.bars.find(({ frame }) => frame === parent[from.frame]),
      ArrowDown: () => this.bars.find(({ frame }) => parent[frame] === from.frame),
      ArrowLeft: () => level[level.indexOf(from) - 1],
      ArrowRight: () => level[level.indexOf(from) + 1],
    };
    if (key === "Escape" && this.root !== WHOLE) this.zoom(this.bars[0]);
    else if (moves[key]) this.focus(moves[key]() ?? from);
    else return false;
    return true;
  }

  private barOf(target: EventTarget | null): Bar | undefined {
    return this.bars[[...this.graph.children].indexOf(target as Element)];
  }

  private recount(): void {
    const { timeline, scope, showsFlame } = this.scene;
    if (!showsFlame) handOverFocus(this.node, this.plot);
    this.node.hidden = !showsFlame;
    if (!showsFlame) return;
    this.flame = new Flame(timeline, this.measure, scope);
    if (!this.flame.timeNs(this.root)) this.root = WHOLE;
    this.draw(this.flame);
  }

  private zoom(bar: Bar | undefined): void {
    if (!bar || !this.flame) return;
    this.root = bar.frame;
    this.draw(this.flame);
  }

  private light(): void {
    this.scene.light({ frame: this.root, name: this.nameOf(this.root) });
    this.scene.reveal();
  }

  private draw(flame: Flame): void {
    const hadFocus = this.graph.matches(":focus-within");
    this.bars = flame.timeNs(WHOLE) ? flame.bars(this.root, NARROWEST) : [];
    const root = this.bars.find(({ frame }) => frame === this.root);
    this.graph.replaceChildren(...this.bars.map((bar) => this.drawBar(flame, bar, root)));
    this.graph.style.height = `${BAR_HEIGHT * ((this.bars.at(-1)?.depth ?? -1) + 1)}px`;
    if (hadFocus && root) this.focus(root);
    else if (hadFocus) takeFocus(this.plot);

    const { scope } = this.scene;
    const subject = !scope ? "the whole run" : "step" in scope ? scope.name : "the selection";
    const title = element("b", "", `${MEASURES[this.measure][0]} of ${subject}`);
    fill(this.caption, title, element("span", "dim", this.explain(flame)));
    for (const [measure, node] of this.switches) node.ariaPressed = `${measure === this.measure}`;
    if (this.root === WHOLE) handOverFocus(this.lighter, this.plot);
    this.lighter.hidden = this.root === WHOLE;
  }

  private explain(flame: Flame): string {
    const { places, timeNs } = flame.everywhere(this.root);
    const total = atLeast(flame.isPartial) + duration(timeNs);
    const caveat = flame.isPartial ? PARTIAL : "";
    if (!this.bars.length) return caveat || EMPTY[this.measure];
    if (places < 2) return `${caveat} Click a frame to zoom.`;
    return `${caveat} ${this.nameOf(this.root)} has ${total} in all, in ${places} places.`;
  }

  private drawBar(flame: Flame, bar: Bar, root: Bar | undefined): HTMLElement {
    const { frame, depth, left, width } = bar;
    const { labels, frames } = this.scene.timeline;
    const label = labels[frames.label[frame]];
    const timeNs = flame.timeNs(frame);
    const name = this.nameOf(frame);
    const share = flame.isPartial ? "" : ` (${percent(timeNs, flame.timeNs(WHOLE))})`;
    const figures = atLeast(flame.isPartial) + duration(timeNs) + share;
    const node = document.createElement("button");
    if (width >= NARROWEST_NAMED) node.textContent = `${this.shortName(frame)} · ${figures}`;
    node.title = `${name}\n${label.category.name} · ${figures}`;
    node.tabIndex = bar === root ? 0 : -1;
    node.style.cssText =
      `top:${depth * BAR_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;` +
      `${cssColours(label)}${root && depth < root.depth ? "opacity:0.55" : ""}`;
    return node;
  }

  private nameOf(frame: number): string {
    const { labels, frames } = this.scene.timeline;
    return labels[frames.label[frame]].name;
  }

  /** A narrow frame would show only what its name has in common with its caller's. */
  private shortName(frame: number): string {
    const name = this.nameOf(frame);
    const caller = frame === WHOLE ? "" : this.nameOf(this.scene.timeline.frames.parent[frame]);
    const words = name.split(/(?=[A-Z.])/);
    let shared = 0;
    for (const word of words.slice(0, -1)) {
      if (!caller.startsWith(word, shared)) break;
      shared += word.length;
    }
    return shared >= SHORTEST_SHARED ? `…${name.slice(shared)}` : name;
  }

  private focus(bar: Bar): void {
    (this.graph.children[this.bars.indexOf(bar)] as HTMLElement).focus();
  }
}
