/** Calls back now, and whenever the node's size, the theme or the screen's density may have changed. */
export function followAppearance(node: Element, onChange: () => void, signal: AbortSignal): void {
  const soon = () => requestAnimationFrame(onChange);
  const size = new ResizeObserver(soon);
  size.observe(node);

  // JupyterLab, VS Code and Colab each name their theme in an attribute of one of these.
  const theme = new MutationObserver(soon);
  for (const root of [document.documentElement, document.body])
    theme.observe(root, { attributes: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", soon, { signal });

  signal.addEventListener("abort", () => {
    size.disconnect();
    theme.disconnect();
  });
  const followDensity = () => {
    const density = matchMedia(`(resolution: ${devicePixelRatio}dppx)`);
    density.addEventListener("change", followDensity, { once: true, signal });
    onChange();
  };
  followDensity();
}
