import { decode, fromBase64 } from "../timeline/data/decode";
import { labelOf, originOf } from "../timeline/data/types";
import { catchFocus } from "../timeline/input/focus";
import type { Scene } from "../timeline/scene";
import { TimelineView } from "../timeline/view";
import { makeSortable } from "./sorting";

const TARGETS = "[data-nbprof-light], [data-nbprof-zoom]";
const MARK = "inset 0 0 0 100vmax rgba(61, 155, 217, 0.16)";

/** Puts the timeline in place of a static report's picture, and ties the two together. */
export async function enliven(host: HTMLElement): Promise<TimelineView | undefined> {
  const data = host.querySelector<HTMLElement>("[data-nbprof-data]")?.dataset.nbprofData;
  const report = host.querySelector<HTMLElement>(".nbprof-report");
  const place = report?.querySelector("[data-nbprof-timeline]");
  if (!data || !report || !place) return undefined;
  catchFocus(report);
  const view = new TimelineView(await decode(fromBase64(data)), report);
  place.replaceChildren(view.node);
  makeSortable(report);

  const targets = [...report.querySelectorAll<HTMLElement>(TARGETS)];
  for (const target of targets) {
    target.style.cursor = "pointer";
    target.tabIndex = 0;
    target.onclick = () => show(view, target);
  }
  view.scene.on(["matches", "picked"], () => mark(view.scene, targets));
  return view;
}

function show({ scene, node }: TimelineView, target: HTMLElement): void {
  const { nbprofLight: key, nbprofZoom: zoom } = target.dataset;
  if (getSelection()?.isCollapsed === false) return; // The user is copying the text.
  scene.pick(undefined);
  scene.light(key && (zoom || key !== litKey(scene)) ? { key } : undefined);
  if (zoom) {
    const [startNs, endNs] = zoom.split(" ").map(Number);
    scene.select([startNs, endNs]);
    scene.frame();
  }
  node.scrollIntoView({ block: "nearest" });
}

/** Marks the rows of what is lit up, or else of the picked slice and its causes. */
function mark(scene: Scene, targets: HTMLElement[]): void {
  const { picked, timeline } = scene;
  const labels = picked && [
    labelOf(timeline, picked),
    ...originOf(timeline, picked).map((i) => timeline.labels[i]),
  ];
  const keys = labels?.map(({ key }) => key) ?? [litKey(scene)];
  for (const { style, dataset } of targets) {
    style.boxShadow = dataset.nbprofLight && keys.includes(dataset.nbprofLight) ? MARK : "";
  }
}

function litKey({ matches }: Scene): string | undefined {
  return matches && "key" in matches.query ? matches.query.key : undefined;
}
