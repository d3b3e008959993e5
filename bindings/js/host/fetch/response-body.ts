// Watches the body of a fetch response. The caller gets a copy of the response, whose body passes through here.

import { type BodyListener, type OpenBody, SMALL_BODY_BYTES } from "../body/body.js";
import { requestsAreIsolated } from "../runtime.js";
import { withBody } from "./watched-response.js";

/** A response with one of these cannot be made with a body. */
const BODILESS_STATUSES = [101, 103, 204, 205, 304];

/** Cancels the bodies that were dropped unread, as fetch does with its own. */
let collected: FinalizationRegistry<ResponseBody> | undefined;

/** Whether the response has a web stream for a body, which nobody has begun to read. */
function canWatch({ body, status, bodyUsed }: Response): boolean {
  return body?.locked === false && !bodyUsed && !BODILESS_STATUSES.includes(status);
}

export class ResponseBody implements OpenBody {
  /** A `Request` passes its maker's abort on to its own signal only while it is reachable. */
  readonly request: Request | undefined;
  readonly #response: Response;
  #listener!: BodyListener;
  #reader: ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>> | undefined;
  /** What was read ahead of the caller: a small body, and one chunk more at most. */
  #chunks: Uint8Array<ArrayBuffer>[] = [];
  #receivedBytes = 0;
  #reading: Promise<void> | undefined;
  #ending: "complete" | { error: unknown } | undefined;

  constructor(response: Response, request: Request | undefined) {
    this.#response = response;
    this.request = request;
  }

  get isOpen(): boolean {
    return canWatch(this.#response);
  }

  get contentType(): string {
    return this.#response.headers.get("content-type") ?? "";
  }

  handOver(listener: BodyListener | undefined): Response {
    const response = this.#response;
    if (listener === undefined) return response;
    this.#listener = listener;
    this.#reader = (response.body as ReadableStream).getReader();
    // A byte stream takes over the buffers of its chunks, which is safe only if they come from the network.
    const isBytes = response.type !== "default" && "ReadableByteStreamController" in globalThis;
    const source = {
      type: isBytes ? "bytes" : undefined,
      pull: (controller: ReadableByteStreamController) => this.#pull(controller),
      cancel: (reason: unknown) => this.#leave(reason),
    };
    const body = new ReadableStream(source as UnderlyingSource, { highWaterMark: 0 });
    // A finalizer runs outside any request, and a request that ends takes its bodies with it.
    if (!requestsAreIsolated && typeof FinalizationRegistry !== "undefined") {
      collected ??= new FinalizationRegistry((dropped) => dropped.#leave(undefined));
      collected.register(body, this);
    }
    void this.#read();
    return withBody(response, body, (error) =>
      typeof this.#ending === "object" ? this.#ending.error : error,
    );
  }

  abort(reason: unknown): void {
    if (this.#ending !== undefined || this.#reader === undefined) return;
    this.#ending = { error: reason };
    this.#chunks = [];
    this.#reader.cancel(reason).catch(() => {});
  }

  #leave(reason: unknown): void {
    this.#listener.left();
    this.abort(reason);
  }

  #pull(controller: ReadableByteStreamController): Promise<void> | undefined {
    const chunk = this.#chunks.shift();
    if (chunk !== undefined) {
      controller.enqueue(chunk);
    } else if (this.#ending === undefined) {
      return (this.#reading ?? this.#read()).then(() => this.#pull(controller));
    } else if (this.#ending === "complete") {
      controller.close();
      controller.byobRequest?.respond(0);
    } else {
      controller.error(this.#ending.error);
    }
    return undefined;
  }

  #read(): Promise<void> {
    this.#listener.startedWaiting();
    this.#reading = this.#reader?.read().then(this.#receive, this.#break) as Promise<void>;
    return this.#reading;
  }

  readonly #receive = ({ done, value }: ReadableStreamReadResult<Uint8Array<ArrayBuffer>>): void => {
    this.#reading = undefined;
    if (this.#ending !== undefined) return;
    if (done) {
      this.#ending = "complete";
      this.#listener.ended();
      return;
    }
    this.#chunks.push(value);
    this.#receivedBytes += value?.length || 1;
    // A small body is read to its end, so that its call finishes even if the caller never reads it.
    if (this.#receivedBytes <= SMALL_BODY_BYTES) void this.#read();
    else this.#listener.stoppedWaiting();
  };

  readonly #break = (error: unknown): void => {
    this.#reading = undefined;
    if (this.#ending !== undefined) return;
    this.#ending = { error };
    this.#listener.broke(error);
  };
}
