import type { Spans } from "./spans";
import { NONE, rangeOf, sliceLanes } from "./types";
import type { Row, Slice, SliceLane, Timeline } from "./types";

/** Text to find in names, or the key of a label whose slices and whose work are wanted. */
export type Query = { text: string } | { key: string };

export interface RowMatches {
  lane: SliceLane;
  /** For each of `spans`, its index in the whole row. */
  indices: Int32Array;
  spans: Spans;
}

/** The slices that answer a query, with an index of their own so that none is lost from afar. */
export class Matches {
  readonly rows = new Map<Row, RowMatches>();
  readonly count: number = 0;

  constructor(
    timeline: Timeline,
    readonly query: Query,
  ) {
    const text = "text" in query ? query.text.toLowerCase() : "";
    const labels = timeline.labels.map(({ name, detail, key }) =>
      "key" in query ? key === query.key : `${name}\n${detail}`.toLowerCase().includes(text),
    );
    const origins = timeline.origins.map((each) => "key" in query && each.some((i) => labels[i]));
    for (const lane of sliceLanes(timeline)) {
      for (const row of lane.rows) {
        const indices = matching(row, labels, origins);
        if (indices.length) this.rows.set(row, { lane, indices, spans: row.spans.subset(indices) });
        this.count += indices.length;
      }
    }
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

function matching({ label, origin }: Row, labels: boolean[], origins: boolean[]): Int32Array {
  const indices = new Int32Array(label.length);
  let found = 0;
  for (let i = 0; i < label.length; i++) {
    if (labels[label[i]] || (origin[i] !== NONE && origins[origin[i]])) indices[found++] = i;
  }
  return indices.slice(0, found);
}
