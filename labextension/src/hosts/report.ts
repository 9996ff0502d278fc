import { decode, fromBase64 } from "../timeline/data/decode";
import { labelsOf } from "../timeline/data/types";
import { catchFocus } from "../timeline/input/focus";
import type { Scene } from "../timeline/scene";
import { TimelineView } from "../timeline/view";
import { addCopyButtons } from "./copying";
import { makeSortable } from "./sorting";

const TARGETS = "[data-nbprof-light], [data-nbprof-zoom]";
const MARK = "inset 0 0 0 100vmax rgba(61, 155, 217, 0.16)";

/** Puts the timeline in place of a static report's picture, and ties the two together. */
export async function enliven(host: HTMLElement): Promise<TimelineView | undefined> {
  const data = host.querySelector<HTMLElement>("[data-nbprof-data]")?.dataset.nbprofData;
  const report = host.querySelector<HTMLElement>(".nbprof-report");
  if (report) addCopyButtons(report);
  const place = report?.querySelector("[data-nbprof-timeline]");
  if (!data || !report || !place) return undefined;
  catchFocus(report);
  const view = new TimelineView(await decode(fromBase64(data)), report);
  place.replaceChildren(view.node);
  makeClickable(report);
  makeSortable(report, makeClickable);

  const activate = ({ target }: Event) => {
    const row = (target as Element).closest<HTMLElement>(TARGETS);
    if (row) show(view, row);
  };
  report.addEventListener("click", activate);
  view.scene.on(["matches", "picked"], () => mark(view.scene, report));
  return view;
}

function makeClickable(root: ParentNode): void {
  for (const target of root.querySelectorAll<HTMLElement>(TARGETS)) {
    target.style.cursor = "pointer";
    target.tabIndex = 0;
    target.ariaDescription = "Press Enter to show this on the timeline";
  }
}

function show({ scene, node }: TimelineView, target: HTMLElement): void {
  const { nbprofLight: key, nbprofName: name = "", nbprofZoom: zoom } = target.dataset;
  if (getSelection()?.isCollapsed === false) return; // The user is copying the text.
  scene.pick(undefined);
  scene.light(key && (zoom || key !== scene.litKey) ? { key, name } : undefined);
  if (zoom) {
    const [startNs, endNs] = zoom.split(" ").map(Number);
    scene.move((view) => view.show([startNs, endNs], 0.1));
  }
  scene.reveal();
  node.scrollIntoView({ block: "nearest" });
}

/** Marks the rows of what is lit up, or else of the picked slice and its causes. */
function mark({ picked, timeline, litKey }: Scene, report: HTMLElement): void {
  const labels = picked && labelsOf(timeline, picked);
  const keys = litKey ? [litKey] : (labels?.flatMap((label) => label.keys) ?? []);
  for (const { style, dataset } of report.querySelectorAll<HTMLElement>(TARGETS)) {
    style.boxShadow = keys.includes(dataset.nbprofLight ?? "") ? MARK : "";
  }
}
