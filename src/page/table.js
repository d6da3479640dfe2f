// The table of buffers. Its rows come with the page; this only orders, hides and updates them.
import { levelAt, run, sizeText } from "./data.js";
import { all, make, onClick, one } from "./dom.js";
import { choose, state, watch } from "./state.js";

/**
 * @param {HTMLTableRowElement} element
 * @param {number} index
 */
function rowOf(element, index) {
  const [size, count, array, role, phase, source] = element.cells;
  const amount = one("data", HTMLDataElement, size);
  return {
    element,
    index,
    amount,
    tally: count.textContent ? count : null,
    details: array.querySelector("details"),
    words: [...element.querySelectorAll("td:nth-child(n + 4), code, small, em, dd")]
      .map((part) => part.textContent).join(" ").toLowerCase(),
    isCounted: !element.hasAttribute("data-uncounted"),
    isLasting: element.hasAttribute("data-lasting"),
    roleId: element.dataset.role ?? "",
    size: Number(amount.value),
    count: Number(count.textContent),
    shape: array.querySelector("code, em")?.textContent ?? "",
    role: role.textContent ?? "",
    phase: phase.textContent ?? "",
    source: source.textContent?.trim() ?? "",
  };
}

/** @typedef {ReturnType<typeof rowOf>} Row */
/** @typedef {"shape" | "role" | "phase" | "source"} GroupKey */

export const rows = all("#table tbody tr", HTMLTableRowElement).map(rowOf);

/** @type {{key: GroupKey | "size" | "count", isFalling: boolean}} */
const order = { key: "size", isFalling: true };
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {Row} a
 * @param {Row} b
 */
function compareRows(a, b) {
  const [x, y] = [a[order.key], b[order.key]];
  const rising = typeof x === "number" ? x - Number(y) : naturally(x, String(y));
  return (order.isFalling ? -rising : rising) || b.size - a.size;
}

/** @param {Row[]} some */
function sumOf(some) {
  return some.reduce((sum, row) => sum + (row.isCounted ? row.size : 0), 0);
}

/**
 * @param {Row} row
 * @param {number} largest
 */
function refreshed(row, largest) {
  row.amount.value = String(row.size);
  row.amount.textContent = sizeText(row.size);
  if (row.tally) row.tally.textContent = String(row.count);
  row.element.style.setProperty("--share", `${100 * row.size / largest}%`);
  row.element.hidden = false;
  return row.element;
}

/**
 * @param {Row[]} some
 * @param {GroupKey} key
 * @returns {[string, Row[]][]} Largest first.
 */
function groupsOf(some, key) {
  /** @type {Map<string, Row[]>} */
  const groups = new Map(some.map((row) => [row[key], []]));
  for (const row of some) groups.get(row[key])?.push(row);
  return [...groups].sort(([, a], [, b]) => sumOf(b) - sumOf(a));
}

/**
 * @param {string} label
 * @param {Row[]} members
 * @param {boolean} isOpen
 * @param {() => void} toggle
 */
function groupHeading(label, members, isOpen, toggle) {
  const amount = make("data", "", sizeText(sumOf(members)));
  amount.value = String(sumOf(members));
  const button = make("button", "plain", label);
  button.ariaExpanded = String(isOpen);
  button.addEventListener("click", toggle);
  const name = make("td", "", button);
  name.colSpan = 4;
  const count = members.reduce((sum, row) => sum + (row.tally ? row.count : 0), 0);
  return make("tr", "group", make("td", "", amount), make("td", "", String(count || "")), name);
}

/** @param {() => void} show */
function setUpSorting(show) {
  const headings = all("#table th", HTMLElement);
  for (const heading of headings) {
    const button = make("button", "plain", heading.textContent ?? "");
    heading.replaceChildren(button);
    button.addEventListener("click", () => {
      const key = /** @type {typeof order.key} */ (heading.dataset.key);
      order.isFalling = key === order.key ? !order.isFalling : key === "size" || key === "count";
      order.key = key;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.ariaSort = order.isFalling ? "descending" : "ascending";
      show();
    });
  }
}

function linkRows() {
  for (const { element, index, details } of rows) {
    element.addEventListener("pointerenter", () => choose({ pointedRow: index }));
    element.addEventListener("pointerleave", () => choose({ pointedRow: -1 }));
    details?.addEventListener("toggle", () => {
      if (details.open) choose({ chosenRow: index });
      else if (state.chosenRow === index) choose({ chosenRow: -1 });
    });
  }
  watch(["chosenRow"], () => {
    for (const { element, index, details } of rows) {
      element.classList.toggle("chosen", index === state.chosenRow);
      if (details) details.open = index === state.chosenRow;
    }
  });
}

/** A role in the bar's key shows only its own buffers. */
function linkKey() {
  for (const line of all(".key tr[data-role]", HTMLElement)) {
    const role = line.dataset.role ?? "";
    const cell = one("th", HTMLElement, line);
    const button = make("button", "plain", ...cell.childNodes);
    cell.append(button);
    button.addEventListener("click", () => {
      choose({ role: state.role === role ? "" : role });
      if (state.role) one("#buffers", HTMLElement).scrollIntoView();
    });
    watch(["role"], () => button.ariaPressed = String(state.role === role));
  }
  const only = one("#only", HTMLElement);
  onClick("#only", () => choose({ role: "" }));
  watch(["role"], () => {
    only.hidden = !state.role;
    only.textContent = `Only ${rows.find((row) => row.roleId === state.role)?.role} \u00d7`;
  });
}

export function setUpTable() {
  const body = one("#table tbody", HTMLElement);
  const group = one("#group", HTMLSelectElement);
  const more = one("#more", HTMLElement);
  let limit = Number(one("#table", HTMLElement).dataset.rows);
  /** @type {Set<string>} */
  const openGroups = new Set();

  /**
   * @param {Row[]} wanted
   * @param {number} largest
   */
  const groupLines = (wanted, largest) =>
    groupsOf(wanted, /** @type {GroupKey} */ (group.value)).map(([label, members]) => {
      const isChosen = members.some((row) => row.index === state.chosenRow);
      const isOpen = openGroups.has(label) || isChosen;
      const heading = groupHeading(label || `no ${group.value}`, members, isOpen, () => {
        const place = all(".group", HTMLElement, body).indexOf(heading);
        if (isOpen) openGroups.delete(label);
        else openGroups.add(label);
        if (isChosen) choose({ chosenRow: -1 });
        show();
        all(".group button", HTMLElement, body)[place]?.focus();
      });
      return {
        isChosen,
        lines: () => [heading, ...(isOpen ? members.map((row) => refreshed(row, largest)) : [])],
      };
    });

  function show() {
    for (const row of run ? rows : []) {
      [, row.count, row.size] = levelAt(run?.levels[row.index] ?? [], state.moment);
    }
    const wanted = rows.filter((row) =>
      row.size > 0 && (state.withLasting || !row.isLasting) && state.matches[row.index] !== false &&
      (!state.role || state.role === row.roleId)
    ).sort(compareRows);
    const largest = Math.max(...wanted.map((row) => row.size));
    const entries = group.value ? groupLines(wanted, largest) : wanted.map((row) => ({
      isChosen: row.index === state.chosenRow,
      lines: () => [refreshed(row, largest)],
    }));
    const shown = entries.filter(({ isChosen }, i) => i < limit || isChosen);
    const focused = document.activeElement;
    body.replaceChildren(...shown.flatMap(({ lines }) => lines()));
    if (focused instanceof HTMLElement && body.contains(focused)) {
      focused.focus({ preventScroll: true });
    }
    more.hidden = shown.length === entries.length;
    more.textContent = `Show more (${entries.length - shown.length} left)`;
    const when = !run
      ? ""
      : state.moment === run.peak
      ? " at the peak"
      : ` at step ${run.moments[state.moment][0]}`;
    one("#shown", HTMLElement).textContent = wanted.length === 0
      ? `Nothing matches${when}`
      : `${sizeText(sumOf(wanted))} in ${wanted.length} row${wanted.length > 1 ? "s" : ""}${when}`;
  }

  const search = one("#search", HTMLInputElement);
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    choose({ matches: rows.map((row) => words.every((word) => row.words.includes(word))) });
  });
  group.addEventListener("change", () => {
    openGroups.clear();
    show();
  });
  onClick("#more", () => {
    limit += 100;
    show();
  });
  setUpSorting(show);
  linkRows();
  linkKey();
  watch(["moment", "role", "matches", "chosenRow", "withLasting"], show);
}
