// Feeds the request log from what undici, which is Node's fetch, node:http and node:http2 publish of their requests.

import type { ClientRequest, IncomingMessage } from "node:http";
import type { ClientHttp2Stream, IncomingHttpHeaders } from "node:http2";
import { nodeProcess } from "../runtime.js";
import type { HeadersLike } from "../types.js";
import { noteAnswer, noteBodyEnd, noteError, noteStart, type Transport } from "./request-log.js";
import { headerOf } from "./responses.js";

interface UndiciRequest {
  method: string;
  origin: string;
  path: string;
  /** Names and values in turn. */
  headers: unknown;
  body: unknown;
  contentLength: number | null;
  upgrade: string | null;
}

function fromList(headers: unknown, name: string): string | undefined {
  if (!Array.isArray(headers)) return undefined;
  for (let index = 0; index < headers.length; index += 2) {
    if (String(headers[index]).toLowerCase() === name) return String(headers[index + 1]);
  }
  return undefined;
}

const undici: Transport<UndiciRequest> = {
  methodOf: ({ method }) => method,
  isAborted: () => false,
  describe: ({ method, origin, path, headers, body, contentLength }) => ({
    method,
    origin: String(origin),
    path,
    isUndicis: true,
    idempotencyKey: fromList(headers, "idempotency-key"),
    userAgent: fromList(headers, "user-agent"),
    // fetch hands every body over as an iterator, but knows the length of one that is no stream.
    hasStreamedBody:
      "pipe" in Object(body) ||
      ((Symbol.asyncIterator in Object(body) || "next" in Object(body)) && contentLength === null),
  }),
};

/** The requests whose bodies were streams. Nothing shows that once they have been sent. */
const streamed = new WeakSet<object>();

/** `pipe` listens for "unpipe" on a request, and `pipeline` for "complete". */
function isStreamed(request: ClientRequest): boolean {
  // node-fetch sends every body through `pipeline`, but knows the length of one that is no stream.
  if (request.listenerCount("complete") > 0) return request.chunkedEncoding;
  return request.listenerCount("unpipe") > 0;
}

const nodeHttp: Transport<ClientRequest> = {
  methodOf: ({ method }) => method,
  isAborted: ({ destroyed, socket }) => destroyed || socket?.destroyed === true,
  describe: (request) => ({
    method: request.method,
    origin: `${request.protocol}//${request.getHeader("host")}`,
    path: request.path,
    isUndicis: false,
    idempotencyKey: request.getHeader("idempotency-key")?.toString(),
    userAgent: request.getHeader("user-agent")?.toString(),
    hasStreamedBody: streamed.has(request) || isStreamed(request),
  }),
};

const sentHeader = ({ sentHeaders }: ClientHttp2Stream, name: string): string | undefined =>
  headerOf(sentHeaders as HeadersLike, name);

const nodeHttp2: Transport<ClientHttp2Stream> = {
  methodOf: (stream) => sentHeader(stream, ":method") ?? "GET",
  isAborted: ({ destroyed, rstCode }) => destroyed || rstCode > 0,
  describe: (stream) => ({
    method: nodeHttp2.methodOf(stream),
    origin: `${sentHeader(stream, ":scheme")}://${sentHeader(stream, ":authority")}`,
    path: sentHeader(stream, ":path") ?? "/",
    isUndicis: false,
    idempotencyKey: sentHeader(stream, "idempotency-key"),
    userAgent: sentHeader(stream, "user-agent"),
    hasStreamedBody: streamed.has(stream),
  }),
};

/** node:http gives a response that its own request cut off the error of a reset. These are the real ones. */
const realErrors = new WeakMap<object, unknown>();

export function realErrorOf(thrown: unknown): unknown {
  return realErrors.get(Object(thrown)) ?? thrown;
}

function responseTo(request: ClientRequest): IncomingMessage | null {
  return Reflect.get(request, "res");
}

/** node:http publishes no error for a response that breaks. */
function noteClose(this: ClientRequest): void {
  const response = responseTo(this);
  if (response?.complete || Reflect.get(this, "upgradeOrConnect")) noteBodyEnd(this);
  else noteError(this, nodeHttp, undefined);
}

function watchNodeRequest(request: ClientRequest): void {
  if (!request.destroyed && noteStart(request, nodeHttp)) request.once("close", noteClose);
}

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

interface Http2Message {
  stream: ClientHttp2Stream;
  headers: IncomingHttpHeaders;
  error: unknown;
}

const UNDICI_LISTENERS: Record<string, (message: UndiciMessage) => void> = {
  "undici:request:create": ({ request }) => {
    // undici publishes no end of these.
    if (!request.upgrade && request.method !== "CONNECT") noteStart(request, undici);
  },
  "undici:request:headers": ({ request, response: { statusCode, headers } }) => {
    const location = statusCode >= 300 ? fromList(headers, "location") : undefined;
    noteAnswer(request, undici, statusCode, location);
  },
  "undici:request:trailers": ({ request }) => noteBodyEnd(request),
  "undici:request:error": ({ request, error }) => noteError(request, undici, error),
};

const NODE_LISTENERS: Record<string, (message: NodeMessage) => void> = {
  // Node 20 does not publish this.
  "http.client.request.created": ({ request }) => watchNodeRequest(request),
  // This comes once the body is written, which may be after the response.
  "http.client.request.start": ({ request }) => {
    if (isStreamed(request)) streamed.add(request);
    watchNodeRequest(request);
  },
  // Despite its name, this is published when the headers have arrived.
  "http.client.response.finish": ({ request, response }) => {
    const { statusCode = 0 } = response;
    const headers = statusCode >= 300 ? response.headers : undefined;
    watchNodeRequest(request);
    noteAnswer(request, nodeHttp, statusCode, headers?.location, headers);
    if (headers || request.method !== "GET") response.once("end", () => noteBodyEnd(request));
  },
  "http.client.request.error": ({ request, error }) => {
    const response = responseTo(request);
    noteError(request, nodeHttp, error);
    if (response === null) return;
    request.once("close", () => response.errored && realErrors.set(response.errored, error));
  },
};

/** The streams that are in the log. gRPC's are not: its status says what may be sent again. */
const loggedStreams = new WeakSet<ClientHttp2Stream>();

/** Node 20 publishes none of these. */
const HTTP2_LISTENERS: Record<string, (message: Http2Message) => void> = {
  "http2.client.stream.created": ({ stream }) => {
    if (sentHeader(stream, "content-type")?.startsWith("application/grpc")) return;
    loggedStreams.add(stream);
    if (noteStart(stream, nodeHttp2)) stream.once("pipe", () => streamed.add(stream));
  },
  "http2.client.stream.finish": ({ stream, headers }) => {
    const status = Number(headers[":status"]);
    if (loggedStreams.has(stream) && status) noteAnswer(stream, nodeHttp2, status, headers.location, headers);
  },
  "http2.client.stream.error": ({ stream, error }) => {
    if (loggedStreams.has(stream)) noteError(stream, nodeHttp2, error);
  },
  "http2.client.stream.close": ({ stream }) => {
    if (loggedStreams.has(stream) && stream.rstCode > 0) noteError(stream, nodeHttp2, undefined);
    else noteBodyEnd(stream);
  },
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
  for (const [name, listener] of Object.entries({
    ...UNDICI_LISTENERS,
    ...NODE_LISTENERS,
    ...HTTP2_LISTENERS,
  })) {
    channels?.subscribe(name, listener as (message: unknown) => void);
  }
}
