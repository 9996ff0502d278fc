import { parseFigure } from "../units";

const ORDERS = ["descending", "ascending", null] as const;
const ARROWS = [" ↓", " ↑", ""];

/**
 * A click on a column's header sorts by it: down, up, then as it was. Tables with the same
 * `data-nbprof-table` are parts of one, and rows stay under their headings.
 */
export function makeSortable(report: HTMLElement): void {
  const tables = [...report.querySelectorAll<HTMLTableElement>("table[data-nbprof-table]")];
  for (const name of new Set(tables.map((table) => table.dataset.nbprofTable))) {
    sortTogether(tables.filter((table) => table.dataset.nbprofTable === name));
  }
}

function sortTogether(parts: HTMLTableElement[]): void {
  const heads = parts.map((part) => part.rows[0]);
  const lengths = parts.map((part) => part.rows.length - 1);
  const rows = parts.flatMap((part) => [...part.rows].slice(1));
  const headers = heads.flatMap((head) =>
    // Columns are counted from the right, because the label's header spans several.
    [...head.cells]
      .slice(1)
      .map((cell, i, cells) => ({ cell, column: i - cells.length, title: cell.textContent })),
  );
  let sorted = { column: 0, turn: 0 };
  const sortBy = (column: number) => {
    const turn = column === sorted.column ? (sorted.turn + 1) % ORDERS.length : 0;
    sorted = { column, turn };
    const queue = ORDERS[turn] ? inOrder(rows, column, turn ? 1 : -1) : [...rows];
    heads.forEach((head, part) => head.after(...queue.splice(0, lengths[part])));
    for (const header of headers) {
      const isSorted = header.column === column;
      header.cell.ariaSort = isSorted ? ORDERS[turn] : null;
      header.cell.textContent = header.title + (isSorted ? ARROWS[turn] : "");
    }
  };
  for (const { cell, column } of headers.filter(({ title }) => title)) {
    cell.style.cursor = "pointer";
    cell.title = "Sort";
    cell.onclick = () => sortBy(column);
  }
}

function inOrder(rows: HTMLTableRowElement[], column: number, sign: number): HTMLTableRowElement[] {
  let section = 0;
  const keyed = rows.map((row) => {
    const isHeading = row.cells.length === 1;
    const hasFigures = row.cells.length + column >= 3;
    section += Number(isHeading);
    const figure = hasFigures ? parseFigure(row.cells[row.cells.length + column].textContent) : 0;
    return { row, section, isHeading, figure };
  });
  keyed.sort(
    (a, b) =>
      a.section - b.section ||
      Number(b.isHeading) - Number(a.isHeading) ||
      sign * (a.figure - b.figure),
  );
  return keyed.map(({ row }) => row);
}
