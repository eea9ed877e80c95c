// The settings, in the form and in the address. The form's fields hold their defaults and their limits.

import { find } from "./elements.js";

/** @import { Settings } from "./types.js" */

export const form = find("settings", HTMLFormElement);

/** @param {string} name */
function field(name) {
  const found = form.elements.namedItem(name);
  return found instanceof HTMLInputElement || found instanceof HTMLSelectElement ? found : undefined;
}

/**
 * Fills the form from the address.
 * @returns {string[]} what is wrong with the values that it has not taken
 */
export function readAddress() {
  const complaints = [];
  for (const [name, value] of new URLSearchParams(location.search)) {
    // Sites add parameters of their own to links.
    const input = field(name);
    if (!input || input.type === "file") continue;
    const usual = input.value;
    input.value = value;
    if (input.value === value && input.checkValidity()) continue;
    const allowed =
      input instanceof HTMLSelectElement
        ? [...input.options].map((option) => option.value).join(" or ")
        : `a ${input.step === "1" ? "whole " : ""}number from ${input.min} to ${input.max}`;
    complaints.push(`The address has ${name}=${value}, but that must be ${allowed}. This world has ${usual}.`);
    input.value = usual;
  }
  return complaints;
}

/** @returns {Settings} */
export function chosen() {
  const [seed, size, food, mutation] = ["seed", "size", "food", "mutation"].map((name) => Number(field(name)?.value));
  return { seed, size, food, mutation, hunters: field("hunters")?.value === "yes" };
}

export const chosenDevice = () => field("device")?.value ?? "auto";

/**
 * Puts those of the running world in the form and in the address.
 * @param {Settings} settings
 */
export function show({ seed, size, food, mutation, hunters }) {
  const values = { seed, size, food, mutation, hunters: hunters ? "yes" : "no", device: chosenDevice() };
  const address = new URLSearchParams(Object.entries(values).map(([name, value]) => [name, String(value)]));
  for (const [name, value] of address) Object.assign(field(name) ?? {}, { value });
  history.replaceState(null, "", `?${address}`);
}
