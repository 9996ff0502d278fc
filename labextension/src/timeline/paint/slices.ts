import type { RowBand } from "../layout";
import type { Scene } from "../scene";
import type { Paints } from "./colours";
import { forEachColumn, type Scale } from "./columns";
import { Surface } from "./surface";
import { TextFitter } from "./text";

/**
 * A pixel with anything in it is at least this opaque. A short slice that stands alone gets more, so
 * that it shows. In a crowd that would paint a solid band over time that is nearly empty.
 */
const FAINTEST = 0.05;
const FAINTEST_ALONE = 0.4;
/** How many empty pixels before a slice make it stand alone. */
const ALONE = 12;
const DIMMED = 0.16;
const NARROWEST_DIVIDED = 4;
const NARROWEST_NAMED = 28;
const LOWEST_NAMED = 12;

interface Caption {
  x: number;
  width: number;
  y: number;
  label: number;
  isDimmed: boolean;
}

/**
 * Paints each row as one line of pixels, and stretches that to the row's height. A pixel takes the
 * colour of its longest slice, and is as opaque as it is busy, so that idle gaps show from afar.
 */
export class SlicePainter {
  private readonly lines = new Surface();
  private readonly fitter = new TextFitter();
  private image = new ImageData(1, 1);
  private captions: Caption[] = [];

  constructor(
    private readonly surface: Surface,
    private readonly scene: Scene,
    private readonly paints: Paints,
  ) {}

  paint(bands: RowBand[]): void {
    const { surface, lines } = this;
    if (!bands.length) return;
    const scale = surface.scale(this.scene.viewport);
    const width = scale.devicePixels;
    if (this.image.width !== width || this.image.height < bands.length) {
      this.image = new ImageData(width, bands.length);
      Object.assign(lines.canvas, { width, height: bands.length });
    }
    const pixels = new Uint32Array(this.image.data.buffer).fill(0);
    this.captions = [];
    bands.forEach((band, i) =>
      this.shade(band, scale, pixels.subarray(i * width, (i + 1) * width)),
    );
    lines.context.putImageData(this.image, 0, 0);
    bands.forEach(({ top, height }, i) => {
      const y = surface.snap(top);
      const tall = surface.snap(top + height - Number(height >= LOWEST_NAMED)) - y;
      surface.context.drawImage(lines.canvas, 0, i, width, 1, 0, y, width / surface.ratio, tall);
    });
    this.writeCaptions();
  }

  private shade({ row, top, height }: RowBand, scale: Scale, line: Uint32Array): void {
    const { matches } = this.scene;
    const { ratio } = this.surface;
    const captions = new Map<number, Caption>();
    let paintedUntil = -Infinity;
    const put = (x: number, stop: number, index: number, busy: number, strength: number) => {
      const label = row.label[index];
      const alone = stop - x > 1 ? 0 : Math.min(1, Math.max(0, x - paintedUntil) / ratio / ALONE);
      const least = FAINTEST + (FAINTEST_ALONE - FAINTEST) * alone;
      const alpha = 255 * strength * (least + (1 - least) * Math.min(busy, 1));
      paintedUntil = stop;
      const colour = this.paints.pixel[label];
      line[x] = colour | ((stop - x >= NARROWEST_DIVIDED * ratio && x ? alpha / 3 : alpha) << 24);
      if (stop - x === 1) return;
      line.fill(colour | (alpha << 24), x + 1, stop);
      const width = (stop - x) / ratio;
      if (width < NARROWEST_NAMED || height < LOWEST_NAMED || row.merged[index] > 1) return;
      captions.set(index, {
        x: x / ratio,
        width,
        y: top + height / 2,
        label,
        isDimmed: strength < 1,
      });
    };
    const strength = matches ? DIMMED : 1;
    forEachColumn(row.spans, scale, (x, stop, index, busy) => put(x, stop, index, busy, strength));
    const lit = matches?.rows.get(row);
    if (lit) forEachColumn(lit.spans, scale, (x, stop, i) => put(x, stop, lit.indices[i], 1, 1));
    this.captions.push(...captions.values());
  }

  private writeCaptions(): void {
    const { context, ink } = this.surface;
    for (const { x, width, y, label, isDimmed } of this.captions) {
      context.fillStyle = isDimmed ? ink : this.paints.text[label];
      context.globalAlpha = isDimmed ? 0.45 : 1;
      const { name } = this.scene.timeline.labels[label];
      context.fillText(this.fitter.fit(context, name, width - 7), x + 4, this.surface.snap(y));
    }
    context.globalAlpha = 1;
  }
}
