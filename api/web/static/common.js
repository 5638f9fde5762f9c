// Constants and functions that the pages' scripts have in common.

export const DATA_COLOUR = "#22262b";
export const MODEL_COLOUR = "#d1495b";
export const MUTED_COLOUR = "#9aa5b1";
export const PLOTLY_CONFIG = { responsive: true, displaylogo: false, scrollZoom: false, showSendToCloud: false };

const release = document.body.dataset.release;

/** Return the URL of a page of the current release, with the query `parameters`. */
export function buildPageUrl(page, parameters) {
  return `/r/${release}/${page}?${new URLSearchParams(parameters)}`;
}

/** Return the URL of a JSON API endpoint of the current release, with the query `parameters`. */
export function buildApiUrl(endpoint, parameters) {
  return `/api/${release}/${endpoint}?${new URLSearchParams(parameters)}`;
}

/** Fetch and parse JSON. On failure, display the error at the top of the page and return undefined. */
export async function fetchJson(url, options) {
  const errorBanner = document.querySelector(".error");
  try {
    const response = await fetch(url, options);
    const body = await response.json();
    if (!response.ok) throw new Error(body.detail);
    errorBanner.hidden = true;
    return body;
  } catch (error) {
    errorBanner.textContent = error.message;
    errorBanner.hidden = false;
    errorBanner.scrollIntoView({ block: "nearest" });
  }
}

/** Create a DOM element with `properties` and `children`. A string child is text, never HTML. */
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Escape `text` for a Plotly label, in which some HTML is interpreted. */
export function escapeLabel(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}
