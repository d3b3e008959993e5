// One call for all the callers who want the same value at the same time.

import type { AttemptContext, CallOptions, FetchOptions, Policy } from "tripline";
import { follow, unfollow } from "../call/signals.js";
import { checkedKey, checkFunction, type Key } from "./arguments.js";
import { LastGood } from "./last-good.js";
import { copyOfData, expectReusable } from "./remembered.js";

type Options = Omit<CallOptions<never, unknown>, "priority"> & { priority?: string };

/** What a shared call is given in place of its first caller's own. */
type SharedOptions = Pick<Options, "signal" | "fallback">;

/** Stands for the error of a shared call, on which each caller runs its own fallback. */
class Unserved {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

interface SharedCall {
  result: Promise<unknown>;
  controller: AbortController;
  callers: number;
}

/** Callers share a call only if it ends for each of them as their own would. */
function variantOf({ fallback, totalDuration, deadline, priority }: Options): string {
  return JSON.stringify([fallback !== undefined, totalDuration, deadline, priority]);
}

class Coalescer<Value, Stale> {
  readonly #source: Policy | LastGood<Value, Stale>;
  /** The calls under way, by key and then by variant. */
  readonly #calls = new Map<string, Map<string, SharedCall>>();

  constructor(source: Policy | LastGood<Value, Stale>) {
    if (typeof source?.execute !== "function")
      throw new TypeError("coalesce needs a Policy, or what lastGood gives");
    this.#source = source;
  }

  /** `policy.execute`, unless a call for `key` is under way. The caller then gets that call's result. */
  execute<Result extends Value, Otherwise = never>(
    key: Key,
    work: (context: AttemptContext) => Result | PromiseLike<Result>,
    options: CallOptions<Value, Otherwise> = {},
  ): Promise<Result | Stale | Otherwise> {
    const source = this.#source;
    const start = (shared: SharedOptions): Promise<unknown> =>
      source instanceof LastGood
        ? source.execute(key, work, { ...options, ...shared })
        : source.execute(work, { ...options, ...shared });
    return this.#join(key, options, start) as Promise<Result>;
  }

  /** The same for `policy.fetch`. The callers share what `read` makes of the response. */
  async fetch<Result extends Value, Otherwise = never>(
    key: Key,
    input: string | URL | Request,
    options: FetchOptions<Value, Otherwise> & { read: (response: Response) => Result | PromiseLike<Result> },
  ): Promise<Result | Stale | Otherwise> {
    if (typeof options?.read !== "function") {
      throw new TypeError("coalesce needs the option read, such as (response) => response.json()");
    }
    const source = this.#source;
    const start = (shared: SharedOptions): Promise<unknown> =>
      source instanceof LastGood
        ? source.fetch(key, input, { ...options, ...shared })
        : source.fetch<Value, unknown>(input, { ...options, ...shared });
    const signal = options.signal ?? (input as Request | undefined)?.signal;
    return this.#join(key, { ...options, signal }, start) as Promise<Result>;
  }

  /** Lets no further caller join the calls under way for a key, such as after a write. It forgets a last good value too. */
  delete(key: Key): void {
    this.#calls.delete(checkedKey(key));
    if (this.#source instanceof LastGood) this.#source.delete(key);
  }

  async #join(
    key: Key,
    options: Options,
    start: (shared: SharedOptions) => Promise<unknown>,
  ): Promise<unknown> {
    const { signal, fallback } = options;
    const id = checkedKey(key);
    checkFunction("fallback", fallback);
    signal?.throwIfAborted();
    const variant = variantOf(options);
    const call = this.#calls.get(id)?.get(variant) ?? this.#start(id, variant, fallback !== undefined, start);
    call.callers++;
    const result = await (signal ? this.#unlessAborted(call, signal) : call.result);
    return result instanceof Unserved ? fallback?.(result.error) : copyOfData(result);
  }

  #start(
    id: string,
    variant: string,
    hasFallback: boolean,
    start: (shared: SharedOptions) => Promise<unknown>,
  ): SharedCall {
    const controller = new AbortController();
    const fallback = hasFallback ? (error: unknown) => new Unserved(error) : undefined;
    const forget = (): void => {
      const variants = this.#calls.get(id);
      if (variants?.get(variant) === call) variants.delete(variant);
      if (variants?.size === 0) this.#calls.delete(id);
    };
    const result = start({ signal: controller.signal, fallback })
      .finally(forget)
      .then((value) => {
        expectReusable(value);
        return value;
      });
    const call = { result, controller, callers: 0 };
    controller.signal.addEventListener("abort", forget);
    this.#calls.set(id, (this.#calls.get(id) ?? new Map()).set(variant, call));
    return call;
  }

  /** The shared call goes on until its last caller has left. */
  #unlessAborted(call: SharedCall, signal: AbortSignal): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const follower = {
        abort(reason: unknown): void {
          reject(reason);
          if (--call.callers === 0) call.controller.abort(reason);
        },
      };
      call.result.then(resolve, reject).finally(() => unfollow(signal, follower));
      if (signal.aborted) follower.abort(signal.reason);
      else follow(signal, follower);
    });
  }
}

export type { Coalescer };

/** Calls through `source` in which the callers who ask for one key at the same time share one call. */
export function coalesce<Value = unknown, Stale = never>(
  source: Policy | LastGood<Value, Stale>,
): Coalescer<Value, Stale> {
  return new Coalescer(source);
}
