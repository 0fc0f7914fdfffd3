// Every page works without this. It adds live updates, the theme switch,
// "select all" and keyboard shortcuts.
"use strict";

const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);

if (localStorage.claimbusTheme) root.dataset.theme = localStorage.claimbusTheme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = next;
  localStorage.claimbusTheme = next;
}

// A page says in data-poll after how many milliseconds its #live part is stale.
function schedule() {
  const wait = one("#live")?.dataset.poll;
  if (wait) setTimeout(() => refresh().finally(schedule), Number(wait));
}

// Nothing may move under somebody who is choosing letters or copying text.
const busy = () => document.hidden || one("#live :checked") || !getSelection().isCollapsed;

async function refresh() {
  if (busy()) return;
  const response = await fetch(location.href).catch(() => null);
  const page = response && new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page?.querySelector("#live");
  one("#offline").hidden = Boolean(fresh);
  if (fresh && !busy()) update(one("#live"), fresh);
}

// update changes only what differs, so that the focus and a click under way survive.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const keeps = old.nodeType === Node.ELEMENT_NODE && old.nodeName === fresh.nodeName && old.id === fresh.id;
  // A link or a button that now means something else is never changed in place.
  if (!keeps || old.matches("a, input, button")) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const [oldChildren, freshChildren] = [[...old.childNodes], [...fresh.childNodes]];
  freshChildren.forEach((child, i) => (oldChildren[i] ? update(oldChildren[i], child) : old.append(child)));
  oldChildren.slice(freshChildren.length).forEach((child) => child.remove());
}

function countSelection() {
  const boxes = all("[name=key][type=checkbox]");
  if (!one("#selected")) return;
  const count = boxes.filter((box) => box.checked).length;
  one("#selected").textContent = `${count} selected`;
  one("#all").checked = count === boxes.length;
  one("#all").indeterminate = count > 0 && count < boxes.length;
}

function moveInList(step) {
  const links = all("tbody a.lead");
  const row = document.activeElement.closest("tr");
  links[links.findIndex((link) => link.closest("tr") === row) + step]?.focus();
}

const shortcuts = {
  "/": () => one("[type=search]")?.focus(),
  j: () => moveInList(1),
  k: () => moveInList(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=key]")?.click(),
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !shortcuts[event.key]) return;
  event.preventDefault();
  shortcuts[event.key]();
});

addEventListener("click", (event) => {
  if (event.target.closest("#theme")) switchTheme();
});

addEventListener("change", (event) => {
  if (event.target.id === "all") all("[name=key][type=checkbox]").forEach((box) => (box.checked = event.target.checked));
  countSelection();
});

// Empty fields stay out of the address.
addEventListener("formdata", (event) => {
  if (event.target.method !== "get") return;
  for (const [name, value] of [...event.formData]) if (value === "") event.formData.delete(name);
}, true);

addEventListener("pageshow", countSelection);
addEventListener("DOMContentLoaded", schedule);
