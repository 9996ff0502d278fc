const MAGIC = "%%gpuprofile";

/** Loads nbprof unless it is loaded, without printing anything or adding a name. */
export const LOAD_EXTENSION = 'get_ipython().extension_manager.load_extension("nbprof")';

/** The cell's source as a profiled cell. One that already is stays as it is, options and all. */
export function withMagic(source: string): string {
  return source.trimStart().split(/\s/, 1)[0] === MAGIC ? source : `${MAGIC}\n${source}`;
}
