// Element construction, dialogs and notifications. Strings always become text nodes, never markup.

import { ICON_PATHS } from "./icons.js";

const TOAST_DURATION_MS = 5000;
const MAX_TOAST_COUNT = 4;

export const getElement = (id) => document.getElementById(id);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// `selector` is a tag name followed by class names, as in "span.muted". Falsy children are skipped.
export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classNames.filter(Boolean));
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function createShape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createIcon = (name) =>
  createShape("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, createShape("path", { d: ICON_PATHS[name] }));

export const createButton = (text, onclick, properties = {}) => createElement("button", { onclick, ...properties }, text);
export const createToggle = (text, isPressed, onclick, properties = {}) => createButton(text, onclick, { ariaPressed: isPressed, ...properties });
export const setButtonText = (button, text) => button.replaceChildren(createIcon(button.dataset.icon), text);

export function createSwatch(colour) {
  const swatch = createElement("span.swatch");
  swatch.style.background = colour;
  return swatch;
}

// Keeps the keyboard focus on the control with the same label.
export function replaceContent(container, ...children) {
  const getLabel = (control) => (control.closest("label") ?? control).textContent;
  const focusedLabel = container.contains(document.activeElement) ? getLabel(document.activeElement) : null;
  container.replaceChildren(...children.flat().filter(Boolean));
  [...container.querySelectorAll("button, input")].find((control) => getLabel(control) === focusedLabel)?.focus({ preventScroll: true });
}

export function showMessage(container, title, ...details) {
  container.hidden = !title;
  replaceContent(container, createElement("h2", {}, title), details.map((detail) => createElement("p", {}, detail)));
}

export const closeDialog = () => document.querySelector("dialog").close();

export function showDialog(title, content, ...actions) {
  const dialog = document.querySelector("dialog");
  dialog.ariaLabel = title;
  const footer = createElement("footer", {}, createButton("Close", closeDialog), actions);
  dialog.replaceChildren(createElement("h2", {}, title), createElement("div", {}, content), footer);
  if (!dialog.open) dialog.showModal();
}

// An error stays until it is dismissed.
export function showToast(text, { isError = false } = {}) {
  const toasts = getElement("toasts");
  const toast = createElement(`div.toast.${isError ? "error" : ""}`, {}, createElement("span", {}, text));
  toast.append(createButton("×", () => toast.remove(), { ariaLabel: "Dismiss" }));
  for (const other of [...toasts.children]) if (other.textContent === toast.textContent || !other.matches(".error")) other.remove();
  if (toasts.childElementCount >= MAX_TOAST_COUNT) toasts.firstChild.remove();
  toasts.append(toast);
  if (!isError) setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

export const showError = (error) => showToast(error.message, { isError: true });
