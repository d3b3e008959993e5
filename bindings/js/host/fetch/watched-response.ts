// A copy of a fetch response that has another body, and is otherwise the same.

/** Gives the error that the body ended with, or else the one that it is given. */
type Explain = (error: unknown) => unknown;

const READERS = ["arrayBuffer", "blob", "bytes", "formData", "json", "text"] as const;

function defineClass() {
  return class WatchedResponse extends Response {
    readonly #original: Response;
    readonly #explain: Explain;
    /** A clone's body is cancelled when the response that it came in is collected. */
    #bodyOwner: Response | undefined;

    constructor(body: ReadableStream | null, original: Response, explain: Explain) {
      // A server can send a status that this constructor refuses.
      super(body, { status: Math.min(original.status, 599), headers: original.headers });
      this.#original = original;
      this.#explain = explain;
    }

    override clone(): Response {
      const bodyOwner = super.clone();
      const clone = new WatchedResponse(bodyOwner.body, this.#original, this.#explain);
      clone.#bodyOwner = bodyOwner;
      return clone;
    }

    static {
      const { prototype } = WatchedResponse;
      for (const name of ["url", "redirected", "type", "status", "statusText"] as const) {
        Object.defineProperty(prototype, name, {
          get(this: WatchedResponse): unknown {
            // The constructor of `Response` reads some of these before there is an original.
            return #original in this ? this.#original[name] : Reflect.get(Response.prototype, name, this);
          },
        });
      }
      // Chromium replaces a stream's error with "Failed to fetch".
      for (const name of READERS.filter((reader) => reader in prototype)) {
        const read: () => Promise<unknown> = prototype[name];
        prototype[name] = function (this: WatchedResponse): Promise<never> {
          return read.call(this).catch((error) => Promise.reject(this.#explain(error))) as Promise<never>;
        };
      }
    }
  };
}

/** Defined on first use, because Node takes tens of milliseconds to load `Response`. */
let Watched: ReturnType<typeof defineClass> | undefined;

export function withBody(original: Response, body: ReadableStream, explain: Explain): Response {
  Watched ??= defineClass();
  return new Watched(body, original, explain);
}
