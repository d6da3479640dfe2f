// Ties the two charts to the pointer, the keyboard and each other.
/** @import { Run } from "./data.js" */
/** @import { RowName } from "./heap.js" */
import { sizeText } from "./data.js";
import { make, onClick, one, swatch } from "./dom.js";
import { blockAt, drawHeap, markHeap } from "./heap.js";
import { Plot } from "./plot.js";
import { choose, state, watch } from "./state.js";
import { bandAt, drawTimeline, markTimeline } from "./timeline.js";

/**
 * @param {Run} run
 * @param {number} middle
 * @param {number} wanted How many moments to show.
 */
function zoom(run, middle, wanted) {
  const width = Math.min(Math.max(Math.round(wanted), 4), run.moments.length);
  const from = Math.min(Math.max(Math.round(middle - width / 2), 0), run.moments.length - width);
  const moment = Math.min(Math.max(state.moment, from), from + width - 1);
  choose({ from, to: from + width, moment });
}

/**
 * @param {Run} run
 * @param {number} moment
 */
function momentText(run, moment) {
  const [step, name, phase] = run.moments[moment];
  return `Step ${step}${phase && `, ${phase}`}${name && `: ${name}`}`;
}

/** @param {Run} run */
function showMoment(run) {
  const [, , , live, free] = run.moments[state.moment];
  const text = momentText(run, state.moment) + (state.moment === run.peak ? " (the peak)" : "");
  one("#now", HTMLElement).replaceChildren(
    make("strong", "", `${sizeText(live)} live`),
    `, and ${sizeText(free)} of the heap free. `,
    make("span", "faint", text),
  );
  const slider = one("#moment", HTMLInputElement);
  Object.assign(slider, { min: state.from, max: state.to - 1, value: state.moment });
  slider.ariaValueText = `${text}, ${sizeText(live)} live`;
}

/** @param {Run} run */
function setUpLegend(run) {
  const visible = run.heap / 1000;
  for (const role of run.roles) {
    if (role.temporaries.every((bytes) => role.lasting + bytes < visible)) continue;
    const amount = make("data", "faint");
    const button = make("button", "plain", swatch(role.id), `${role.name} `, amount);
    button.addEventListener("click", () => choose({ role: state.role === role.id ? "" : role.id }));
    const item = one("#legend", HTMLElement).appendChild(make("li", "", button));
    const onlyLasts = role.temporaries.every((bytes) => bytes === 0);
    watch(["moment", "role", "withLasting"], () => {
      item.hidden = onlyLasts && !state.withLasting;
      amount.value = String(bandAt(role, state.moment));
      amount.textContent = sizeText(bandAt(role, state.moment));
      button.ariaPressed = String(state.role === role.id);
    });
  }
}

/**
 * A click chooses a moment, and a drag zooms.
 * @param {Plot} plot
 * @param {Run} run
 * @param {(place: {moment: number, bytes: number}) => {lines: string[], row: number}} describe
 */
function followPointer(plot, run, describe) {
  const { element } = plot;
  const zoomsOffsets = element.id === "heap";
  const tip = one("#tip", HTMLElement);
  const brush = element.appendChild(make("div", "brush"));
  /** @type {PointerEvent | null} */
  let press = null;
  /** @param {PointerEvent} event */
  const dragged = (event) => {
    if (!press || Math.abs(event.clientX - press.clientX) < 8) return null;
    const ends = [plot.placeOf(press).moment, plot.placeOf(event).moment];
    const heights = zoomsOffsets && Math.abs(event.clientY - press.clientY) >= 8
      ? [plot.placeOf(press).bytes, plot.placeOf(event).bytes]
      : [plot.least, plot.most];
    return {
      from: Math.min(...ends),
      to: Math.max(...ends) + 1,
      low: Math.min(...heights),
      high: Math.max(...heights),
    };
  };
  const rest = () => {
    press = null;
    tip.hidden = true;
    brush.style.width = "0";
    choose({ pointedRow: -1 });
  };
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    press = event;
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    const { from, to, low, high } = dragged(event) ?? { from: 0, to: 0, low: 0, high: 0 };
    brush.style.top = `${plot.y(high)}px`;
    brush.style.height = `${plot.y(low) - plot.y(high)}px`;
    brush.style.left = `${plot.x(from)}px`;
    brush.style.width = `${plot.x(to) - plot.x(from)}px`;
    const { lines, row } = describe(plot.placeOf(event));
    tip.replaceChildren(...lines.map((line) => make("div", "", line)));
    tip.hidden = false;
    const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.translate = `${Math.min(event.clientX + 14, room)}px ${event.clientY + 18}px`;
    choose({ pointedRow: row });
  });
  element.addEventListener("pointerup", (event) => {
    const span = dragged(event);
    const place = plot.placeOf(event);
    const { row } = describe(place);
    if (span && zoomsOffsets && span.high > span.low) choose({ low: span.low, high: span.high });
    if (span) zoom(run, (span.from + span.to) / 2, span.to - span.from);
    else if (press) choose({ moment: place.moment, chosenRow: row < 0 ? state.chosenRow : row });
    rest();
  });
  element.addEventListener("pointerleave", rest);
  element.addEventListener("pointercancel", rest);
}

/**
 * @param {Run} run
 * @param {(RowName & {source: string, roleName: string})[]} names Of each row of the table.
 */
export function setUpCharts(run, names) {
  // What lasts goes at the bottom, where nothing moves it.
  run.roles.sort((a, b) =>
    Number(b.lasting > b.temporaries[run.peak]) - Number(a.lasting > a.temporaries[run.peak])
  );
  const timeline = new Plot("#timeline", run.phases.length > 0 ? 42 : 20);
  const heap = new Plot("#heap", 8);
  watch(["from", "to", "role", "looks", "withLasting"], () => drawTimeline(timeline, run));
  watch(
    ["from", "to", "low", "high", "role", "looks", "matches"],
    () => drawHeap(heap, run, names),
  );
  watch(["from", "to", "low", "high", "looks", "moment", "chosenRow", "pointedRow"], () => {
    const row = state.pointedRow >= 0 ? state.pointedRow : state.chosenRow;
    markTimeline(timeline, run, row);
    markHeap(heap, run, row);
  });
  watch(["from", "to", "moment"], () => showMoment(run));
  setUpLegend(run);
  new ResizeObserver(() => choose({ looks: state.looks + 1 })).observe(timeline.element);

  followPointer(timeline, run, ({ moment, bytes }) => {
    let top = 0;
    const role = run.roles.find((role) => (top += bandAt(role, moment)) > bytes);
    const band = role ? [`${role.name}: ${sizeText(bandAt(role, moment))}`] : [];
    const live = `${sizeText(run.moments[moment][3])} live in all`;
    return { lines: [...band, live, momentText(run, moment)], row: -1 };
  });
  followPointer(heap, run, (place) => {
    const block = blockAt(run, place);
    if (!block) return { lines: [momentText(run, place.moment)], row: -1 };
    const [offset, size, , , row] = block;
    const { shape, roleName, source } = names[row];
    const lines = [shape, `${sizeText(size)} of ${roleName}, at ${sizeText(offset)}`, source];
    return { lines, row };
  });

  const slider = one("#moment", HTMLInputElement);
  slider.addEventListener("input", () => choose({ moment: slider.valueAsNumber }));
  const lasting = one("#lasting", HTMLInputElement);
  lasting.addEventListener("change", () => choose({ withLasting: lasting.checked }));
  onClick("#zoom-in", () => zoom(run, state.moment, (state.to - state.from) / 2));
  onClick("#zoom-out", () => zoom(run, state.moment, (state.to - state.from) * 2));
  onClick("#zoom-all", () => choose({ from: 0, to: run.moments.length, low: 0, high: run.heap }));
  onClick("#to-peak", () => {
    choose({ moment: run.peak });
    zoom(run, run.peak, state.to - state.from);
  });
}
