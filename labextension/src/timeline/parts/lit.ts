/** The line that says what is lit up, with the buttons that go through it. */

import { button, element, fill } from "../../dom";
import { count } from "../../units";
import type { Matches } from "../data/matches";
import { handOverFocus } from "../input/focus";
import type { Scene } from "../scene";

export function createLitBar(scene: Scene, plot: HTMLElement): HTMLElement {
  const subject = element("span", "subject");
  const found = element("span", "found");
  subject.ariaLive = found.ariaLive = "polite";
  const steps = element(
    "span",
    "controls",
    button("‹", "Previous match (Shift+N)", () => scene.step(-1)),
    button("›", "Next match (N)", () => scene.step(1)),
    button("Longest", "Longest match (L)", () => scene.goTo(scene.matches?.longest())),
  );
  const close = button("×", "Stop highlighting (Esc)", () => scene.light(undefined));
  const node = element("div", "lit heading", subject, found, steps, close);
  node.hidden = true;

  scene.on(["matches"], () => {
    const { matches } = scene;
    if (!matches?.count) handOverFocus(matches ? steps : node, plot);
    node.hidden = !matches;
    steps.hidden = !matches?.count;
    if (matches) fill(subject, ...describe(matches));
  });
  scene.on(["matches", "picked"], () => {
    const { matches, picked, timeline } = scene;
    const total = `${timeline.resolutionNs ? "at least " : ""}${count(matches?.count ?? 0)}`;
    const place = picked && matches?.placeOf(picked);
    found.textContent = place ? `${count(place)} of ${total}` : `${total} found`;
  });
  return node;
}

function describe(matches: Matches): (HTMLElement | string)[] {
  const { query } = matches;
  return ["Highlighted: ", element("b", "", "text" in query ? `“${query.text}”` : query.name)];
}
