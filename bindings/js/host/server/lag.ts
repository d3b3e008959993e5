// Measures how late the event loop runs a timer. `monitorEventLoopDelay` would tell only once the loop has turned,
// and by then every request of a long turn has been admitted.

const TICK_MS = 20;
/** A late tick speaks for the requests that piled up behind it. They are all read well within this time. */
const BACKLOG_MS = 100;
const PEAK_MS = 1000;

export class LagMonitor {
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
    const delayMs = now - this.#dueAt;
    if (this.#late.length > 0) this.#late = this.#late.filter(({ at }) => now - at < PEAK_MS);
    if (delayMs >= 1) this.#late.push({ at: now, delayMs });
    this.#dueAt = now + TICK_MS;
  }

  /** The delay now, and the longest of the last second. */
  read(): { delayMs: number; peakMs: number } {
    const now = performance.now();
    let delayMs = Math.max(now - this.#dueAt, 0);
    let peakMs = delayMs;
    for (const tick of this.#late) {
      const ageMs = now - tick.at;
      if (ageMs < BACKLOG_MS) delayMs = Math.max(delayMs, tick.delayMs - ageMs);
      peakMs = Math.max(peakMs, tick.delayMs);
    }
    return { delayMs, peakMs };
  }
}
