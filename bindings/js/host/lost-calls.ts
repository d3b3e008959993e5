// Work that never settles, under no timeout, is garbage collected together with its call. The engine must be
// told, or it keeps the call's entry for ever.

import * as engine from "../generated/engine.js";
import type { Handle } from "./handle.js";

/** A finalizer costs more than a whole call. While no more calls than this are open, little can have been lost. */
const CROWD = 4096;

export const openCalls = { count: 0 };
let collected: FinalizationRegistry<[Handle, number]> | undefined;

export function mayLoseCalls(): boolean {
  return openCalls.count > CROWD;
}

/** Cancels the call `id` if `call` is collected. Gives whether it will, and so needs `stopWatchingForLoss`. */
export function watchForLoss(call: object, handle: Handle, id: number): boolean {
  if (!mayLoseCalls() || typeof FinalizationRegistry === "undefined") return false;
  collected ??= new FinalizationRegistry(([owner, lost]) => {
    engine.cancel(lost, owner.clock.now());
    owner.attend();
    owner.callEnded();
  });
  collected.register(call, [handle, id], call);
  return true;
}

export function stopWatchingForLoss(call: object): void {
  collected?.unregister(call);
}
