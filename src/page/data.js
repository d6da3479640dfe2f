// What report/page/charts.cc puts in the page. Sizes are bytes; `first` and `last` are places in
// `moments`, both included.

/** @typedef {[step: number, name: string, phase: string, live: number, free: number]} Moment */
/** @typedef {[offset: number, size: number, first: number, last: number, row: number]} Block */
/** @typedef {[from: number, count: number, bytes: number]} Level */
/** @typedef {{id: string, name: string, lasting: number, temporaries: number[]}} Role */
/**
 * @typedef {object} Run
 * @property {number | null} capacity
 * @property {number} heap
 * @property {number} steps
 * @property {number} peak
 * @property {Moment[]} moments
 * @property {[name: string, first: number, last: number][]} phases
 * @property {Role[]} roles
 * @property {Level[][]} levels For each row of the table, in the order of the document.
 * @property {Block[]} blocks
 * @property {Block[]} crowds
 */

/** @type {Run | null} */
export const run = JSON.parse(document.getElementById("history")?.textContent ?? "null");

/**
 * @param {Level[]} levels
 * @param {number} moment
 * @returns {Level}
 */
export function levelAt(levels, moment) {
  return levels.findLast(([from]) => from <= moment) ?? [0, 0, 0];
}

export const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

const decimals = [0, 1, 1, 2].map((digits) =>
  new Intl.NumberFormat("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
    roundingMode: "halfEven",
    useGrouping: false,
  })
);

/**
 * As base/bytes.cc prints a size.
 * @param {number} bytes
 */
export function sizeText(bytes) {
  let unit = 0;
  for (; bytes >= 1023.95; unit++) bytes /= 1024;
  return `${decimals[Math.min(unit, 3)].format(bytes)} ${units[unit]}`;
}
