// Records verdicts by key or button, for the source of a source page or the current card of a gallery.

import { createElement, fetchJson } from "./common.js";

const ISO_DATE_LENGTH = "YYYY-MM-DD".length;

const verdictForm = document.querySelector("#verdict-form"); // absent on a release's pages
const sourceHeading = document.querySelector("h1[data-name]"); // present only on a source page
const cards = sourceHeading ? [] : [...document.querySelectorAll(".card")];
let currentIndex = 0;

function moveFocus(offset) {
  currentIndex = Math.min(Math.max(currentIndex + offset, 0), cards.length - 1);
  cards[currentIndex]?.focus();
}

function createHistoryItem(entry) {
  const summary = [entry.verdict ?? "withdrawn", entry.tag, entry.note].filter(Boolean).join(" · ");
  return createElement("li", {}, `${entry.noted_at.slice(0, ISO_DATE_LENGTH)} ${entry.author}: ${summary}`);
}

/** Submit `action`, which is a verdict or "undo", with the form's tag, note and author. */
async function submitVerdict(action) {
  const target = sourceHeading ?? cards[currentIndex];
  if (!target || !verdictForm.reportValidity()) return;
  const { tag, note, author } = Object.fromEntries(new FormData(verdictForm));
  const { survey, name } = target.dataset;
  const verdict = action === "undo" ? null : action;
  localStorage.author = author;
  if (verdict) moveFocus(1); // before the response, so that the next key applies to the next card
  const verdictHistory = await fetchJson("/api/live/verdicts", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ survey, name, verdict, tag, note, author }),
  });
  if (!verdictHistory) {
    target.focus();
    return;
  }
  target.dataset.verdict = verdict ?? "";
  if (verdictForm.elements.note.value === note) verdictForm.elements.note.value = "";
  document.querySelector("#history")?.replaceChildren(...verdictHistory.map(createHistoryItem));
}

const keyHandlers = { j: () => moveFocus(1), k: () => moveFocus(-1) };

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (!event.target.matches("input, select, textarea")) {
    if (!keyHandlers[event.key]) return;
    event.preventDefault();
    keyHandlers[event.key]();
  } else if (verdictForm?.contains(event.target) && ["Enter", "Escape"].includes(event.key)) {
    event.preventDefault();
    event.target.blur();
    moveFocus(0);
  }
}

if (verdictForm) {
  const { author, note, tag } = verdictForm.elements;
  author.value = localStorage.author ?? author.value;
  for (const button of verdictForm.querySelectorAll("button")) {
    button.onclick = () => submitVerdict(button.value);
    keyHandlers[button.value[0]] = button.onclick; // the shortcut is the verdict's first letter
  }
  keyHandlers.t = () => tag.focus();
  keyHandlers.n = () => note.focus();
}
cards.forEach((card, index) => {
  card.onfocus = () => {
    currentIndex = index;
  };
});
cards[0]?.focus({ preventScroll: true });
document.addEventListener("keydown", handleKeyDown);
