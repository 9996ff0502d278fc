/** The front end of nbprof/views/widgets/link.py. It has a model and no view. */

import type { AnyWidget } from "@anywidget/types";
import { offerLink } from "./links";

export default {
  initialize: ({ model }) => offerLink(model.get("link_id"), model),
} satisfies AnyWidget<{ link_id: string }>;
