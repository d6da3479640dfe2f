/** @import { Run } from "./data.js" */
/** @import { Plot } from "./plot.js" */
import { sizeText } from "./data.js";
import { styleValue } from "./plot.js";
import { state } from "./state.js";

/**
 * The height of a role's band.
 * @param {Run["roles"][number]} role
 * @param {number} moment
 */
export function bandAt(role, moment) {
  return (state.withLasting ? role.lasting : 0) + role.temporaries[moment];
}

/**
 * @param {Plot} plot
 * @param {Run} run
 */
function drawPhases(plot, run) {
  const pen = plot.picture;
  pen.textAlign = "center";
  for (const [name, first, last] of run.phases) {
    const [left, right] = [plot.x(first), plot.x(last + 1)];
    if (right - left < 2) continue;
    pen.fillStyle = styleValue("--well");
    pen.fillRect(left, 0, right - left - 2, 20);
    pen.fillStyle = styleValue("--text");
    const text = [name, name[0]].find((text) => pen.measureText(text).width < right - left - 4);
    pen.fillText(text ?? "", (left + right) / 2 - 1, 11);
  }
}

/**
 * @param {Plot} plot
 * @param {Run} run
 */
export function drawTimeline(plot, run) {
  const peak = run.roles.reduce((sum, role) => sum + bandAt(role, run.peak), 0);
  // A capacity far above the peak would flatten all that there is to see.
  const capacity = state.withLasting && (run.capacity ?? 0) < 2 * peak ? run.capacity : null;
  const pen = plot.start(0, 1.1 * Math.max(peak, capacity ?? 0), run.steps / run.moments.length);
  const tops = run.moments.map(() => 0);
  for (const role of run.roles) {
    const band = new Path2D();
    for (let i = state.to - 1; i >= state.from; i--) {
      band.lineTo(plot.x(i + 1), plot.y(tops[i]));
      band.lineTo(plot.x(i), plot.y(tops[i]));
    }
    for (let i = state.from; i < state.to; i++) {
      tops[i] += bandAt(role, i);
      band.lineTo(plot.x(i), plot.y(tops[i]));
      band.lineTo(plot.x(i + 1), plot.y(tops[i]));
    }
    pen.globalAlpha = !state.role || state.role === role.id ? 1 : 0.2;
    pen.fillStyle = plot.paintOf(role.id);
    pen.fill(band);
  }
  pen.globalAlpha = 1;
  drawPhases(plot, run);

  const peakX = plot.x(run.peak + 0.5);
  if (capacity) {
    pen.fillStyle = styleValue("--card");
    pen.fillRect(plot.left, plot.y(capacity) - 1.5, plot.right - plot.left, 3);
    pen.strokeStyle = styleValue("--bad");
    pen.lineWidth = 1.5;
    pen.setLineDash([6, 4]);
    pen.stroke(new Path2D(`M${plot.left} ${plot.y(capacity)}H${plot.right}`));
    const x = peakX > (plot.left + plot.right) / 2 ? plot.left : plot.right;
    plot.label(`capacity ${sizeText(capacity)}`, x, plot.y(capacity) - 10, pen.strokeStyle);
  }
  if (run.peak >= state.from && run.peak < state.to) {
    const text = styleValue("--text");
    plot.label(`peak ${sizeText(peak)}`, peakX, plot.top - 9, text);
    pen.fill(new Path2D(`M${peakX} ${plot.y(peak)}l-5 -8h10z`));
  }
}

/**
 * The chosen moment, and under the axis, when the marked buffer is live.
 * @param {Plot} plot
 * @param {Run} run
 * @param {number} row
 */
export function markTimeline(plot, run, row) {
  const pen = plot.startOverlay();
  const levels = run.levels[row] ?? [];
  pen.fillStyle = styleValue("--text");
  levels.forEach(([from, count], i) => {
    const end = levels[i + 1]?.[0] ?? run.moments.length;
    if (count === 0 || end <= state.from || from >= state.to) return;
    pen.fillRect(plot.x(from), plot.bottom + 2, Math.max(plot.x(end) - plot.x(from), 1), 4);
  });
}
