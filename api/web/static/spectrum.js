// Draws each spectrum above its residual. Pixels are binned to suit the visible range, so zooming adds detail.

import { escapeLabel, fetchJson, DATA_COLOUR, MODEL_COLOUR, MUTED_COLOUR, PLOTLY_CONFIG } from "./common.js";

const VISIBLE_BIN_COUNT = 1000;
const MAX_ERROR_RATIO = 3; // to the median error, for a bin that sets the flux axis
const LABEL_HEADROOM_FRACTION = 0.2; // of the flux range
const MIN_LABEL_GAP_FRACTION = 1 / 90; // of the visible wavelength range

/** Return the mean of `getValue(index)` over `indices`; NaN if there are none or a value is missing. */
function computeMean(indices, getValue) {
  return indices.reduce((sum, index) => sum + (getValue(index) ?? NaN), 0) / indices.length;
}

/** Bin the entire spectrum so that about VISIBLE_BIN_COUNT bins lie within a wavelength range. */
function binSpectrum({ wavelength, flux, error, model }, [minWavelength, maxWavelength]) {
  const visibleCount = wavelength.filter((value) => value >= minWavelength && value <= maxWavelength).length;
  const binSize = Math.max(1, Math.round(visibleCount / VISIBLE_BIN_COUNT));
  const bins = { wavelength: [], flux: [], error: [], model: [], residual: [] };
  for (let start = 0; start < flux.length; start += binSize) {
    const indices = Array.from({ length: binSize }, (_, offset) => start + offset);
    const goodIndices = indices.filter((index) => flux[index] != null);
    const meanFlux = computeMean(goodIndices, (index) => flux[index]);
    const meanModel = computeMean(goodIndices, (index) => model?.[index]);
    const meanError = Math.sqrt(computeMean(goodIndices, (index) => error[index] ** 2) / goodIndices.length);
    bins.wavelength.push(computeMean(goodIndices, (index) => wavelength[index]) || wavelength[start]);
    bins.flux.push(meanFlux);
    bins.error.push(meanError);
    bins.model.push(meanModel);
    bins.residual.push((meanFlux - meanModel) / meanError);
  }
  return bins;
}

/** Return the flux axis's limits. Noisy bins are ignored, or the spectrum's ends would set the scale. */
function computeFluxRange({ flux, error }) {
  const sortedErrors = error.filter(isFinite).sort((a, b) => a - b);
  const medianError = sortedErrors[Math.floor(sortedErrors.length / 2)];
  const lowNoiseFlux = flux.filter((_, index) => error[index] <= MAX_ERROR_RATIO * medianError);
  const minFlux = Math.min(0, ...lowNoiseFlux);
  const maxFlux = Math.max(...lowNoiseFlux);
  return [minFlux, maxFlux + LABEL_HEADROOM_FRACTION * (maxFlux - minFlux)];
}

function buildTraces(bins, hasModel) {
  const buildTrace = (name, y, color) => ({ name, x: bins.wavelength, y, mode: "lines", line: { color, width: 1 } });
  const traces = [buildTrace("error", bins.error, MUTED_COLOUR), buildTrace("data", bins.flux, DATA_COLOUR)];
  if (hasModel) {
    traces.push(buildTrace("model", bins.model, MODEL_COLOUR));
    traces.push({ ...buildTrace("residual", bins.residual, DATA_COLOUR), yaxis: "y2", showlegend: false });
  }
  return traces;
}

/** Return a label for each spectral line that is not too close to one earlier in the list. */
function buildLineLabels(lines, [minWavelength, maxWavelength]) {
  const minGap = MIN_LABEL_GAP_FRACTION * (maxWavelength - minWavelength);
  const isSeparated = (line, index) =>
    lines.slice(0, index).every((earlierLine) => Math.abs(line.wavelength - earlierLine.wavelength) > minGap);
  return lines.filter(isSeparated).map((line) => ({
    x: line.wavelength, y: 1, yref: "paper", xanchor: "right", yanchor: "top",
    text: line.label, textangle: -90, showarrow: false, font: { size: 10 },
  }));
}

function buildLineMarker({ wavelength }) {
  return {
    type: "line", x0: wavelength, x1: wavelength, y0: 0, y1: 1, yref: "paper", layer: "below",
    line: { color: MUTED_COLOUR, width: 1, dash: "dot" },
  };
}

async function drawSpectrum(plot) {
  const spectrum = await fetchJson(plot.dataset.url);
  if (!spectrum) return;
  const hasModel = Boolean(spectrum.model);
  const fullRange = [spectrum.wavelength[0], spectrum.wavelength.at(-1)];
  const initialBins = binSpectrum(spectrum, fullRange);
  const layout = {
    margin: { l: 60, r: 10, t: 25, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.08 },
    xaxis: {
      title: { text: "observed wavelength in air [Å]" },
      range: fullRange,
      showgrid: false,
      anchor: hasModel ? "y2" : "y",
    },
    yaxis: {
      title: { text: escapeLabel(spectrum.flux_unit ?? "flux"), font: { size: 11 } },
      range: computeFluxRange(initialBins),
      domain: [hasModel ? 0.27 : 0, 1],
    },
    yaxis2: { title: { text: "residual / error", font: { size: 11 } }, domain: [0, 0.22] },
    shapes: spectrum.lines.map(buildLineMarker),
    annotations: buildLineLabels(spectrum.lines, fullRange),
  };
  await Plotly.newPlot(plot, buildTraces(initialBins, hasModel), layout, { ...PLOTLY_CONFIG, doubleClick: "reset" });
  plot.on("plotly_relayout", () => {
    const visibleRange = plot.layout.xaxis.range;
    const traces = buildTraces(binSpectrum(spectrum, visibleRange), hasModel);
    Plotly.react(plot, traces, { ...plot.layout, annotations: buildLineLabels(spectrum.lines, visibleRange) });
  });
}

document.querySelectorAll(".spectrum.plot").forEach(drawSpectrum);
