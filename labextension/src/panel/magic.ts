const MAGIC = "%%gpuprofile";

/** Loads nbprof unless it is loaded, without printing anything or adding a name. */
export const LOAD_EXTENSION = 'get_ipython().extension_manager.load_extension("nbprof")';

/**
 * The cell's source as a profiled cell, or undefined if it has no code. A magic that is already
 * there keeps its options, and moves above any comments, because IPython needs it first.
 */
export function withMagic(source: string): string | undefined {
  const lines = source.split("\n");
  const first = lines.findIndex(isCode);
  if (first < 0) return undefined;
  if (lines[first].trim().split(/\s/, 1)[0] !== MAGIC) return `${MAGIC}\n${source}`;
  const body = lines.toSpliced(first, 1);
  if (!body.some(isCode)) return undefined;
  return source.trimStart().startsWith(MAGIC) ? source : [lines[first], ...body].join("\n");
}

function isCode(line: string): boolean {
  return /^\s*[^\s#]/.test(line);
}
