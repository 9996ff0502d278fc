const ELLIPSIS = "…";

/** Cuts text to a width. It measures each character once, as measuring is slow. */
export class TextFitter {
  private readonly widths = new Map<string, number>();

  fit(context: CanvasRenderingContext2D, text: string, room: number): string {
    const roomBeforeEllipsis = room - this.width(context, ELLIPSIS);
    let used = 0;
    let kept = 0;
    for (const character of text) {
      used += this.width(context, character);
      if (used > room) return text.slice(0, kept) + ELLIPSIS;
      if (used <= roomBeforeEllipsis) kept += character.length;
    }
    return text;
  }

  private width(context: CanvasRenderingContext2D, character: string): number {
    const width = this.widths.get(character) ?? context.measureText(character).width;
    this.widths.set(character, width);
    return width;
  }
}
