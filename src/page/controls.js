// The small controls that any page may have.
import { all, make, onClick, one } from "./dom.js";
import { choose, state } from "./state.js";

/**
 * A notebook's frame, or a page served without TLS, may not use the clipboard's own interface.
 * @param {string} text
 */
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const field = document.body.appendChild(make("textarea", "unseen", text));
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    return isCopied;
  }
}

function setUpCopying() {
  for (const button of all(".copy", HTMLElement)) {
    const text = button.previousElementSibling?.textContent ?? "";
    button.ariaLabel = `Copy ${text.slice(0, 60)}`;
    button.addEventListener("click", async () => {
      const outcome = await copyText(text) ? "Copied" : "Could not copy";
      button.focus();
      button.dataset.outcome = one("#announcement", HTMLElement).textContent = outcome;
      setTimeout(() => delete button.dataset.outcome, 1500);
    });
  }
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  /** @param {boolean} isDark */
  const apply = (isDark) => {
    dataset.theme = isDark ? "dark" : "light";
    one("#theme", HTMLElement).textContent = isDark ? "Light" : "Dark";
    choose({ looks: state.looks + 1 });
  };
  apply(system.matches);
  system.addEventListener("change", () => apply(system.matches));
  onClick("#theme", () => apply(dataset.theme !== "dark"));
}

/** In a notebook's frame, following a link to "#part" would load the notebook itself. */
function setUpLinks() {
  for (const link of all("a[href^='#']", HTMLAnchorElement)) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const target = one(link.getAttribute("href") ?? "", HTMLElement);
      if (link.matches(".point")) one("details", HTMLDetailsElement, target).open = true;
      target.closest("details")?.setAttribute("open", "");
      target.tabIndex = -1;
      target.scrollIntoView();
      target.focus({ preventScroll: true });
    });
  }
}

function setUpRings() {
  for (const figure of all(".rings:has(input)", HTMLElement)) {
    const field = one("input", HTMLInputElement, figure);
    const rings = all(".ring", SVGElement, figure);
    const show = () =>
      rings.forEach((ring, i) => ring.classList.toggle("chosen", i + 1 === field.valueAsNumber));
    field.addEventListener("input", show);
    rings.forEach((ring, i) =>
      ring.addEventListener("pointerover", () => {
        field.valueAsNumber = i + 1;
        show();
      })
    );
  }
}

export function setUpControls() {
  setUpTheme();
  setUpCopying();
  setUpLinks();
  setUpRings();
}
