// What differs between JavaScript runtimes.

/** Node's `process`, which Bun and Deno have too. Read from globalThis, so that no bundler adds a polyfill. */
export const nodeProcess: NodeJS.Process | undefined = globalThis.process?.versions?.node
  ? globalThis.process
  : undefined;

/** Whether a body's length comes from its stream and not from a header, as in Cloudflare Workers. */
export const streamsCarryLength: boolean = "FixedLengthStream" in globalThis;

/** Whether a timer, a promise or a signal belongs to one request and dies with it, as in Cloudflare Workers. */
export let requestsAreIsolated = false;

/** The entries of such runtimes call this. */
export function isolateRequests(): void {
  requestsAreIsolated = true;
}
