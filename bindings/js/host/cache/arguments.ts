// Checks the arguments of `tripline/cache`.

/** It must hold all that the value depends on, the user above all. */
export type Key = string | number;

export function checkFunction(name: string, value: unknown): void {
  if (value !== undefined && typeof value !== "function") throw new TypeError(`${name} must be a function`);
}

export function checkedKey(key: unknown): string {
  // A missing id must not become one key that all users share.
  if ((typeof key === "string" && key !== "") || Number.isFinite(key)) return String(key);
  const shown = key === "" ? "an empty string" : typeof key === "object" && key ? "an object" : String(key);
  throw new TypeError(`the key must be a string that is not empty, or a number, but got ${shown}`);
}
