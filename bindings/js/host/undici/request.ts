// Reads undici's requests, whose headers and bodies come in many shapes.

import type { Dispatcher } from "undici";
import type { UploadTimer } from "../body/upload-timer.js";

/** The longest stream that is kept for another attempt. */
const MAX_KEPT_BYTES = 1024 * 1024;

export type RequestHeaders = Record<string, string | undefined>;

type Request = Dispatcher.DispatchOptions;

/** Names and values in turn. */
function flatten(headers: Iterable<unknown>): unknown[] {
  const entries = [...headers];
  return Array.isArray(entries[0]) ? entries.flat() : entries;
}

/** undici reads a request when it is dispatched, so a later attempt must not see anyone's later changes. */
export function copyOf(request: Request): Request {
  const copy = { ...request };
  const { headers, query, origin } = request;
  if (typeof headers === "object" && headers !== null) {
    copy.headers =
      Symbol.iterator in headers ? (flatten(headers as Iterable<unknown>) as string[]) : { ...headers };
  }
  if (typeof query === "object" && query !== null) copy.query = { ...query };
  if (origin instanceof URL) copy.origin = origin.href;
  return copy;
}

/** The headers of a copied request, by their lower-case names. */
export function readHeaders(given: Request["headers"]): RequestHeaders {
  const headers: RequestHeaders = Object.create(null);
  const flat = Array.isArray(given) ? given : Object.entries(given ?? {}).flat();
  for (let index = 0; index < flat.length; index += 2) {
    const name = String(flat[index]).toLowerCase();
    const value = flat[index + 1];
    if (value === undefined || value === null) continue;
    headers[name] = name in headers ? `${headers[name]}, ${value}` : String(value);
  }
  return headers;
}

/** Whether reading it uses it up. */
export function isOneShot(value: unknown): boolean {
  return (
    typeof value === "object" &&
    value !== null &&
    (Symbol.asyncIterator in value || "next" in value || "pipe" in value)
  );
}

type Source = AsyncIterable<unknown> & Partial<NodeJS.EventEmitter> & { _readableState?: { ended: boolean } };

/** A source may fill the same buffer again. */
async function withOwnBytes(next: Promise<IteratorResult<unknown>>): Promise<IteratorResult<unknown>> {
  const { done, value } = await next;
  return { done, value: value instanceof Uint8Array ? Buffer.from(value) : value };
}

/**
 * A streamed body, read as it is sent. One that declares a small length is kept for the next attempt:
 * fetch passes even a string as a stream, and so does a proxy.
 */
export class Upload {
  readonly isReplayable: boolean;
  readonly #source: Source;
  readonly #kept: Promise<IteratorResult<unknown>>[] = [];
  #iterator: AsyncIterator<unknown> | undefined;
  /** The attempts that are reading it, and the call until it needs no more attempts. */
  #holders = 1;

  static of(body: unknown, headers: RequestHeaders): Upload | undefined {
    if (typeof body !== "object" || body === null || !(Symbol.asyncIterator in body)) return undefined;
    const isSmall = Number(headers["content-length"]) <= MAX_KEPT_BYTES;
    // undici finds the length of a stream that is wholly buffered, if it is given the stream itself.
    return !isSmall && (body as Source)._readableState?.ended
      ? undefined
      : new Upload(body as Source, isSmall);
  }

  private constructor(source: Source, isReplayable: boolean) {
    this.#source = source;
    this.isReplayable = isReplayable;
    // It may break while the call waits. Its iterator throws the error later.
    source.on?.("error", () => {});
  }

  /** The body of one attempt. */
  timedBy(timer: UploadTimer): AsyncIterable<unknown> {
    return { [Symbol.asyncIterator]: () => this.#read(timer) };
  }

  async *#read(timer: UploadTimer): AsyncGenerator<unknown> {
    this.#holders++;
    try {
      this.#iterator ??= this.#source[Symbol.asyncIterator]();
      for (let index = 0; ; index++) {
        if (this.isReplayable) this.#kept[index] ??= withOwnBytes(this.#iterator.next());
        const { done, value } = await timer.waitFor(this.#kept[index] ?? this.#iterator.next());
        if (done) return;
        yield value;
      }
    } finally {
      this.release();
    }
  }

  release(): void {
    if (--this.#holders === 0) this.#iterator?.return?.().catch(() => {});
  }
}
