import { visitWithin, type Step } from "./scope";
import type { Spans } from "./spans";
import { NONE, rangeOf, sliceLanes } from "./types";
import type { Range, Row, Slice, SliceLane, Timeline } from "./types";

export type Query =
  /** Text to find in names. */
  | { text: string }
  /** The key of a heading, or of a label whose slices and whose work are wanted. */
  | { key: string; name: string }
  /** A frame of the flame graph, with all that it called. */
  | { frame: number; name: string }
  /** The name of a category. */
  | { category: string; name: string }
  | Step;

export interface RowMatches {
  lane: SliceLane;
  /** For each of `spans`, its index in the whole row. */
  indices: Int32Array;
  spans: Spans;
}

type Test = (row: Row, index: number) => boolean;
type Finder = (lane: SliceLane, row: Row) => Int32Array;

/** The slices that answer a query, with an index of their own so that none is lost from afar. */
export class Matches {
  readonly rows = new Map<Row, RowMatches>();
  readonly count: number = 0;

  constructor(
    timeline: Timeline,
    readonly query: Query,
  ) {
    const find = finderFor(timeline, query);
    for (const lane of sliceLanes(timeline)) {
      for (const row of lane.rows) {
        const indices = find(lane, row);
        if (indices.length) this.rows.set(row, { lane, indices, spans: row.spans.subset(indices) });
        this.count += indices.length;
      }
    }
  }

  /** The longest match, of those that touch the range if one is given. */
  longest([startNs, endNs]: Range = [-Infinity, Infinity]): Slice | undefined {
    let best: Slice | undefined;
    for (const [row, { lane, indices, spans }] of this.rows) {
      const [first, stop] = spans.touching(startNs, endNs);
      if (first >= stop) continue;
      const at = spans.top(first, stop);
      if (!best || spans.busyNs[at] > best.row.spans.busyNs[best.index]) {
        best = { lane, row, index: indices[at] };
      }
    }
    return best;
  }

  /** A slice's place in the order of `step`, counting from 1, or 0 if it is no match. */
  placeOf(slice: Slice): number {
    if (!this.rows.get(slice.row)?.indices.includes(slice.index)) return 0;
    let place = 1;
    let tieNs = 0.5;
    for (const [row, { spans }] of this.rows) {
      if (row === slice.row) tieNs = -0.5;
      place += spans.firstStarting(rangeOf(slice)[0] + tieNs);
    }
    return place;
  }

  /** The match after or before a slice or a time, wrapping round at the ends. */
  step(from: Slice | number, direction: 1 | -1): Slice | undefined {
    return this.nearest(from, direction) ?? this.nearest(-direction * Infinity, direction);
  }

  /** Matches are in order of start, and those that start together are in order of row. */
  private nearest(from: Slice | number, direction: 1 | -1): Slice | undefined {
    const fromNs = typeof from === "number" ? from : rangeOf(from)[0];
    const rows = [...this.rows];
    if (direction < 0) rows.reverse();
    const fromRow = typeof from === "number" ? -1 : rows.findIndex(([row]) => row === from.row);
    let best: Slice | undefined;
    rows.forEach(([row, { lane, indices, spans }], position) => {
      // Times are whole numbers, so half a nanosecond decides whether a tie counts.
      const tieNs = position > fromRow ? -0.5 : 0.5;
      const at = spans.firstStarting(fromNs + direction * tieNs) - Number(direction < 0);
      if (at < 0 || at >= spans.length) return;
      if (!best || direction * (spans.startNs[at] - rangeOf(best)[0]) < 0) {
        best = { lane, row, index: indices[at] };
      }
    });
    return best;
  }
}

function finderFor(timeline: Timeline, query: Query): Finder {
  if ("step" in query) {
    return (lane, row) => {
      const indices: number[] = [];
      visitWithin(timeline, query, { lane, row }, (index) => indices.push(index));
      return new Int32Array(indices);
    };
  }
  const test = testFor(timeline, query);
  const isWhole = ({ heading }: SliceLane) => "key" in query && heading?.key === query.key;
  return (lane, row) => matching(row, isWhole(lane) ? () => true : test);
}

function testFor(timeline: Timeline, query: Exclude<Query, Step>): Test {
  if ("frame" in query) {
    const { parent } = timeline.frames;
    const frames = new Uint8Array(parent.length);
    for (let i = 0; i < parent.length; i++)
      frames[i] = +(i === query.frame || frames[parent[i]] > 0);
    return (row, i) => row.frame[i] !== NONE && frames[row.frame[i]] > 0;
  }
  if ("category" in query) {
    return (row, i) => timeline.labels[row.label[i]].category.name === query.category;
  }
  const isText = "text" in query;
  const labels = isText
    ? withText(timeline, query.text.toLowerCase())
    : timeline.labels.map(({ keys }) => keys.includes(query.key));
  // A name that no slice bears, such as a kind of collective, stands for the work that it caused.
  const bearsOne = ({ label }: Row) => label.some((each) => labels[each]);
  if (isText && sliceLanes(timeline).some((lane) => lane.rows.some(bearsOne))) {
    return (row, i) => labels[row.label[i]];
  }
  const origins = timeline.origins.map((origin) => origin.some((label) => labels[label]));
  return (row, i) => labels[row.label[i]] || (row.origin[i] !== NONE && origins[row.origin[i]]);
}

/** A whole name finds only itself: "aten::add" is not a search for "aten::addmm". */
function withText({ labels }: Timeline, text: string): boolean[] {
  const whole = labels.map(
    ({ name, category }) => category.inLegend && name.toLowerCase() === text,
  );
  if (whole.includes(true)) return whole;
  return labels.map(({ name, detail }) => `${name}\n${detail}`.toLowerCase().includes(text));
}

function matching(row: Row, test: Test): Int32Array {
  const indices = new Int32Array(row.label.length);
  let found = 0;
  for (let i = 0; i < indices.length; i++) if (test(row, i)) indices[found++] = i;
  return indices.slice(0, found);
}
