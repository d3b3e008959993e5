// Measures how late the event loop runs a timer. `monitorEventLoopDelay` would tell only once the loop has turned,
// and by then every request of a long turn has been admitted.

const TICK_MS = 20;
/** A late tick speaks for the requests that piled up behind it. They are all read well within this time. */
const BACKLOG_MS = 100;
const PEAK_MS = 1000;

/**
 * Node accepts one connection in each turn of its loop, so the others can wait for seconds while no timer is very
 * late. A run of turns that each bring a new connection shows that such a queue stands, and for how long.
 */
class AcceptQueue {
  readonly #seen = new WeakSet<object>();
  #since: number | undefined;
  #hasAccepted = false;

  note(connection: object): void {
    if (this.#seen.has(connection)) return;
    this.#seen.add(connection);
    this.#hasAccepted = true;
    if (this.#since !== undefined) return;
    this.#since = performance.now();
    this.#awaitTurn();
  }

  #awaitTurn(): void {
    setImmediate(() => {
      if (this.#hasAccepted) this.#awaitTurn();
      else this.#since = undefined;
      this.#hasAccepted = false;
    });
  }

  ageMs(now: number): number {
    return now - (this.#since ?? now);
  }
}

export class LagMonitor {
  readonly #acceptQueue = new AcceptQueue();
  #dueAt = Number.POSITIVE_INFINITY;
  /** The ticks of the last second that were late, oldest first. */
  #late: { at: number; delayMs: number }[] = [];

  constructor() {
    // The first tick only starts the count, so that the program's own start is no lag.
    const timer = setInterval(() => this.#tick(), TICK_MS);
    Object(timer).unref?.();
  }

  #tick(): void {
    const now = performance.now();
    const delayMs = Math.max(now - this.#dueAt, this.#acceptQueue.ageMs(now));
    if (this.#late.length > 0) this.#late = this.#late.filter(({ at }) => now - at < PEAK_MS);
    if (delayMs >= 1) this.#late.push({ at: now, delayMs });
    this.#dueAt = now + TICK_MS;
  }

  /** The delay of a request on this connection of node:http's, and the longest of the last second. */
  read(connection: object | undefined): { delayMs: number; peakMs: number } {
    if (connection) this.#acceptQueue.note(connection);
    const now = performance.now();
    let delayMs = Math.max(now - this.#dueAt, this.#acceptQueue.ageMs(now), 0);
    let peakMs = delayMs;
    for (const tick of this.#late) {
      const ageMs = now - tick.at;
      if (ageMs < BACKLOG_MS) delayMs = Math.max(delayMs, tick.delayMs - ageMs);
      peakMs = Math.max(peakMs, tick.delayMs);
    }
    return { delayMs, peakMs };
  }
}
