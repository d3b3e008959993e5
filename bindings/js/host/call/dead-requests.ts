// Where a request's timers and promises die with it, its calls never end by themselves. Later calls
// notice that their timers are overdue, and free the slots that they hold.

/** A live request's timer is never this late. */
const GRACE_MS = 2_000;
const SWEEP_EVERY_MS = 100;
/** Every call has a timer at least this often, or its death would not show. */
export const SIGN_OF_LIFE_MS = 1_000;
/** One request may not wake another, so a queued call looks for its slot this often. */
export const QUEUE_POLL_MS = 5;
/** The same for a call that sleeps, whose turn at a limiter may come early. */
export const SLEEP_POLL_MS = 50;

interface Watched {
  endIfOverdue(time: number): boolean;
}

const watches = new WeakMap<object, { calls: Set<Watched>; sweptAt: number }>();

/** Watches a call that is about to begin, and sweeps the earlier ones of the same policy. */
export function watchForDeadRequest(call: Watched, policy: object, now: number): void {
  sweepDeadRequests(policy, now, call);
  const watch = watches.get(policy) ?? { calls: new Set(), sweptAt: now };
  watches.set(policy, watch);
  watch.calls.add(call);
}

export function sweepDeadRequests(policy: object, now: number, sweeper: Watched): void {
  const watch = watches.get(policy);
  if (watch === undefined || now - watch.sweptAt < SWEEP_EVERY_MS) return;
  watch.sweptAt = now;
  for (const call of watch.calls) {
    if (call !== sweeper && call.endIfOverdue(now - GRACE_MS)) watch.calls.delete(call);
  }
}
