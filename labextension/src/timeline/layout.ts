/** Where each lane and row lies, in CSS pixels from the top of the first lane. */

import { hasSlices } from "./data/types";
import type { Heading, Lane, Row, SliceLane } from "./data/types";

const ROW_HEIGHT = 15;
const TALL_HEIGHT = 28;
const LANE_PADDING = 3;
/** A collapsed lane squeezes in as many of its rows as it can at this height. */
const SQUEEZED_HEIGHT = 2.5;
/** Lanes start collapsed as needed to fit in this, which keeps the report on one screen. */
const FIRST_HEIGHT = 350;
const MOST_ROWS_IN_HEADING = 3;

export interface Band {
  top: number;
  height: number;
}

export interface RowBand extends Band {
  lane: SliceLane;
  row: Row;
}

/** A lane under a folded heading has no height. */
export interface LaneBox extends Band {
  lane: Lane;
  rows: RowBand[];
}

export function layOut(lanes: Lane[], collapsed: ReadonlySet<number>): LaneBox[] {
  let top = 0;
  let isFolded = false;
  return lanes.map((lane, index) => {
    if (lane.kind === "heading") isFolded = collapsed.has(index);
    else if (isFolded) return { lane, top, height: 0, rows: [] };
    const rows = lane.kind === "heading" && isFolded ? summaryOf(lane, lanes) : rowsOf(lane);
    const heights =
      lane.kind === "heading" && rows.length
        ? rows.map(() => ROW_HEIGHT / rows.length)
        : rowHeights(lane, collapsed.has(index));
    const box: LaneBox = { lane, top, height: LANE_PADDING, rows: [] };
    heights.forEach((height, depth) => {
      if (depth < rows.length) box.rows.push({ ...rows[depth], top: top + box.height, height });
      box.height += height;
    });
    top += box.height += LANE_PADDING;
    return box;
  });
}

export function canCollapse(lane: Lane): boolean {
  return lane.kind === "heading" || heightOf(lane, false) > heightOf(lane, true);
}

/** Those that ask for it, and then the tallest. */
export function collapsedAtFirst(lanes: Lane[]): Set<number> {
  const asks = lanes.map((lane) =>
    lane.kind === "heading" ? lane.isFolded : hasSlices(lane) && lane.size === "collapsed",
  );
  const collapsed = new Set([...lanes.keys()].filter((index) => asks[index]));
  const heights = lanes.map((lane, index) => heightOf(lane, asks[index]));
  let total = heights.reduce((sum, height) => sum + height, 0);
  for (const index of [...lanes.keys()].sort((a, b) => heights[b] - heights[a] || b - a)) {
    if (total <= FIRST_HEIGHT || heights[index] <= 3 * ROW_HEIGHT) break;
    collapsed.add(index);
    total -= heights[index] - heightOf(lanes[index], true);
  }
  return collapsed;
}

export function bandAt<T extends Band>(bands: T[], y: number): T | undefined {
  return bands.find(({ top, height }) => y >= top && y < top + height);
}

function rowsOf(lane: Lane): Omit<RowBand, keyof Band>[] {
  return hasSlices(lane) ? lane.rows.map((row) => ({ lane, row })) : [];
}

/** A folded heading shows the first row of each of its main lanes. */
function summaryOf(heading: Heading, lanes: Lane[]): Omit<RowBand, keyof Band>[] {
  return lanes
    .filter((lane) => hasSlices(lane) && lane.heading === heading && lane.inOverview)
    .flatMap((lane) => rowsOf(lane).slice(0, 1))
    .slice(0, MOST_ROWS_IN_HEADING);
}

function heightOf(lane: Lane, isCollapsed: boolean): number {
  return rowHeights(lane, isCollapsed).reduce((sum, height) => sum + height, 2 * LANE_PADDING);
}

function rowHeights(lane: Lane, isCollapsed: boolean): number[] {
  if (lane.kind === "heading") return [ROW_HEIGHT];
  if (lane.kind === "counter") return [isCollapsed ? ROW_HEIGHT : TALL_HEIGHT];
  const first = lane.size === "tall" ? TALL_HEIGHT : ROW_HEIGHT;
  if (!isCollapsed || lane.rows.length < 2)
    return [first, ...lane.rows.slice(1).map(() => ROW_HEIGHT)];
  const room = lane.rows.length > 4 ? TALL_HEIGHT : first;
  const shown = lane.rows.slice(0, room / SQUEEZED_HEIGHT);
  return shown.map(() => room / shown.length);
}
