// Loads the engine on first use, and names the numbers that it speaks in.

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

// The steps of a call, as src/call.rs gives them.
export const START = 0;
export const WAIT = 1;
export const SLEEP = 2;
export const QUEUE = 3;
export const TIMED_OUT = 4;
export const SERVED = 5;
export const FAILED = 6;
export const STEP_MASK = 7;
export const ATTENTION = 8;
export const TIMED = 16;
export const ANSWER_MASK = 31;
export const STEP_BITS = 5;

/** An optional argument or result that is absent. */
export const UNSET = -1;

export function flag(value: boolean | undefined): number {
  return value === undefined ? UNSET : Number(value);
}

export function optional(value: number): number | undefined {
  return value < 0 ? undefined : value;
}
