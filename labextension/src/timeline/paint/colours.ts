import type { Label } from "../data/types";

export const FONT = "11px system-ui, sans-serif";
export const GRID = "rgba(128, 128, 128, 0.2)";
export const HEADING = "rgba(128, 128, 128, 0.12)";
export const ACCENT = "#3d9bd9";

/** Each name gets one of these shades of its category's hue, so that neighbours differ. */
const SHADES = [0, 0.14, -0.1, 0.26, 0.07];

export interface Paints {
  /** For each label, its colour as ImageData stores it, with no alpha. */
  pixel: Uint32Array;
  text: string[];
}

export function mixPaints(labels: Label[]): Paints {
  const colours = labels.map(colourOf);
  return {
    pixel: Uint32Array.from(colours, ([red, green, blue]) => red | (green << 8) | (blue << 16)),
    text: colours.map(textOn),
  };
}

export function cssColours(label: Label): string {
  const colour = colourOf(label);
  return `background-color:rgb(${colour.join()});color:${textOn(colour)};`;
}

function colourOf({ category, name }: Label): number[] {
  // A category outside the legend has its colour from the report, which must match exactly.
  const shade = category.inLegend ? SHADES[hash(name) % SHADES.length] : 0;
  const channels = [1, 3, 5].map((at) => parseInt(category.colour.slice(at, at + 2), 16));
  return channels.map((value) => Math.round(value + shade * (shade > 0 ? 255 - value : value)));
}

function textOn(colour: number[]): string {
  return brightness(colour) > 125 ? "#111" : "#fff";
}

/** Whether a computed colour, as "rgb(...)", is a light one. */
export function isLight(colour: string): boolean {
  return brightness((colour.match(/[\d.]+/g) ?? []).map(Number)) > 128;
}

function brightness([red, green, blue]: number[]): number {
  return 0.299 * red + 0.587 * green + 0.114 * blue;
}

function hash(text: string): number {
  let value = 0;
  for (let i = 0; i < text.length; i++) value = (value * 31 + text.charCodeAt(i)) >>> 0;
  return value;
}
