// A framework's tensors over the run, stacked by kind.
import {
  byteGrid,
  choice,
  clamp,
  duration,
  el,
  most,
  number,
  onWidth,
  put,
  roundInterval,
  section,
  showTip,
  size,
  sum,
  svg,
  swatch,
  tipLine,
} from "./dom.js";

// From the bottom of the stack upwards: the longer that a kind lives, the lower it lies.
export const kindNames = [
  "parameter",
  "buffer",
  "optimizer",
  "gradient",
  "other",
  "activation",
  "temporary",
];
export const kindClass = (kind) => `kind-${kind ?? "unknown"}`;

const kindPlot = { left: 62, top: 18, height: 210, axis: 24 };

// Gives each sample a place on the axis of steps. The samples of one step are spread evenly over it.
function placesInSteps(steps) {
  const counts = new Map();
  for (const step of steps) counts.set(step, (counts.get(step) ?? 0) + 1);
  const seen = new Map();
  return steps.map((step) => {
    seen.set(step, (seen.get(step) ?? -1) + 1);
    return step + seen.get(step) / counts.get(step);
  });
}

function axesOf(history, steps) {
  // The first step includes the making of the model. Whatever follows the last step is "after".
  const stepName = (step) => (step > steps ? "after" : `step ${number(step)}`);
  return [
    steps > 0 && { label: "Steps", places: placesInSteps(history.step), name: stepName, least: 1 },
    { label: "Events", places: history.event, name: number, least: 1 },
    { label: "Time", places: history.time_s, name: duration, least: 1e-6 },
  ].filter(Boolean);
}

class KindChart {
  constructor(history, steps) {
    this.history = history;
    this.steps = steps;
    this.kinds = kindNames.filter((kind) => history.kinds[kind].some((bytes) => bytes > 0));
    this.totals = history.event.map((_, at) => sum(this.kinds, (it) => this.bytes(it, at)));
    this.topBytes = 1.06 * most(this.totals, (bytes) => bytes) || 1;
    const axes = axesOf(history, steps);
    this.axis = axes[0];
    this.tip = el("div.tip", { hidden: "" });
    this.chart = el("div.chart", {
      role: "img",
      "aria-label": "Tensors by kind",
      onpointermove: (event) => this.pointAt(event),
      onpointerleave: () => {
        this.tip.hidden = true;
      },
    });
    const chooser = choice("Axis", axes, this.axis, (axis) => {
      this.axis = axis;
      this.draw();
    });
    const keys = this.kinds.toReversed().map((kind) => swatch(kindClass(kind), kind));
    const toolbar = el("div.toolbar", null, keys, el("span.range"), chooser);
    this.element = el("div", null, toolbar, this.chart);
    onWidth(this.chart, () => this.draw());
  }

  bytes(kind, at) {
    return this.history.kinds[kind][at] ?? 0;
  }

  x(place) {
    const share = (place - this.from) / (this.to - this.from);
    return kindPlot.left + clamp(share, 0, 1) * (this.widthPx - kindPlot.left);
  }

  y(bytes) {
    return kindPlot.top + kindPlot.height * (1 - bytes / this.topBytes);
  }

  grid() {
    const parts = byteGrid(this.topBytes, kindPlot.left, this.widthPx, (bytes) => this.y(bytes));
    const rough = ((this.to - this.from) * 80) / Math.max(this.widthPx - kindPlot.left, 80);
    const interval = Math.max(roundInterval(rough), this.axis.least);
    for (let tick = Math.ceil(this.from / interval); tick * interval < this.to; tick += 1) {
      const [x, y] = [this.x(tick * interval), this.y(0)];
      if (x > this.widthPx - 40) break;
      parts.push(
        svg("path", { class: "grid", d: `M${x} ${y}v18` }),
        svg("text", { class: "place", x: x + 4, y: y + 16 }, this.axis.name(tick * interval)),
      );
    }
    return parts;
  }

  // Each area reaches down to zero, so the highest is painted first.
  areas() {
    const { places } = this.axis;
    const levels = places.map(() => 0);
    const areas = this.kinds.map((kind) => {
      const outline = places.map((_, at) => {
        levels[at] += this.bytes(kind, at);
        return `V${this.y(levels[at])}H${this.x(places[at + 1] ?? this.to)}`;
      });
      const d = `M${kindPlot.left} ${this.y(0)}${outline.join("")}V${this.y(0)}Z`;
      return svg("path", { class: `area ${kindClass(kind)}`, d });
    });
    return areas.reverse();
  }

  draw() {
    const { places } = this.axis;
    this.widthPx = this.chart.clientWidth;
    this.from = places[0];
    this.to = places.at(-1) + ((places.at(-1) - this.from) / places.length || this.axis.least);
    const highest = this.totals.indexOf(most(this.totals, (bytes) => bytes));
    const [cx, cy] = [this.x(places[highest]), this.y(this.totals[highest])];
    const isLeft = cx > this.widthPx - 150;
    const beside = {
      x: cx + (isLeft ? -9 : 9),
      y: cy - 5,
      "text-anchor": isLeft ? "end" : "start",
    };
    const picture = svg(
      "svg",
      { width: this.widthPx, height: kindPlot.top + kindPlot.height + kindPlot.axis },
      this.grid(),
      this.areas(),
      svg("circle", { class: "peak", cx, cy, r: 4 }),
      svg("text", { class: "label", ...beside }, `Peak ${size(this.totals[highest])}`),
    );
    this.tip.hidden = true;
    put(this.chart, picture, this.tip);
  }

  pointAt(event) {
    const px = event.clientX - this.chart.getBoundingClientRect().left;
    const at = Math.max(
      this.axis.places.findLastIndex((place) => this.x(place) <= px),
      0,
    );
    const step = this.history.step[at];
    const when = step <= this.steps ? `In step ${step}` : `At ${duration(this.history.time_s[at])}`;
    const kinds = this.kinds.toReversed();
    const lines = kinds.map((it) => tipLine(swatch(kindClass(it), it), this.bytes(it, at)));
    showTip(this.tip, px, this.widthPx, tipLine(when, this.totals[at]), lines);
  }
}

export function kindsSection(ordinal, history, steps) {
  if (!history || history.event.length === 0) return undefined;
  const note = `The tensors of GPU ${ordinal}. An event is one allocation or one free.`;
  return section("Kinds", note, new KindChart(history, steps).element);
}
