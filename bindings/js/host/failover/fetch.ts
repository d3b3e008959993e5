// `failover.fetch`: one request, sent to the base URL of each attempt's target.

import type { Attempt, Sender } from "../call/attempt.js";
import { invalid } from "../errors.js";
import { copyOfInit, FetchWork, injectedResponse, isStream } from "../fetch/fetch.js";
import type { Target } from "../handle.js";
import { headerOf } from "../outcome/responses.js";
import type { Clock } from "../time/clock.js";
import type { FetchOptions, RequestFacts } from "../types.js";

/** Stands for every target when a path is first checked. */
const ANY_BASE = "http://target/base/";
const parsedBases = new WeakMap<Target, { text: string; base: URL }>();

function baseOf(target: Target): { base: URL; headers?: HeadersInit } {
  const { name, value } = target;
  const isUrl = typeof value === "string" || value instanceof URL;
  const { url, headers } = isUrl ? { url: value, headers: undefined } : Object(value);
  const text = String(url);
  const parsed = parsedBases.get(target);
  if (parsed?.text === text) return { base: parsed.base, headers };
  if (!URL.canParse(text) || !/^https?:$/.test(new URL(text).protocol)) {
    // The value is left out of the message, since it may be a key.
    throw new TypeError(`the target ${JSON.stringify(name)} must be an HTTP base URL, or { url, headers }`);
  }
  const base = new URL(text);
  parsedBases.set(target, { text, base });
  return { base, headers };
}

/** The path goes under the base's own, and the base's query is kept. */
function join(base: URL, path: string): URL {
  const folder = base.pathname.replace(/\/*$/, "/");
  const url = new URL(base.origin + folder + path.replace(/^\//, ""));
  const isUrl = /^\s*([a-z][a-z0-9+.-]*:)?[/\\]{2}/i.test(path);
  if (isUrl || url.origin !== base.origin || !url.pathname.startsWith(folder)) {
    throw invalid("the path", path, "a path under the target's base URL, such as /flights");
  }
  url.search = [base.search.slice(1), url.search.slice(1)].filter(Boolean).join("&");
  return url;
}

export class TargetFetch implements Sender {
  readonly facts: RequestFacts;
  readonly #path: string;
  readonly #options: FetchOptions<unknown, unknown>;

  constructor(path: string, options: FetchOptions<unknown, unknown>, targets: readonly Target[]) {
    if (typeof path !== "string") throw invalid("the path", path, "a string");
    // A mistake shows at the first call, and not only once its target is needed.
    join(new URL(ANY_BASE), path);
    for (const target of targets) baseOf(target);
    const init = copyOfInit(options);
    this.#path = path;
    this.#options = { ...init, read: options.read, signal: options.signal };
    this.facts = {
      method: String(init.method ?? "GET"),
      idempotencyKey: headerOf(init.headers as Headers | undefined, "idempotency-key"),
      isProxied: false,
      isReplayable: !isStream(init.body),
    };
  }

  send(attempt: Attempt, clock: Clock): Promise<unknown> {
    const { base, headers: own } = baseOf(attempt.target as Target);
    const options = { ...this.#options };
    if (own !== undefined) {
      const headers = new Headers(options.headers);
      for (const [name, value] of new Headers(own)) headers.set(name, value);
      options.headers = headers;
      // fetch would take a key in any header but `Authorization` along to another host.
      options.redirect = options.redirect === "error" ? "error" : "manual";
    }
    return new FetchWork(join(base, this.#path), options).send(attempt, clock);
  }

  injected(status: number): unknown {
    return injectedResponse(status, this.#options.read);
  }
}
