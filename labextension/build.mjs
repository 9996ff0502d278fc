// Bundles the scripts that Python serves, and the extension for jupyter-builder to package.

import { build, transform } from "esbuild";
import { readFile } from "node:fs/promises";

const cssAsText = {
  name: "css-as-text",
  setup(bundler) {
    bundler.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(await readFile(path), { loader: "css", minify: true });
      return { contents: code.trim(), loader: "text" };
    });
  },
};

const common = { bundle: true, format: "esm", target: "es2022", plugins: [cssAsText] };
const served = { ...common, minify: true, outdir: "../nbprof/views/render/static" };

await Promise.all([
  build({ ...served, entryPoints: ["src/hosts/output.ts"], format: "iife", globalName: "nbprof" }),
  build({
    ...served,
    entryPoints: ["link", "widget", "devices"].map((name) => `src/hosts/${name}.ts`),
  }),
  build({ ...common, entryPoints: ["src/extension.ts"], outdir: "lib", packages: "external" }),
]);
