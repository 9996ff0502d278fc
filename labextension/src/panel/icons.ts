import { LabIcon } from "@jupyterlab/ui-components";

function icon(name: string, path: string): LabIcon {
  const svgstr =
    '<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">' +
    `<path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="${path}"/></svg>`;
  return new LabIcon({ name: `nbprof:${name}`, svgstr });
}

export const chipIcon = icon(
  "chip",
  "M5 5h14v14H5zm2 2v10h10V7zm2 2h6v6H9zM8 2h2v3H8zm6 0h2v3h-2zM8 19h2v3H8zm6 0h2v3h-2z" +
    "M2 8h3v2H2zm0 6h3v2H2zm17-6h3v2h-3zm0 6h3v2h-3z",
);

export const timelineIcon = icon(
  "timeline",
  "M2 4h20v4H2zm0 6h8v4H2zm10 0h7v4h-7zm-7 6h5v4H5zm10 0h7v4h-7z",
);
