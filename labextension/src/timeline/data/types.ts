/** What a timeline is made of. nbprof/views/timeline/shapes.py describes each field. */

import type { Spans } from "./spans";

export const NONE = -1;

export type Range = readonly [startNs: number, endNs: number];

export interface Category {
  name: string;
  colour: string;
  inLegend: boolean;
}

export interface Label {
  category: Category;
  name: string;
  detail: string;
  key: string;
}

export interface Row {
  spans: Spans;
  label: Int32Array;
  origin: Int32Array;
  flowOut: Int32Array;
  flowIn: Int32Array;
  sizeBytes: Float64Array;
  merged: Int32Array;
}

export interface SliceLane {
  kind: "slices" | "markers";
  title: string;
  caption: string;
  group: string;
  incomplete: boolean;
  inOverview: boolean;
  lightsUp: boolean;
  size: "normal" | "tall" | "collapsed";
  rows: Row[];
}

export interface CounterLane {
  kind: "counter";
  title: string;
  caption: string;
  unit: "percent" | "milliwatts" | "bytes";
  colour: string;
  top: number;
  mark: { timeNs: number; value: number; text: string } | null;
  /** Ranked by `value`. */
  spans: Spans;
  value: Float64Array;
}

export type Lane = SliceLane | CounterLane;

export interface Timeline {
  wallNs: number;
  resolutionNs: number;
  traced: Range[];
  labels: Label[];
  origins: number[][];
  lanes: Lane[];
}

export interface Slice {
  lane: SliceLane;
  row: Row;
  index: number;
}

export function sliceLanes(timeline: Timeline): SliceLane[] {
  return timeline.lanes.filter((lane) => lane.kind !== "counter");
}

export function rangeOf({ row, index }: Slice): Range {
  return [row.spans.startNs[index], row.spans.endNs[index]];
}

export function labelOf(timeline: Timeline, { row, index }: Slice): Label {
  return timeline.labels[row.label[index]];
}

export function originOf(timeline: Timeline, { row, index }: Slice): number[] {
  return row.origin[index] === NONE ? [] : timeline.origins[row.origin[index]];
}
