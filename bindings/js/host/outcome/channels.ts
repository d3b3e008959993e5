// Feeds the request log from what undici, which is Node's fetch, and node:http publish of their requests.

import type { ClientRequest, IncomingMessage } from "node:http";
import { nodeProcess } from "../runtime.js";
import { noteAnswer, noteBodyEnd, noteError, noteStart, type Transport } from "./request-log.js";

interface UndiciRequest {
  method: string;
  origin: string;
  path: string;
  /** Names and values in turn. */
  headers: unknown;
  body: unknown;
  contentLength: number | null;
}

function fromList(headers: unknown, name: string): string | undefined {
  if (!Array.isArray(headers)) return undefined;
  for (let index = 0; index < headers.length; index += 2) {
    if (String(headers[index]).toLowerCase() === name) return String(headers[index + 1]);
  }
  return undefined;
}

const undici: Transport<UndiciRequest> = {
  describe: ({ method, origin, path, headers, body, contentLength }) => ({
    method,
    origin: String(origin),
    path,
    isUndicis: true,
    idempotencyKey: fromList(headers, "idempotency-key"),
    userAgent: fromList(headers, "user-agent"),
    // fetch hands every body over as an iterator, but knows the length of one that is no stream.
    hasStreamedBody:
      "pipe" in Object(body) || (Symbol.asyncIterator in Object(body) && contentLength === null),
  }),
};

/** The requests that a stream was piped into. Nothing shows that once they have been sent. */
const piped = new WeakSet<ClientRequest>();

/** `pipe` listens for "unpipe" on a request, and `pipeline` for "complete". */
function isPiped(request: ClientRequest): boolean {
  return piped.has(request) || request.listenerCount("unpipe") + request.listenerCount("complete") > 0;
}

const nodeHttp: Transport<ClientRequest> = {
  describe: (request) => ({
    method: request.method,
    origin: `${request.protocol}//${request.getHeader("host")}`,
    path: request.path,
    isUndicis: false,
    idempotencyKey: request.getHeader("idempotency-key")?.toString(),
    userAgent: request.getHeader("user-agent")?.toString(),
    // node-fetch pipes every body, but knows the length of one that is no stream.
    hasStreamedBody: isPiped(request) && request.chunkedEncoding,
  }),
};

interface UndiciMessage {
  request: UndiciRequest;
  response: { statusCode: number; headers: unknown };
  error: unknown;
}

interface NodeMessage {
  request: ClientRequest;
  response: IncomingMessage;
  error: unknown;
}

const UNDICI_LISTENERS: Record<string, (message: UndiciMessage) => void> = {
  "undici:request:create": ({ request }) => noteStart(request, undici),
  "undici:request:headers": ({ request, response: { statusCode, headers } }) => {
    const location = statusCode >= 300 ? fromList(headers, "location") : undefined;
    noteAnswer(request, undici, statusCode, location);
  },
  "undici:request:trailers": ({ request }) => noteBodyEnd(request),
  "undici:request:error": ({ request, error }) => noteError(request, undici, error),
};

const NODE_LISTENERS: Record<string, (message: NodeMessage) => void> = {
  "http.client.request.start": ({ request }) => {
    if (isPiped(request)) piped.add(request);
    if (request.destroyed || Reflect.get(request, "res")) return;
    noteStart(request, nodeHttp);
  },
  // Despite its name, this is published when the headers have arrived.
  "http.client.response.finish": ({ request, response }) => {
    const { statusCode = 0 } = response;
    const headers = statusCode >= 300 ? response.headers : undefined;
    noteAnswer(request, nodeHttp, statusCode, headers?.location, headers);
    if (headers) response.once("end", () => noteBodyEnd(request));
  },
  "http.client.request.error": ({ request, error }) => noteError(request, nodeHttp, error),
};

let isWatching = false;
/** Whether the runtime's fetch is in the log. Bun and Deno have the channels, but a fetch of their own. */
export let seesFetch = false;

/** Starts the log, where the runtime has these channels. A second call does nothing. */
export function watchRequests(): void {
  if (isWatching) return;
  isWatching = true;
  const channels = nodeProcess?.getBuiltinModule?.("node:diagnostics_channel");
  seesFetch = channels !== undefined && nodeProcess?.versions.undici !== undefined && !("Deno" in globalThis);
  for (const [name, listener] of Object.entries({ ...UNDICI_LISTENERS, ...NODE_LISTENERS })) {
    channels?.subscribe(name, listener as (message: unknown) => void);
  }
}
