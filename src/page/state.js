import { run } from "./data.js";

/** What the reader has chosen, which the charts and the table share. Rows are -1 for none. */
export const state = {
  moment: run?.peak ?? 0,
  from: 0, // the moments in view, with `to` left out
  to: run?.moments.length ?? 1,
  low: 0, // the heap's offsets in view
  high: run?.heap ?? 0,
  withLasting: true,
  role: "", // the only one to show
  chosenRow: -1,
  pointedRow: -1,
  /** @type {boolean[]} Whether each row matches the search. */
  matches: [],
  looks: 0, // counts changes of size and of colours
};

/** @typedef {keyof typeof state} Choice */

/** @type {{choices: Choice[], action: () => void}[]} */
const watchers = [];

/**
 * Runs the action now, and whenever one of these changes.
 * @param {Choice[]} choices
 * @param {() => void} action
 */
export function watch(choices, action) {
  watchers.push({ choices, action });
  action();
}

/** @param {Partial<typeof state>} changes */
export function choose(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  for (const { choices, action } of watchers) {
    if (choices.some((choice) => before[choice] !== state[choice])) action();
  }
}
