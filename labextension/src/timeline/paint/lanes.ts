import type { Band } from "../layout";
import type { Scene } from "../scene";
import type { Tick } from "./axis";
import { GRID, HEADING, mixPaints } from "./colours";
import { paintCounter } from "./counters";
import { paintMarkers } from "./markers";
import { paintPicked, paintRange, paintUntraced } from "./overlays";
import { SlicePainter } from "./slices";
import { Surface } from "./surface";

/** Paints the lanes that are scrolled into view, from back to front. */
export class LanePainter {
  readonly surface = new Surface("plot");
  private slices: SlicePainter;

  constructor(private readonly scene: Scene) {
    const create = () => new SlicePainter(this.surface, scene, mixPaints(scene.timeline.labels));
    this.slices = create();
    scene.on(["data"], () => (this.slices = create()));
  }

  paint(scrollTop: number, ticks: Tick[]): void {
    const { surface, scene } = this;
    const { context, width, height } = surface;
    const view = { top: scrollTop, height };
    const isInView = (band: Band) =>
      band.height > 0 && band.top < scrollTop + height && band.top + band.height > scrollTop;
    const boxes = scene.boxes.filter(isInView);

    surface.begin(scrollTop);
    paintUntraced(surface, scene.viewport, scene.timeline, view);
    context.fillStyle = GRID;
    for (const { x } of ticks)
      context.fillRect(surface.snap(x), scrollTop, 1 / surface.ratio, height);
    for (const box of boxes) context.fillRect(0, box.top, width, 1);

    for (const box of boxes) {
      const { lane } = box;
      if (lane.kind === "heading") paintHeading(surface, box);
      else if (lane.kind === "counter") paintCounter(surface, scene.viewport, lane, box);
      else if (lane.kind === "markers") paintMarkers(surface, scene, box);
      else if (lane.incomplete && !lane.rows.length) surface.hatch(0, width, box);
    }
    const rows = boxes.flatMap((box) => (box.lane.kind === "markers" ? [] : box.rows));
    this.slices.paint(rows.filter(isInView));

    const range = scene.draft ?? scene.selection;
    if (range) paintRange(surface, scene.viewport, range, view);
    paintPicked(surface, scene);
  }
}

function paintHeading({ context, width }: Surface, { top, height }: Band): void {
  context.fillStyle = HEADING;
  context.fillRect(0, top, width, height);
}
