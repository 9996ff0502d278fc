/** Numbers as people read them, in step with nbprof/units.py. */

type Units = readonly (readonly [scale: number, name: string])[];

const TIME_UNITS: Units = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const SIZE_UNITS: Units = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
];

export const duration = (ns: number): string => scaled(ns, TIME_UNITS);
export const size = (bytes: number): string => scaled(bytes, SIZE_UNITS);
export const count = (value: number): string => value.toLocaleString("en-US");
/** The sign before a figure that is only a lower bound. */
export const atLeast = (isLowerBound: boolean): string => (isLowerBound ? "≥ " : "");

/** A time with just enough digits to tell it from one that is `stepNs` away. */
export function instant(ns: number, stepNs: number): string {
  if (ns === 0) return "0";
  const [scale, name] = unitOf(ns, TIME_UNITS);
  const decimals = Math.ceil(Math.log10(scale / Math.max(stepNs, 1)) - 1e-9);
  return `${(ns / scale).toFixed(Math.max(0, decimals))} ${name}`;
}

/** Never rounds something to 0%, or less than everything to 100%. */
export function percent(part: number, whole: number): string {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 1) return "<1%";
  return share >= 99.5 && share < 100 ? ">99%" : `${share.toFixed(0)}%`;
}

function unitOf(value: number, units: Units): Units[number] {
  return units.find(([scale]) => value / scale >= 0.9995) ?? units[units.length - 1];
}

function scaled(value: number, units: Units): string {
  const [scale, name] = unitOf(value, units);
  const amount = value / scale;
  const decimals = scale === 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
  return `${amount.toFixed(decimals)} ${name}`;
}
