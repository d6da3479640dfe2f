// A chart of bytes against moments: a picture, and over it a second canvas for what moves.
import { units } from "./data.js";
import { all, one, swatch } from "./dom.js";
import { state } from "./state.js";

/**
 * @param {string} name
 * @param {Element} element
 */
export function styleValue(name, element = document.body) {
  return getComputedStyle(element).getPropertyValue(name).trim();
}

/**
 * 1, 2 or 5 times a power of ten, which parts `most` into at most so many.
 * @param {number} most
 * @param {number} count
 */
function roundStep(most, count) {
  const power = 10 ** Math.floor(Math.log10(most / count));
  return power * ([1, 2, 5].find((times) => most / (power * times) <= count) ?? 10);
}

/** @param {HTMLCanvasElement} canvas */
function penOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

export class Plot {
  left = 62;
  right = 0;
  bottom = 0;
  least = 0; // the bytes at the bottom
  most = 1; // and at the top

  /**
   * @param {string} selector
   * @param {number} top Room above, in pixels.
   */
  constructor(selector, top) {
    this.element = one(selector, HTMLElement);
    this.top = top;
    const [picture, overlay] = all("canvas", HTMLCanvasElement, this.element);
    this.picture = penOf(picture);
    this.overlay = penOf(overlay);
  }

  /** @param {CanvasRenderingContext2D} pen */
  clear(pen) {
    const { clientWidth, clientHeight } = this.element;
    pen.canvas.width = Math.round(clientWidth * devicePixelRatio);
    pen.canvas.height = Math.round(clientHeight * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${styleValue("font-family")}`;
    pen.textBaseline = "middle";
    this.right = clientWidth - 1;
    this.bottom = clientHeight - 22;
    return pen;
  }

  /** @param {number} moment Its left edge. */
  x(moment) {
    const share = (moment - state.from) / (state.to - state.from);
    return this.left + (this.right - this.left) * Math.min(Math.max(share, 0), 1);
  }

  /** @param {number} bytes */
  y(bytes) {
    const share = (bytes - this.least) / (this.most - this.least);
    return this.bottom - (this.bottom - this.top) * Math.min(Math.max(share, 0), 1);
  }

  /** @param {MouseEvent} event */
  placeOf(event) {
    const box = this.element.getBoundingClientRect();
    const across = (event.clientX - box.left - this.left) / (this.right - this.left);
    const up = (this.bottom - (event.clientY - box.top)) / (this.bottom - this.top);
    const moment = Math.floor(state.from + across * (state.to - state.from));
    return {
      moment: Math.min(Math.max(moment, state.from), state.to - 1),
      bytes: this.least + (this.most - this.least) * Math.min(Math.max(up, 0), 1),
    };
  }

  /**
   * A role's colour and hatching, as the style sheet has them.
   * @param {string} role
   */
  paintOf(role) {
    const sample = this.element.appendChild(swatch(role));
    const colour = styleValue("background-color", sample);
    const isHatched = styleValue("background-image", sample) !== "none";
    sample.remove();
    if (!isHatched) return colour;
    const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
    const pen = penOf(tile);
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 6, 6);
    pen.strokeStyle = styleValue("--hatch");
    pen.lineWidth = 1.5;
    pen.stroke(new Path2D("M-1 1L1 -1M0 6L6 0M5 7L7 5"));
    return this.picture.createPattern(tile, "repeat") ?? colour;
  }

  /**
   * Starts the picture afresh, with its axes.
   * @param {number} least
   * @param {number} most
   * @param {number} stepsPerMoment
   */
  start(least, most, stepsPerMoment) {
    const pen = this.clear(this.picture);
    this.least = least;
    this.most = Math.max(most, least + 1);
    const [faint, line] = [styleValue("--faint"), styleValue("--line")];
    const unit = Math.max(Math.floor(Math.log2(this.most / 2) / 10), 0);
    const rise = roundStep((this.most - least) / 1024 ** unit, 5);
    pen.textAlign = "right";
    for (
      let i = Math.ceil(least / rise / 1024 ** unit);
      i * rise * 1024 ** unit <= this.most;
      i++
    ) {
      const y = Math.round(this.y(i * rise * 1024 ** unit));
      pen.fillStyle = line;
      pen.fillRect(this.left, y, this.right - this.left, 1);
      pen.fillStyle = faint;
      pen.fillText(i ? `${+(i * rise).toFixed(3)} ${units[unit]}` : "0", this.left - 6, y);
    }
    pen.fillText("step", this.left - 14, this.bottom + 14);
    pen.textAlign = "center";
    const [first, end] = [state.from * stepsPerMoment, state.to * stepsPerMoment];
    const stride = Math.max(roundStep(end - first, Math.max((this.right - this.left) / 80, 2)), 1);
    for (let step = Math.ceil(first / stride) * stride; step < end; step += stride) {
      const x = this.x(step / stepsPerMoment + 0.5);
      if (x < this.right - 20) pen.fillText(String(step), x, this.bottom + 14);
    }
    return pen;
  }

  /** Starts the overlay afresh, with a line at the chosen moment. */
  startOverlay() {
    const pen = this.clear(this.overlay);
    if (state.moment < state.from || state.moment >= state.to) return pen;
    const x = Math.round(this.x(state.moment + 0.5));
    pen.fillStyle = styleValue("--text");
    // Dashed, or it would hide a spike that lasts one step.
    for (let y = this.top; y < this.bottom; y += 8) pen.fillRect(x - 0.75, y, 1.5, 4);
    return pen;
  }

  /**
   * Words on a patch of the background, kept within the chart.
   * @param {string} text
   * @param {number} x Their middle.
   * @param {number} y
   * @param {string} colour
   */
  label(text, x, y, colour) {
    const pen = this.picture;
    const width = pen.measureText(text).width + 8;
    const left = Math.max(Math.min(x - width / 2, this.right - width), this.left);
    pen.fillStyle = styleValue("--card");
    pen.fillRect(left, y - 8, width, 16);
    pen.fillStyle = colour;
    pen.textAlign = "left";
    pen.fillText(text, left + 4, y);
  }
}
