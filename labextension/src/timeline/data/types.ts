/** What a timeline is made of. nbprof/views/timeline/parts.py describes each field. */

import type { Spans } from "./spans";

export const NONE = -1;

export type Range = readonly [startNs: number, endNs: number];

export interface Category {
  name: string;
  colour: string;
  inLegend: boolean;
  nests: boolean;
  button: string;
  inTooltip: boolean;
}

export interface Label {
  category: Category;
  name: string;
  detail: string;
  keys: string[];
  undercounted: boolean;
}

export interface Row {
  spans: Spans;
  label: Int32Array;
  origin: Int32Array;
  frame: Int32Array;
  flowOut: Int32Array;
  flowIn: Int32Array;
  sizeBytes: Float64Array;
  step: Int32Array;
  counted: Int32Array;
  timed: Int32Array;
  merged: Int32Array;
}

interface Titled {
  title: string;
  caption: string;
}

export interface Heading extends Titled {
  kind: "heading";
  key: string;
  isFolded: boolean;
  lacksLanes: boolean;
}

interface Member extends Titled {
  hint: string;
  heading: Heading | undefined;
}

export interface SliceLane extends Member {
  kind: "slices" | "markers";
  group: string;
  counts: "overlapping" | "beginning" | "none";
  incomplete: boolean;
  onGpu: boolean;
  inOverview: boolean;
  lightsUp: boolean;
  size: "normal" | "tall" | "collapsed";
  rows: Row[];
}

export interface CounterLane extends Member {
  kind: "counter";
  unit: "percent" | "milliwatts" | "bytes";
  colour: string;
  top: number;
  mark: { timeNs: number; value: number; text: string } | null;
  /** Ranked by `value`. */
  spans: Spans;
  value: Float64Array;
  /** The same spans, ranked from the least of `lowest`. */
  dips: Spans;
  lowest: Float64Array;
}

export type Lane = SliceLane | CounterLane | Heading;

export interface Frames {
  parent: Int32Array;
  label: Int32Array;
  hostNs: Float64Array;
  gpuNs: Float64Array;
}

export interface Timeline {
  wallNs: number;
  resolutionNs: number;
  traced: Range[];
  labels: Label[];
  origins: number[][];
  frames: Frames;
  lanes: Lane[];
}

export interface Slice {
  lane: SliceLane;
  row: Row;
  index: number;
}

export function hasSlices(lane: Lane): lane is SliceLane {
  return lane.kind === "slices" || lane.kind === "markers";
}

export function sliceLanes(timeline: Timeline): SliceLane[] {
  return timeline.lanes.filter(hasSlices);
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

/** A slice's own label, and then those of what caused it. */
export function labelsOf(timeline: Timeline, slice: Slice): Label[] {
  return [labelOf(timeline, slice), ...originOf(timeline, slice).map((i) => timeline.labels[i])];
}
