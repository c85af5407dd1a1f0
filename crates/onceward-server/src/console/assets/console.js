// Live updates and keyboard shortcuts. Every page works without them. No value of an action is ever
// parsed here: the server renders it, and reads it back from the form as text.
"use strict";

const POLL_MS = 2000;
// How long a deciding control ignores the pointer after it has appeared or moved.
const SETTLE_MS = 700;
// How long after the last key of a sentence the shortcuts stay off.
const PROSE_MS = 1500;
const DECIDING = "form[data-decides] :is(button, .choice)";
const TEXT_FIELD = "textarea, input:not([type=hidden], [type=radio], [type=checkbox])";
const root = document.documentElement;
const $ = (selector) => document.querySelector(selector);
const shown = (selector) => [...document.querySelectorAll(selector)].filter((element) => element.offsetParent);

// Storage throws where the browser blocks it, and then a setting lasts for one page.
function setting(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`onceward-${name}`, value);
    return localStorage.getItem(`onceward-${name}`);
  } catch {
    return value;
  }
}

root.classList.add("scripted", "settling");
root.dataset.theme = setting("theme") ?? "";

const FORMATS = {
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }),
  axis: new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" }),
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" }),
};

function localiseTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    if (Number.isNaN(date.getTime())) continue;
    time.title = FORMATS.full.format(date);
    if (time.dataset.format) time.textContent = FORMATS[time.dataset.format].format(date);
  }
  for (const label of page.querySelectorAll("[data-clock]")) {
    label.textContent = FORMATS.axis.format(new Date(label.dataset.clock)) + (label.dataset.rest ?? "");
  }
}

// What the reader has typed, ticked or unfolded belongs to them.
const THEIRS = new Set(["value", "checked", "selected", "open"]);
const isKept = (node) => node.dataset?.keep !== undefined;
const identity = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const isControl = old.matches("input:not([type=hidden]), option, details");
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if ((isControl && THEIRS.has(name)) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.nodeName !== "TEXTAREA") morphChildren(old, fresh);
}

// A page that refuses a form fills its fields again, so there the text is the reader's too.
const hasWords = (field) => field.value !== field.defaultValue || (field.value !== "" && $("#refusal") && field.offsetParent);
let unsentBoxes = 0;

// Removes a node. Fields that the reader has written in, or is in, stay behind in a box that belongs to no form.
function retire(node) {
  const focused = document.activeElement;
  const fields = [...(node.querySelectorAll?.(TEXT_FIELD) ?? [])].filter((field) => field === focused || hasWords(field));
  if (node.contains(focused)) muteShortcuts();
  if (fields.length === 0) {
    node.remove();
    return;
  }
  const { selectionStart, selectionEnd } = focused;
  const box = $("#unsent-box").content.firstElementChild.cloneNode(true);
  box.id = `unsent-${++unsentBoxes}`;
  for (const field of fields) {
    const label = document.createElement("label");
    label.className = "field";
    label.append(field.labels[0]?.textContent ?? field.ariaLabel ?? "", field);
    for (const name of ["id", "name", "data-cents", "aria-describedby"]) field.removeAttribute(name);
    box.append(label);
  }
  node.replaceWith(box);
  if (fields.includes(focused)) {
    focused.focus({ preventScroll: true });
    focused.setSelectionRange(selectionStart, selectionEnd);
  }
}

// Nodes that stay are not moved unless their order changed, since a move would take the focus away.
function morphChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) if (!isKept(node)) retire(node);
  const matched = new Set(pairs.map(([old]) => old));
  let place = parent.firstChild;
  for (const [old, node] of pairs) {
    while (place && !matched.has(place)) place = place.nextSibling;
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
    if (old && !isKept(old)) morph(old, node);
  }
}

let leaving = false;
let refreshing = false;
let stale = false;
// An input method loses its half-written word if its field is moved.
let composing = false;

async function refresh() {
  const url = $("#frame")?.dataset.live;
  if (!url || leaving || document.hidden) return;
  stale = refreshing;
  if (refreshing) return;
  refreshing = true;
  let trouble = "";
  try {
    const reply = await fetch(url, { signal: AbortSignal.timeout(30_000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    // The inbox goes on when the request at hand is gone.
    const isWhole = reply.ok || (reply.status === 404 && page.querySelector("#frame"));
    if (reply.status === 404 && !isWhole) trouble = "This no longer exists.";
    else if (page.querySelector("#door")) trouble = "You are signed out. Reload the page to sign in.";
    else if (!isWhole) trouble = "The server has a fault, so this page may be out of date.";
    else if (!leaving && !composing) show(page);
  } catch {
    trouble = "The server cannot be reached, so this page may be out of date.";
  }
  refreshing = false;
  $("#offline").textContent = trouble;
  $("#offline").hidden = !trouble || leaving;
  if (stale) refresh();
}

// A page that is slow to make is asked for less often, so that open tabs cannot pile up on a busy server.
function poll(wait = POLL_MS) {
  setTimeout(async () => {
    const began = performance.now();
    await refresh();
    poll(Math.min(Math.max(POLL_MS, 4 * (performance.now() - began)), 5 * POLL_MS));
  }, wait);
}

function show(page) {
  localiseTimes(page);
  document.title = page.title;
  followingChat(() => {
    morph($("#frame"), page.querySelector("#frame"));
    showDraft();
  });
}

function followingChat(change) {
  const follows = $(".composer") && innerHeight + scrollY >= root.scrollHeight - 80;
  const before = placesOfDeciding();
  change();
  if (follows) scrollTo(0, root.scrollHeight);
  if ([...placesOfDeciding()].some(([control, place]) => before.get(control) !== place)) settle();
}

function placesOfDeciding() {
  const places = new Map();
  for (const control of shown(DECIDING)) {
    const { left, top } = control.getBoundingClientRect();
    places.set(control, `${Math.round(left)} ${Math.round(top)}`);
  }
  return places;
}

let settling = null;

// A click that is already on its way was meant for whatever was in that place before.
function settle() {
  root.classList.add("settling");
  clearTimeout(settling);
  settling = setTimeout(() => root.classList.remove("settling"), SETTLE_MS);
}

// The reply that a model is writing stays until the page has the event that ends it.
const draft = { text: "", endsAt: null };
let stream = null;

function showDraft() {
  const bubble = $("#draft");
  if (!bubble) return;
  if (draft.endsAt !== null && Number($("#chat").dataset.events) > draft.endsAt) {
    Object.assign(draft, { text: "", endsAt: null });
  }
  if (bubble.textContent !== draft.text) bubble.textContent = draft.text;
}

// A browser allows few connections to one host, so a hidden tab gives its stream up.
function listen() {
  stream?.close();
  const url = $("#chat")?.dataset.stream;
  if (!url || document.hidden) return;
  stream = new EventSource(url);
  const reset = () => Object.assign(draft, { text: "", endsAt: null });
  const on = (name, handle) =>
    stream.addEventListener(name, (event) => {
      handle(event.data);
      followingChat(showDraft);
    });
  on("open", reset);
  on("reset", reset);
  on("delta", (data) => {
    if (draft.endsAt !== null) reset();
    draft.text += JSON.parse(data);
  });
  on("replied", (seq) => {
    draft.endsAt = Number(seq);
    refresh();
  });
  on("changed", refresh);
}

function openFold(fold) {
  fold.open = true;
  const field = fold.querySelector("input:not([type=hidden]), textarea, select");
  field?.focus();
  field?.select?.();
}

function step(by) {
  const links = [...document.querySelectorAll(".queue li > a")];
  const at = links.findIndex((link) => link.hasAttribute("aria-current"));
  const nextPage = by > 0 ? $(".queue [rel=next]") : null;
  (links[at < 0 ? 0 : at + by] ?? nextPage)?.click();
}

let mutedUntil = 0;

function muteShortcuts() {
  mutedUntil = performance.now() + PROSE_MS;
}

// Whether leaving the page would lose something that the reader has written.
function hasWriting() {
  return shown(TEXT_FIELD).some((field) => !field.closest(".filters") && hasWords(field));
}

// No shortcut decides: `a` only moves to the button.
function shortcut(key) {
  const target = shown("[data-key]").find((element) => element.dataset.key === key);
  const leaves = key === "j" || key === "k";
  if (leaves && hasWriting()) return false;
  const question = key === "a" && $(".questions :is(input:not([type=hidden]), textarea, select)");
  if (target?.nodeName === "SUMMARY") openFold(target.parentElement);
  else if (target?.nodeName === "A") target.click();
  else if (target || question) (target ?? question).focus();
  else if (leaves) step(key === "j" ? 1 : -1);
  else if (key === "?") $("#help")?.showModal();
  else return false;
  return true;
}

// Prose has letters, spaces, tabs and line breaks, so the only key that decides is Ctrl+Enter or ⌘+Enter.
function keyInDecidingForm(event) {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    const button = target.matches("button") ? target : target.form.querySelector("button:not([hidden])");
    if (!event.repeat && button.matches(":enabled")) target.form.requestSubmit(button);
  } else if (key === "Enter" ? !target.matches("textarea") : key === " " && target.matches("button")) {
    event.preventDefault();
    $("#hint").hidden = false;
  }
}

function keyOutsideField(event) {
  const isMuted = performance.now() < mutedUntil;
  if (!isMuted && setting("shortcuts") !== "off" && shortcut(event.key)) {
    event.preventDefault();
    return;
  }
  // Any other character is part of a sentence, whose next letters are no shortcuts either.
  muteShortcuts();
  if (event.key !== " " && event.target.closest(DECIDING)) event.target.blur();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing || target.closest("dialog")) return;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const fold = target.closest(".fold[open]");
  if (key === "Escape" && fold) {
    fold.open = false;
    fold.querySelector("summary").focus();
  } else if (target.form?.matches("[data-decides]") && (key === "Enter" || key === " ")) {
    keyInDecidingForm(event);
  } else if (key === "Enter" && event.repeat && target.form && !target.matches("textarea")) {
    event.preventDefault();
  } else if (key === "Enter" && target.form && target.matches("textarea")) {
    if (!modified && (event.shiftKey || !target.closest("#composer"))) return;
    event.preventDefault();
    const button = target.form.querySelector("button.primary");
    if (!button?.disabled) target.form.requestSubmit(button);
  } else if (key?.length === 1 && !modified && !event.repeat && !target.matches("input:not(.choice *), textarea, select")) {
    keyOutsideField(event);
  }
});

// Some browsers press a button when Space comes up, whatever became of its going down.
addEventListener("keyup", (event) => {
  if (event.key === " " && event.target.matches(DECIDING)) event.preventDefault();
});

addEventListener("focusout", () => $("#hint")?.setAttribute("hidden", ""));
addEventListener("compositionstart", () => (composing = true));
addEventListener("compositionend", () => (composing = false));

const ACTIONS = {
  help: () => $("#help").showModal(),
  copy: async (button) => {
    const source = button.previousElementSibling;
    getSelection().selectAllChildren(source);
    await navigator.clipboard?.writeText(source.textContent).catch(() => {});
  },
  theme: () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = setting("theme", next === system ? "" : next);
  },
};

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second half of a double click must not land on the next request's button.
  if (button?.form && event.detail > 1) event.preventDefault();
  ACTIONS[button?.dataset.action]?.(button);
  const fold = event.target.closest(".fold > summary")?.parentElement;
  if (fold && !fold.open) {
    event.preventDefault();
    openFold(fold);
  }
});

// Sending one form loads a new page, which must not cost the text in the others. `kept` has that text until its
// field shows again. `sent` has the form's own, in case it only leads to an error or to the sign-in.
function stored(name, texts) {
  try {
    if (texts) sessionStorage.setItem(`onceward-${name}`, JSON.stringify(texts));
    return JSON.parse(sessionStorage.getItem(`onceward-${name}`)) ?? {};
  } catch {
    return {};
  }
}

const formFields = () =>
  [...document.querySelectorAll(TEXT_FIELD)].filter((field) => field.form?.method === "post" && field.type !== "password");
const placeOf = (field) => `${field.form.getAttribute("action").split("?")[0]} ${field.name}`;

function keepWriting(sentForm) {
  const signsOut = sentForm.getAttribute("action").endsWith("/sign-out");
  const kept = signsOut ? {} : stored("kept");
  const sent = {};
  for (const field of signsOut ? [] : formFields().filter(hasWords)) {
    (field.form === sentForm ? sent : kept)[placeOf(field)] = field.value;
  }
  stored("kept", kept);
  stored("sent", sent);
}

function restoreWriting() {
  const kept = { ...stored("kept"), ...($("main.door") ? stored("sent") : {}) };
  for (const field of formFields().filter((field) => placeOf(field) in kept)) {
    field.value = kept[placeOf(field)];
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.closest("details")?.setAttribute("open", "");
    delete kept[placeOf(field)];
  }
  stored("kept", kept);
  stored("sent", {});
}

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  keepWriting(event.target);
  if (leaving) event.preventDefault();
  leaving = true;
  // The reader may stop the navigation, and then the page must come back to life.
  setTimeout(() => (leaving = false), 5000);
});

addEventListener("change", ({ target }) => {
  if (target.id === "shortcuts") setting("shortcuts", target.checked ? "on" : "off");
});

addEventListener("input", ({ target }) => {
  const preview = target.dataset.cents && document.getElementById(target.dataset.cents);
  if (!preview) return;
  const [, sign, digits] = /^(-?)0*(\d+)$/.exec(target.value.trim()) ?? [];
  const padded = digits?.padStart(3, "0");
  const whole = padded?.slice(0, -2).replace(/\B(?=(\d{3})+$)/g, ",");
  preview.textContent = digits ? `That is ${sign}${whole}.${padded.slice(-2)}` : "Write whole cents, in digits only.";
});

addEventListener("pageshow", (event) => {
  leaving = false;
  settle();
  listen();
  if (event.persisted) refresh();
});
addEventListener("pagehide", () => stream?.close());

document.addEventListener("visibilitychange", () => {
  listen();
  refresh();
});

addEventListener("DOMContentLoaded", () => {
  localiseTimes(document);
  restoreWriting();
  // A refused form leaves its own address behind, which a reload would post again.
  if ($("#refusal") && $("#frame")?.dataset.live) history.replaceState(null, "", $("#frame").dataset.live);
  const [queue, current] = [$(".queue"), $(".queue [aria-current]")];
  if (current) queue.scrollTop = current.offsetTop - queue.clientHeight / 2;
  if ($(".composer")) scrollTo(0, root.scrollHeight);
  if ($("#shortcuts")) $("#shortcuts").checked = setting("shortcuts") !== "off";
  poll();
});
