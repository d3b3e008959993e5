// Work that never settles, under no timeout, is garbage collected together with its call. The engine must be
// told, or it keeps the call's entry and its bulkhead slot for ever.

import * as engine from "../../generated/engine.js";
import type { Handle } from "../handle.js";

/** While no more calls than this are open, those that hold no slot can have lost only a little memory. */
const CROWD = 4096;

export const openCalls = { count: 0 };

interface Collectable {
  readonly handle: Handle;
}

/** By id, the calls that get a finalizer at the next heartbeat. One costs more than a whole call, and most end sooner. */
const pending: (Collectable | undefined)[] = [];
let hasPending = false;
let collected: FinalizationRegistry<[Handle, number]> | undefined;

export function isCrowded(): boolean {
  return openCalls.count > CROWD;
}

function cancelCollected([handle, id]: [Handle, number]): void {
  engine.cancel(id, handle.clock.now());
  handle.attend();
  handle.callEnded();
}

function addFinalizer(call: Collectable, id: number): void {
  if (typeof FinalizationRegistry === "undefined") return;
  collected ??= new FinalizationRegistry(cancelCollected);
  collected.register(call, [call.handle, id], call);
}

/** Cancels the call `id` if `call` is collected before `stopWatchingCall`. */
export function watchCall(call: Collectable, id: number): void {
  // A crowd can gather with no turn of the event loop, and so no heartbeat.
  if (!call.handle.timers.hasHeartbeat || isCrowded()) {
    addFinalizer(call, id);
    return;
  }
  while (pending.length < id) pending.push(undefined);
  pending[id] = call;
  hasPending = true;
}

export function stopWatchingCall(call: Collectable, id: number): void {
  if (pending[id] === call) pending[id] = undefined;
  else collected?.unregister(call);
}

export function watchPendingCalls(): void {
  if (!hasPending) return;
  hasPending = false;
  for (const [id, call] of pending.splice(0).entries()) if (call !== undefined) addFinalizer(call, id);
}
