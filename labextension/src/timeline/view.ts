import { element, isolate } from "../dom";
import { duration } from "../units";
import type { Timeline } from "./data/types";
import { followAppearance } from "./input/appearance";
import { announceLeaving, followFocus } from "./input/focus";
import { listenToKeys } from "./input/keys";
import { listenToAxis, listenToOverview, listenToPlot } from "./input/pointer";
import { paintAxis, ticksOf } from "./paint/axis";
import { isLight } from "./paint/colours";
import { LanePainter } from "./paint/lanes";
import { bandOf } from "./paint/overlays";
import { Overview } from "./paint/overview";
import { Surface } from "./paint/surface";
import { createDetails } from "./parts/details";
import { FlameGraph } from "./parts/flame";
import { createGutter } from "./parts/gutter";
import { createLitBar } from "./parts/lit";
import { createToolbar } from "./parts/toolbar";
import { Tooltip } from "./parts/tooltip";
import { Scene } from "./scene";
import css from "./style.css";

/** The whole timeline as one element. It puts the parts together and decides when to paint. */
export class TimelineView {
  readonly node = element("div", "nbprof-timeline");
  readonly scene: Scene;
  private readonly lanes: LanePainter;
  private readonly overview: Overview;
  private readonly axis = new Surface("axis");
  private readonly window = element("div", "window");
  private readonly scroller = element("div", "lanes");
  private readonly status = element("div", "status dim");
  private readonly frame = element("div", "frame");
  private readonly tooltip: Tooltip;
  private readonly flame: FlameGraph;
  private readonly gutter: HTMLElement;
  private readonly search: HTMLInputElement;
  private scrollTop = 0;
  private paintedOverviewNs = 0;
  private isPaintDue = false;

  /** The timeline has the keyboard while the focus is in `region`, which will contain it. */
  constructor(
    timeline: Timeline,
    private readonly region: HTMLElement,
  ) {
    const scene = (this.scene = new Scene(timeline));
    this.lanes = new LanePainter(scene);
    this.overview = new Overview(scene);
    const plot = this.lanes.surface.canvas;
    Object.assign(plot, {
      tabIndex: 0,
      role: "application",
      ariaLabel: "Timeline. Arrow keys pan and pick slices.",
    });
    const toolbar = createToolbar(scene);
    this.search = toolbar.search;
    this.tooltip = new Tooltip(scene, plot, () => this.scrollTop);
    this.flame = new FlameGraph(scene, plot);
    this.gutter = createGutter(scene, plot);

    const strip = element("div", "overview", this.overview.surface.canvas, this.window);
    this.scroller.append(this.gutter, plot);
    const ruler = element("div", "ruler", strip, this.axis.canvas);
    const footer = [
      createLitBar(scene, plot),
      createDetails(scene, plot),
      this.flame.node,
      this.status,
      this.tooltip.node,
    ];
    this.frame.append(toolbar.node, ruler, this.scroller, ...footer);
    isolate(this.node, css, this.frame);

    listenToPlot(plot, scene, () => this.scrollTop);
    listenToAxis(this.axis.canvas, scene, plot);
    listenToOverview(this.overview, scene);
    announceLeaving(this.search, this.frame);
    this.scroller.onscroll = () => {
      this.scrollTop = this.scroller.scrollTop;
      this.paint();
    };
    scene.on(["matches"], () => (this.paintedOverviewNs = 0));
    scene.on(["view", "picked", "matches"], () => this.paintSoon());
    scene.on(["layout", "data"], () => this.measure());
    scene.on(["sought"], () => this.scrollToSought());
    // What a press produces may lie below the edge of the window.
    for (const kind of ["click", "input"]) {
      toolbar.node.addEventListener(kind, () => this.frame.scrollIntoView({ block: "nearest" }));
    }
  }

  /** Follows the keyboard and the page's appearance until the signal aborts. */
  connect(signal: AbortSignal): void {
    const plot = this.lanes.surface.canvas;
    const { scene, region, search, flame } = this;
    listenToKeys(scene, { region, plot, search, flame, pointerX: () => this.tooltip.x }, signal);
    followFocus(region, (isInside) => this.frame.classList.toggle("focused", isInside), signal);
    followAppearance(this.scroller, () => this.measure(), signal);
  }

  /** Says that the detail is reduced, if it is, and how to get the rest. */
  explainDetail(remedy: string): void {
    const { resolutionNs } = this.scene.timeline;
    const reduced = `Reduced detail: slices under ${duration(resolutionNs)} may be merged. ${remedy}`;
    this.status.textContent = resolutionNs ? reduced : "";
  }

  private measure(): void {
    const ink = getComputedStyle(this.node).color;
    const last = this.scene.boxes.at(-1);
    const { style } = this.frame;
    style.colorScheme = isLight(ink) ? "dark" : "light";
    style.setProperty("--content-height", `${last ? last.top + last.height : 0}px`);
    style.setProperty("--gutter", `${this.gutter.offsetWidth}px`);
    style.setProperty("--scrollbar", `${this.scroller.offsetWidth - this.scroller.clientWidth}px`);
    for (const surface of [this.lanes.surface, this.overview.surface, this.axis])
      surface.measure(ink);
    this.scene.viewport.width = this.lanes.surface.width || 1;
    this.paintedOverviewNs = 0;
    this.paint();
  }

  private paintSoon(): void {
    if (!this.isPaintDue) requestAnimationFrame(() => this.paint());
    this.isPaintDue = true;
  }

  private paint(): void {
    this.isPaintDue = false;
    if (!this.lanes.surface.width) return;
    const { viewport } = this.scene;
    const ticks = ticksOf(viewport);
    paintAxis(this.axis, ticks);
    this.lanes.paint(this.scrollTop, ticks);

    const whole = this.overview.viewport;
    if (whole.spanNs !== this.paintedOverviewNs) this.overview.paint();
    this.paintedOverviewNs = whole.spanNs;
    this.window.style.left = `${whole.x(viewport.startNs)}px`;
    this.window.style.width = `${viewport.spanNs / whole.nsPerPixel}px`;
  }

  private scrollToSought(): void {
    if (!this.scene.sought) return;
    const { top, height } = bandOf(this.scene, this.scene.sought);
    const lowest = top + height - this.lanes.surface.height;
    this.scroller.scrollTop = Math.max(lowest, Math.min(this.scrollTop, top));
  }
}
