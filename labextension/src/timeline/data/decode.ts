/** Reads the bytes that nbprof/views/timeline/codec.py writes and describes. */

import { Spans } from "./spans";
import type {
  Category,
  CounterLane,
  Frames,
  Heading,
  Lane,
  Row,
  SliceLane,
  Timeline,
} from "./types";

type Column = [offset: number, bytesPerValue: number, lowest: number];
type Table<Name extends string> = { length: number } & Record<Name, Column>;
type Timed<Name extends string> = Table<Name | "waitNs" | "durationNs">;
type StoredRow = Timed<Exclude<keyof Row, "spans"> | "gapsNs">;
type StoredLane =
  | Heading
  | (Omit<SliceLane, "rows" | "heading"> & { rows: StoredRow[] })
  | (Omit<CounterLane, "spans" | "value" | "dips" | "lowest" | "heading"> & {
      readings: Timed<"value" | "spread">;
    });

interface Header extends Omit<Timeline, "labels" | "frames" | "lanes"> {
  categories: Category[];
  labels: [category: number, name: string, detail: string, keys: string[], undercounted: 0 | 1][];
  frames: Table<keyof Frames>;
  lanes: StoredLane[];
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

export function inflate(compressed: ArrayBufferView): Response {
  const stream = new Blob([compressed as BlobPart]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("deflate")));
}

export async function decode(compressed: ArrayBufferView): Promise<Timeline> {
  const buffer = await inflate(compressed).arrayBuffer();
  const headerBytes = new DataView(buffer).getUint32(0, true);
  const json = new TextDecoder().decode(new Uint8Array(buffer, 4, headerBytes));
  const { categories, labels, frames, lanes, ...rest } = JSON.parse(json) as Header;
  const body = new Uint8Array(buffer, 4 + headerBytes);
  return {
    ...rest,
    labels: labels.map(([i, name, detail, keys, undercounted]) => ({
      category: categories[i],
      name,
      detail,
      keys,
      undercounted: undercounted === 1,
    })),
    frames: readFrames(body, frames),
    lanes: readLanes(body, lanes),
  };
}

function readFrames(body: Uint8Array, frames: Table<keyof Frames>): Frames {
  const numbers = (column: Column) => readColumn(body, column, frames.length);
  return {
    parent: new Int32Array(numbers(frames.parent)),
    label: new Int32Array(numbers(frames.label)),
    hostNs: numbers(frames.hostNs),
    gpuNs: numbers(frames.gpuNs),
  };
}

function readLanes(body: Uint8Array, lanes: StoredLane[]): Lane[] {
  let heading: Heading | undefined;
  return lanes.map((lane) => {
    if (lane.kind === "heading") return (heading = lane);
    if (lane.kind !== "counter") {
      return { ...lane, heading, rows: lane.rows.map((row) => readRow(body, row)) };
    }
    const { readings, ...rest } = lane;
    const value = readColumn(body, readings.value, readings.length);
    const lowest = readColumn(body, readings.spread, readings.length).map((by, i) => value[i] - by);
    const times = readTimes(body, readings);
    const depth = lowest.map((each) => -each);
    const [spans, dips] = [new Spans(...times, value), new Spans(...times, depth)];
    return { ...rest, heading, value, lowest, spans, dips };
  });
}

function readRow(body: Uint8Array, row: StoredRow): Row {
  const numbers = (column: Column) => readColumn(body, column, row.length);
  const indices = (column: Column) => new Int32Array(numbers(column));
  const [startNs, endNs, busyNs] = readTimes(body, row);
  const gapsNs = numbers(row.gapsNs);
  for (let i = 0; i < row.length; i++) busyNs[i] -= gapsNs[i];
  return {
    spans: new Spans(startNs, endNs, busyNs),
    label: indices(row.label),
    origin: indices(row.origin),
    frame: indices(row.frame),
    flowOut: indices(row.flowOut),
    flowIn: indices(row.flowIn),
    sizeBytes: numbers(row.sizeBytes),
    step: indices(row.step),
    counted: indices(row.counted),
    timed: indices(row.timed),
    merged: indices(row.merged),
  };
}

function readTimes(body: Uint8Array, table: Timed<never>) {
  const startNs = readColumn(body, table.waitNs, table.length);
  const durationNs = readColumn(body, table.durationNs, table.length);
  const endNs = new Float64Array(table.length);
  for (let i = 0, nowNs = 0; i < table.length; i++) {
    startNs[i] += nowNs;
    nowNs = endNs[i] = startNs[i] + durationNs[i];
  }
  return [startNs, endNs, durationNs] as const;
}

/** Doubles hold every integer up to 2^53, which as nanoseconds is 104 days. */
function readColumn(body: Uint8Array, [offset, width, lowest]: Column, length: number) {
  const values = new Float64Array(length).fill(lowest);
  for (let plane = 0, scale = 1; plane < width; plane++, scale *= 256) {
    const first = offset + plane * length;
    for (let i = 0; i < length; i++) values[i] += body[first + i] * scale;
  }
  return values;
}
