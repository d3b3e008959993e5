// The last good value as a fallback.

import { LRUCache } from "lru-cache";
import type { AttemptContext, CallOptions, FetchOptions, Policy } from "tripline";
import { checkedKey, checkFunction, type Key } from "./arguments.js";
import { copyOfData, expectReusable } from "./remembered.js";

export interface LastGoodOptions<Value, Stale = Value> {
  /** The most keys that are remembered: 1,000. The least recently used go first. */
  maxEntries?: number;
  /** How old a value may be when it is served: one hour. */
  maxAgeMs?: number;
  /** Makes the answer from a remembered value, so that it can be marked as stale. It may throw. */
  stale?: (value: Value, details: { ageMs: number; error: unknown }) => Stale;
}

type Fallback = (error: unknown) => unknown;

/** The calls under way for one key. */
interface Pending {
  running: number;
  started: number;
  /** The number of the latest call that has had its say. */
  heard: number;
}

function checkedLimit(name: string, value: unknown): number {
  if (Number.isSafeInteger(value) && (value as number) > 0) return value as number;
  throw new TypeError(`${name} must be a whole number from 1, but got ${String(value)}`);
}

/** Every call still goes to the upstream. What is remembered is served only in place of a failure. */
export class LastGood<Value, Stale> {
  readonly #policy: Policy;
  readonly #stale: LastGoodOptions<Value, Stale>["stale"];
  readonly #maxAgeMs: number;
  readonly #values: LRUCache<string, { value: Value; at: number }>;
  readonly #pending = new Map<string, Pending>();

  constructor(policy: Policy, options: LastGoodOptions<Value, Stale>) {
    const { maxEntries = 1_000, maxAgeMs = 3_600_000, stale, ...unknown } = options;
    for (const name of Object.keys(unknown)) {
      throw new TypeError(`lastGood has no option ${name}; it has maxEntries, maxAgeMs and stale`);
    }
    if (policy?.handle === undefined) throw new TypeError("lastGood needs a Policy first");
    checkFunction("stale", stale);
    this.#policy = policy;
    this.#stale = stale;
    this.#maxAgeMs = checkedLimit("maxAgeMs", maxAgeMs);
    // `max` would allocate room for all of them at once.
    this.#values = new LRUCache({
      maxSize: checkedLimit("maxEntries", maxEntries),
      sizeCalculation: () => 1,
    });
  }

  /** `policy.execute`. The `fallback` in `options` runs only if nothing is remembered under `key`. */
  execute<Otherwise = never>(
    key: Key,
    work: (context: AttemptContext) => Value | PromiseLike<Value>,
    options: CallOptions<Value, Otherwise> = {},
  ): Promise<Value | Stale | Otherwise> {
    const call = (fallback: Fallback) => this.#policy.execute(work, { ...options, fallback });
    return this.#run(key, options, call, () => true);
  }

  /** `policy.fetch`. What `read` makes of a 2xx response is remembered. */
  async fetch<Otherwise = never>(
    key: Key,
    input: string | URL | Request,
    options: FetchOptions<Value, Otherwise> & Required<Pick<FetchOptions<Value>, "read">>,
  ): Promise<Value | Stale | Otherwise> {
    if (typeof options?.read !== "function") {
      throw new TypeError("lastGood needs the option read, such as (response) => response.json()");
    }
    const good = new Set<unknown>();
    let isUnchanged = false;
    const read = async (response: Response) => {
      isUnchanged = response.status === 304;
      const value = await options.read(response);
      if (response.ok) good.add(value);
      return value;
    };
    const call = (fallback: Fallback) => this.#policy.fetch(input, { ...options, read, fallback });
    const signal = options.signal ?? (input as Request | undefined)?.signal;
    return this.#run(
      key,
      { fallback: options.fallback, signal },
      call,
      (value) => good.has(value),
      () => isUnchanged,
    );
  }

  /** Forgets a key, and whatever the calls already under way for it bring back. */
  delete(key: Key): void {
    const id = checkedKey(key);
    const pending = this.#pending.get(id);
    if (pending) pending.heard = ++pending.started;
    this.#values.delete(id);
  }

  async #run<Result>(
    key: Key,
    { fallback: otherwise, signal }: CallOptions<Value, unknown>,
    call: (fallback: Fallback) => Promise<unknown>,
    isGood: (value: unknown) => boolean,
    isUnchanged?: () => boolean,
  ): Promise<Result> {
    const id = checkedKey(key);
    checkFunction("fallback", otherwise);
    const pending = this.#pending.get(id) ?? { running: 0, started: 0, heard: 0 };
    this.#pending.set(id, pending);
    pending.running++;
    const number = ++pending.started;
    let fellBack = false;
    let entry: { value: Value; at: number } | undefined;
    try {
      const value = await call((error) => {
        fellBack = true;
        return this.#recall(id, error, otherwise);
      });
      if (!fellBack) expectReusable(value);
      if (!fellBack && isGood(value)) {
        entry = { value: copyOfData(value as Value), at: this.#policy.handle.clock.now() };
      }
      return value as Result;
    } finally {
      // The upstream's latest word counts. If that is a 404 or a 403, the old value must not come back.
      if (!fellBack && !signal?.aborted && !isUnchanged?.() && number > pending.heard) {
        pending.heard = number;
        if (entry) this.#values.set(id, entry);
        else this.#values.delete(id);
      }
      if (--pending.running === 0) this.#pending.delete(id);
    }
  }

  #recall(id: string, error: unknown, otherwise: Fallback | undefined): unknown {
    const entry = this.#values.get(id);
    if (entry) {
      const ageMs = this.#policy.handle.clock.now() - entry.at;
      if (ageMs <= this.#maxAgeMs) {
        const value = copyOfData(entry.value);
        return this.#stale ? this.#stale(value, { ageMs, error }) : value;
      }
      this.#values.delete(id);
    }
    if (otherwise === undefined) throw error;
    return otherwise(error);
  }
}

/** Calls through `policy` that fall back on the last good value under their key. */
export function lastGood<Value = unknown, Stale = Value>(
  policy: Policy,
  options: LastGoodOptions<Value, Stale> = {},
): LastGood<Value, Stale> {
  return new LastGood(policy, options);
}
