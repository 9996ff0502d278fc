/**
 * Stretches of time, in order and without overlap, indexed so that a question about any range
 * takes logarithmic time. That is what lets drawing cost pixels rather than events.
 */
export class Spans {
  readonly length: number;
  private readonly busyBefore: Float64Array;
  /** A binary tree over the spans. Each inner node holds the top-ranked span beneath it. */
  private readonly winners: Int32Array;

  /** `busyNs` is less than a span's length where the span stands for several shorter ones. */
  constructor(
    readonly startNs: Float64Array,
    readonly endNs: Float64Array,
    readonly busyNs: Float64Array,
    private readonly rank = busyNs,
  ) {
    const length = (this.length = startNs.length);
    const busyBefore = (this.busyBefore = new Float64Array(length + 1));
    const winners = (this.winners = new Int32Array(2 * length));
    for (let i = 0; i < length; i++) {
      busyBefore[i + 1] = busyBefore[i] + busyNs[i];
      winners[length + i] = i;
    }
    for (let node = length - 1; node > 0; node--) {
      const left = winners[2 * node];
      const right = winners[2 * node + 1];
      winners[node] = rank[right] > rank[left] ? right : left;
    }
  }

  /** The first span, from index `from` on, that ends at this time or later. */
  firstEnding(timeNs: number, from = 0): number {
    return gallop(this.endNs, timeNs, from);
  }

  /** The first span, from index `from` on, that starts at this time or later. */
  firstStarting(timeNs: number, from = 0): number {
    return gallop(this.startNs, timeNs, from);
  }

  /** The indices [first, stop) of the spans that touch the range. */
  touching(startNs: number, endNs: number): [first: number, stop: number] {
    const first = this.firstEnding(startNs);
    return [first, this.firstStarting(endNs, first)];
  }

  /** The top-ranked of the spans [first, stop), of which there must be one. */
  top(first: number, stop: number): number {
    const { winners, rank, length } = this;
    let best = first;
    for (let low = first + 1 + length, high = stop + length; low < high; low >>= 1, high >>= 1) {
      if (low & 1 && rank[winners[low++]] > rank[best]) best = winners[low - 1];
      if (high & 1 && rank[winners[--high]] > rank[best]) best = winners[high];
    }
    return best;
  }

  /** The busy time within a range, given the spans [first, stop) that touch it. */
  busyWithin(startNs: number, endNs: number, first: number, stop: number): number {
    if (first >= stop) return 0;
    const before = Math.max(0, startNs - this.startNs[first]) * this.density(first);
    const after = Math.max(0, this.endNs[stop - 1] - endNs) * this.density(stop - 1);
    return this.busyBefore[stop] - this.busyBefore[first] - before - after;
  }

  /** The busy time of one span that must lie within a range. With no gaps, that is all there is. */
  leastWithin(startNs: number, endNs: number, index: number): number {
    const before = Math.max(0, startNs - this.startNs[index]);
    const after = Math.max(0, this.endNs[index] - endNs);
    return Math.max(0, this.busyNs[index] - before - after);
  }

  /** The share of a span that is busy. */
  density(index: number): number {
    const lengthNs = this.endNs[index] - this.startNs[index];
    return lengthNs ? this.busyNs[index] / lengthNs : 0;
  }

  subset(indices: Int32Array): Spans {
    const pick = (column: Float64Array) => {
      const picked = new Float64Array(indices.length);
      for (let i = 0; i < indices.length; i++) picked[i] = column[indices[i]];
      return picked;
    };
    return new Spans(pick(this.startNs), pick(this.endNs), pick(this.busyNs));
  }
}

/** The first index with at least this value. It is quickest when that lies near `from`. */
function gallop(sorted: Float64Array, value: number, from: number): number {
  let low = from;
  let high = from;
  for (let step = 1; high < sorted.length && sorted[high] < value; step *= 2) {
    low = high + 1;
    high += step;
  }
  high = Math.min(high, sorted.length);
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
