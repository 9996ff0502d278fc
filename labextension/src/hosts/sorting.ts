import { element } from "../dom";
import { fromBase64, inflate } from "../timeline/data/decode";

const ORDERS = ["descending", "ascending", null] as const;
const ARROWS = [" ↓", " ↑", ""];
const PLAIN_BUTTON =
  "padding:0;border:0;background:none;color:inherit;font:inherit;cursor:pointer;text-align:right";

type Rows = HTMLTableRowElement[];

/**
 * A column's header sorts by it: down, up, then as it was. Rows stay under their headings.
 * A table carries, packed, the rows that it leaves out but that sorting can bring into view.
 * `prepare` is called with those when they are unpacked.
 */
export function makeSortable(report: HTMLElement, prepare: (rows: ParentNode) => void): void {
  for (const table of report.querySelectorAll<HTMLTableElement>("table[data-nbprof-reserve]")) {
    const [head, ...shown] = table.rows;
    let reserve: Promise<Rows> | undefined;
    let sorted = { column: -1, turn: 0 };
    const sortBy = async (column: number) => {
      const turn = column === sorted.column ? (sorted.turn + 1) % ORDERS.length : 0;
      sorted = { column, turn };
      const all = [...shown, ...(await (reserve ??= unpack(table, prepare)))];
      const rows = ORDERS[turn] ? inOrder(all, column, turn ? 1 : -1) : shown;
      for (const row of all) row.remove();
      head.after(...rows.slice(0, shown.length));
      headers.forEach(({ cell, arrow }, index) => {
        cell.ariaSort = index === column ? ORDERS[turn] : null;
        arrow.textContent = index === column ? ARROWS[turn] : "";
      });
    };
    const headers = [...head.querySelectorAll("th[scope=col]")].map((cell, column) => {
      const arrow = element("span");
      const button = element("button", "", ...cell.childNodes, arrow);
      const meaning = button.querySelector("abbr")?.title.replace(/\.?$/, ". ");
      button.ariaDescription = `${meaning ?? ""}Press to sort.`;
      button.style.cssText = PLAIN_BUTTON;
      button.onclick = () => void sortBy(column);
      cell.append(button);
      return { cell, arrow };
    });
  }
}

async function unpack(table: HTMLElement, prepare: (rows: ParentNode) => void): Promise<Rows> {
  const packed = table.dataset.nbprofReserve;
  const body = element("tbody");
  // Python's template has escaped the user's text.
  if (packed) body.innerHTML = await inflate(fromBase64(packed)).text();
  prepare(body);
  return [...body.rows];
}

function inOrder(rows: Rows, column: number, sign: number): Rows {
  let section = 0;
  const keyed = rows.map((row) => {
    const isHeading = row.cells.length === 1;
    const cell = [...row.querySelectorAll<HTMLElement>("[data-value]")].at(column);
    section += Number(isHeading);
    return { row, section, isHeading, value: Number(cell?.dataset.value ?? 0) };
  });
  keyed.sort(
    (a, b) =>
      a.section - b.section ||
      Number(b.isHeading) - Number(a.isHeading) ||
      sign * (a.value - b.value),
  );
  return keyed.map(({ row }) => row);
}
