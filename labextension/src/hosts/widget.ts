/** The front end of nbprof/views/widgets/profile.py. */

import type { AnyModel, AnyWidget } from "@anywidget/types";
import type { Range } from "../timeline/data/types";
import type { Scene } from "../timeline/scene";
import { fetchDetail } from "./detail";
import { enliven } from "./report";

interface Traits {
  _content: string;
  selection: Range;
}

export default {
  async render({ model, el }) {
    el.innerHTML = model.get("_content"); // Python's templates have escaped the user's text.
    el.style.color = "var(--jp-content-font-color1, inherit)";
    const view = await enliven(el);
    if (!view) return;
    const connection = new AbortController();
    view.connect(connection.signal);
    shareSelection(model, view.scene);
    fetchDetail(view, model);
    return () => connection.abort();
  },
} satisfies AnyWidget<Traits>;

/** In Python, no selection is the whole recording, so that it can always be used as a range. */
function shareSelection(model: AnyModel<Traits>, scene: Scene): void {
  const whole: Range = [0, scene.timeline.wallNs];
  const isShown = () => String(model.get("selection")) === String(scene.selection ?? whole);
  const follow = () => {
    if (isShown()) return;
    const range = model.get("selection");
    scene.select(String(range) === String(whole) ? undefined : range);
    scene.frame();
  };
  follow();
  model.on("change:selection", follow);
  scene.on(["selection"], () => {
    if (isShown()) return;
    model.set("selection", scene.selection ?? whole);
    model.save_changes();
  });
}
