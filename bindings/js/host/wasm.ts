// Loads the engine on first use, and converts optional values to the numbers that it takes.

import { initSync } from "../generated/engine.js";

type Loader = () => WebAssembly.Module | Uint8Array;

let pending: Loader | undefined;

/** Each runtime's entry says where the engine comes from. */
export function provideWasm(load: Loader): void {
  pending = load;
}

/** Call this before the first engine function. */
export function loadEngine(): void {
  if (pending === undefined) return;
  initSync({ module: pending() as BufferSource });
  pending = undefined;
}

/** An optional argument or result that is absent. */
export const UNSET = -1;

export function flag(value: boolean | undefined): number {
  return value === undefined ? UNSET : Number(value);
}

export function optional(value: number): number | undefined {
  return value < 0 ? undefined : value;
}
