/** @import { Block, Run } from "./data.js" */
/** @import { Plot } from "./plot.js" */
import { styleValue } from "./plot.js";
import { state } from "./state.js";

/** @typedef {{role: string, shape: string}} RowName */

/** @param {Block} block */
function isInView([offset, size, first, last]) {
  return last >= state.from && first < state.to && offset + size > state.low && offset < state.high;
}

/**
 * @param {Plot} plot
 * @param {Block} block
 * @returns {[x: number, y: number, width: number, height: number]}
 */
function boxOf(plot, [offset, size, first, last]) {
  // Whole pixels: a canvas drops slivers, and a heap full of them would look free.
  const [top, bottom] = [offset + size, offset].map((bytes) =>
    Math.round(plot.y(bytes) * devicePixelRatio) / devicePixelRatio
  );
  return [plot.x(first), top, plot.x(last + 1) - plot.x(first), bottom - top];
}

/**
 * @param {Run} run
 * @param {{moment: number, bytes: number}} place
 */
export function blockAt(run, { moment, bytes }) {
  return run.blocks.find(([offset, size, first, last]) =>
    first <= moment && moment <= last && offset <= bytes && bytes < offset + size
  );
}

/**
 * @param {Plot} plot
 * @param {Run} run
 * @param {RowName[]} names Of each row of the table.
 */
export function drawHeap(plot, run, names) {
  const pen = plot.start(state.low, state.high, run.steps / run.moments.length);
  const paints = new Map(run.roles.map(({ id }) => [id, plot.paintOf(id)]));
  const card = styleValue("--card");
  pen.fillStyle = plot.paintOf("unattributed");
  for (const crowd of run.crowds.filter(isInView)) pen.fillRect(...boxOf(plot, crowd));
  for (const block of run.blocks.filter(isInView)) {
    const { role, shape } = names[block[4]];
    const [x, y, width, height] = boxOf(plot, block);
    if (height === 0) continue;
    const isWanted = (!state.role || state.role === role) && state.matches[block[4]] !== false;
    pen.globalAlpha = isWanted ? 1 : 0.15;
    pen.fillStyle = paints.get(role) ?? card;
    // A hair's gap tells neighbours apart, where there is room for one.
    pen.fillRect(x, y, width > 4 ? width - 0.7 : width, height > 3 ? height - 0.7 : height);
    if (!isWanted || height < 20 || width < 60) continue;
    const length = pen.measureText(shape).width + 16;
    if (length < width) plot.label(shape, x + length / 2, y + height / 2, styleValue("--text"));
  }
  pen.globalAlpha = 1;
  pen.strokeStyle = styleValue("--faint");
  pen.strokeRect(
    plot.left - 0.5,
    plot.top - 0.5,
    plot.right - plot.left + 1,
    plot.bottom - plot.top + 1,
  );
}

/**
 * The chosen moment, and an outline round each place that the marked buffer has.
 * @param {Plot} plot
 * @param {Run} run
 * @param {number} row
 */
export function markHeap(plot, run, row) {
  const pen = plot.startOverlay();
  pen.strokeStyle = styleValue("--text");
  pen.lineWidth = 2;
  for (const block of run.blocks) {
    if (block[4] === row && isInView(block)) pen.strokeRect(...boxOf(plot, block));
  }
}
