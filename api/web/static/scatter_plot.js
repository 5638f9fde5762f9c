// Draws the t-SNE map or the BPT diagram. The page's URL records the colour property and the axis limits.

import {
  buildApiUrl, buildPageUrl, createElement, escapeLabel, fetchJson, DATA_COLOUR, MUTED_COLOUR, PLOTLY_CONFIG,
} from "./common.js";

const MAX_CARDS = 48;
const PERCENTILE_COLOUR_RANGE = [80, 100];
const COLOUR_RANGE_QUANTILES = [0.02, 0.98];
const COLOUR_SCALE = [[0, "#c5d3da"], [0.5, "#3f9aa8"], [0.85, "#edae49"], [1, "#c03546"]];
const AXIS_LIMIT_DIGITS = 5;
const BPT_AXIS_TITLES = { x: "log [N II] / Hα", y: "log [O III] / Hβ" };
// Each demarcation line is y = BPT_COEFFICIENT / (x - asymptote) + offset.
const BPT_COEFFICIENT = 0.61;
const BPT_LINES = [
  { name: "Kauffmann et al. 2003", asymptote: 0.05, offset: 1.3, dash: "dash" },
  { name: "Kewley et al. 2001", asymptote: 0.47, offset: 1.19, dash: "solid" },
];
const BPT_LINE_POINT_COUNT = 80;
const BPT_LINE_MIN_X = -2;
const BPT_ASYMPTOTE_MARGIN = 0.28;

const plot = document.querySelector("#scatter-plot");
const { plotType, survey, space, modality } = plot.dataset;
const isBpt = plotType === "bpt";
const colourSelect = document.querySelector("[name=colour]");
const parameters = new URLSearchParams(location.search);

function buildBptLineTrace({ name, asymptote, offset, dash }) {
  const step = (asymptote - BPT_ASYMPTOTE_MARGIN - BPT_LINE_MIN_X) / (BPT_LINE_POINT_COUNT - 1);
  const x = Array.from({ length: BPT_LINE_POINT_COUNT }, (_, index) => BPT_LINE_MIN_X + index * step);
  const y = x.map((logRatio) => BPT_COEFFICIENT / (logRatio - asymptote) + offset);
  return { x, y, name, mode: "lines", hoverinfo: "skip", line: { color: DATA_COLOUR, width: 1, dash } };
}

function buildSourceTrace(points) {
  const sortedValues = points.colour.filter((value) => value !== null); // the server sorts by colour
  const [cmin, cmax] = colourSelect.value === "percentile"
    ? PERCENTILE_COLOUR_RANGE
    : COLOUR_RANGE_QUANTILES.map((quantile) => sortedValues[Math.floor(quantile * sortedValues.length)]);
  return {
    x: points.x,
    y: points.y,
    customdata: points.name,
    text: points.name.map(escapeLabel),
    mode: "markers",
    showlegend: false,
    hovertemplate: "%{text}<br>%{marker.color:.4g}<extra></extra>",
    marker: {
      size: 6,
      color: sortedValues.length ? points.colour : MUTED_COLOUR,
      cmin,
      cmax,
      colorbar: { title: { text: colourSelect.value }, thickness: 12, len: 0.8 },
      colorscale: COLOUR_SCALE,
    },
  };
}

function buildAxisLayout(axisName) {
  const limits = [parameters.get(`${axisName}_min`), parameters.get(`${axisName}_max`)];
  return {
    title: { text: isBpt ? BPT_AXIS_TITLES[axisName] : "" },
    zeroline: false,
    showgrid: isBpt,
    showticklabels: isBpt,
    range: parameters.has(`${axisName}_min`) ? limits.map(Number) : undefined,
  };
}

async function drawPlot() {
  parameters.set("survey", survey);
  parameters.set("space", space);
  parameters.set("colour", colourSelect.value);
  history.replaceState(null, "", `?${parameters}`);
  const points = await fetchJson(buildApiUrl(`points/${plotType}`, parameters));
  if (!points) return;
  const traces = [buildSourceTrace(points), ...(isBpt ? BPT_LINES.map(buildBptLineTrace) : [])];
  const layout = {
    margin: { l: 50, r: 10, t: 25, b: 40 },
    dragmode: plot.layout?.dragmode ?? "lasso",
    hovermode: "closest",
    legend: { orientation: "h", y: 1.05 },
    xaxis: buildAxisLayout("x"),
    yaxis: buildAxisLayout("y"),
  };
  await Plotly.react(plot, traces, layout, { ...PLOTLY_CONFIG, displayModeBar: true });
}

function createCard(name) {
  const src = buildApiUrl("thumbnail", { survey, name, modality });
  const thumbnail = createElement("img", { className: modality, alt: "", src });
  const href = buildPageUrl("source", { survey, name });
  return createElement("a", { className: "card", href }, thumbnail, createElement("strong", {}, name));
}

function openClickedSource({ points }) {
  location.assign(buildPageUrl("source", { survey, name: points[0].customdata }));
}

function showSelection(selection) {
  const names = (selection?.points ?? []).map((point) => point.customdata).reverse();
  const limitNotice = names.length > MAX_CARDS ? `; showing the ${MAX_CARDS} with the highest ${colourSelect.value}` : "";
  document.querySelector("#selection-summary").textContent = `${names.length} selected${limitNotice}.`;
  document.querySelector("#selected-sources").replaceChildren(...names.slice(0, MAX_CARDS).map(createCard));
}

function handleZoom(layoutChanges) {
  if (!Object.keys(layoutChanges).some((key) => key.includes("range"))) return;
  for (const axisName of ["x", "y"]) {
    const { autorange, range } = plot.layout[`${axisName}axis`];
    [`${axisName}_min`, `${axisName}_max`].forEach((parameter, index) => {
      if (autorange) parameters.delete(parameter);
      else parameters.set(parameter, range[index].toPrecision(AXIS_LIMIT_DIGITS));
    });
  }
  drawPlot();
}

await drawPlot();
colourSelect.onchange = drawPlot;
plot.on("plotly_click", openClickedSource);
plot.on("plotly_selected", showSelection);
plot.on("plotly_relayout", handleZoom);
