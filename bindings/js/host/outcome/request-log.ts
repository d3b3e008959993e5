// The HTTP requests of this process that are under way or have just failed, so that a policy can tell which
// request a function's result came from. Where several could be meant, all are given, and the engine heeds
// the least safe.

import { nodeProcess } from "../runtime.js";

/** What the engine needs to know of a request. */
export interface SeenRequest {
  method: string;
  idempotencyKey: string | undefined;
  userAgent: string | undefined;
  hasStreamedBody: boolean;
}

/** Reads one HTTP library's own request objects. */
export interface Transport<Native> {
  describe(request: Native): SeenRequest & Pick<Ended, "origin" | "path" | "isUndicis">;
}

/** A request that ended in an error, a redirect or a bad status. */
export interface Ended extends SeenRequest {
  /** Its place among the requests of the process. */
  number: number;
  origin: string;
  path: string;
  isUndicis: boolean;
  /** The turn of the event loop in which it was last heard of. */
  turn: number;
  status?: number;
  /** The URL that it was redirected to. */
  location?: string;
  /** The error's code, or a reason to abort that is no object. */
  code?: unknown;
}

interface Started {
  number: number;
  transport: Transport<never>;
}

/** What a result shows of the request behind it. */
export interface Clues {
  /** The objects in it that may be a request's own: errors, a response's headers, a request. */
  objects: unknown[];
  url?: string;
  status?: number;
  code?: unknown;
}

const MAX_ENDED = 1024;
/** So many unanswered requests are kept before those that were dropped without a word are looked for. */
const MIN_SWEEP = 1024;

/** An attempt copies `mark` as it starts. Only requests with a higher number can be its own. */
export const requestLog = { mark: 0 };

const started = new WeakMap<object, Started>();
const unanswered = new Set<object>();
/** The latest of them. */
let lastWrite: object | undefined;
let sweepAt = MIN_SWEEP;
/** Those that no attempt has yet been found to own, oldest first. */
const unclaimed = new Set<Ended>();
/** The requests that an object is known to belong to. One connection's error can end several. */
const ties = new WeakMap<object, Ended[]>();
/** The number of the latest request that was redirected, or was answered and may have changed something. */
let lastEffect = 0;
let turn = 0;
let isTurnEnding = false;

const isObject = (value: unknown): value is object => typeof value === "object" && value !== null;
const isDestroyed = (request: object): boolean => Reflect.get(request, "destroyed") === true;
const isRead = (method: unknown): boolean => method === "GET" || method === "HEAD";

function currentTurn(): number {
  if (!isTurnEnding) {
    isTurnEnding = true;
    // Jest's jsdom environment hides the global.
    nodeProcess?.getBuiltinModule("node:timers").setImmediate(() => {
      turn++;
      isTurnEnding = false;
    });
  }
  return turn;
}

function tie(object: unknown, ...requests: Ended[]): void {
  if (!isObject(object)) return;
  const tied = ties.get(object) ?? [];
  // A long-lived error, such as a shared reason to abort, must not collect requests for ever.
  ties.set(object, [...tied.slice(-MAX_ENDED), ...requests]);
}

export function noteStart<Native extends { method: string }>(
  request: Native,
  transport: Transport<Native>,
): void {
  started.set(request, { number: ++requestLog.mark, transport });
  // undici publishes no answer to a CONNECT.
  if (isRead(request.method) || request.method === "CONNECT") return;
  unanswered.add(request);
  lastWrite = request;
  if (unanswered.size < sweepAt) return;
  noteDestroyed();
  sweepAt = Math.max(MIN_SWEEP, 2 * unanswered.size);
}

function forgetUnanswered(request: object): void {
  unanswered.delete(request);
  if (request === lastWrite) lastWrite = undefined;
}

function describeIfSince(request: object, mark: number): SeenRequest | undefined {
  const { number, transport } = started.get(request) as Started;
  return number > mark ? transport.describe(request as never) : undefined;
}

/** The latest write, if it began after `mark` and is unanswered. */
export function lastWriteSince(mark: number): SeenRequest | undefined {
  return lastWrite && describeIfSince(lastWrite, mark);
}

/** node:http announces a request only once its body is written, which may be after its end. */
function numberOf(request: object): number {
  return started.get(request)?.number ?? ++requestLog.mark;
}

function noteEnd<Native extends object>(
  request: Native,
  transport: Transport<Native>,
  how: Partial<Ended>,
): Ended {
  const ended = { ...transport.describe(request), number: numberOf(request), turn: currentTurn(), ...how };
  forgetUnanswered(request);
  unclaimed.add(ended);
  for (const oldest of unclaimed) {
    if (unclaimed.size <= MAX_ENDED) break;
    unclaimed.delete(oldest);
  }
  tie(request, ended);
  return ended;
}

function resolved(location: string, base: string): string {
  try {
    return new URL(location, base).href.split("#")[0];
  } catch {
    // No client can follow it, and a channel's listener must not throw.
    return location;
  }
}

export function noteAnswer<Native extends { method: string }>(
  request: Native,
  transport: Transport<Native>,
  status: number,
  location: string | undefined,
  headers?: object,
): void {
  if (status < 200) return;
  const isRedirect = location !== undefined && status < 400;
  if (isRedirect || (status < 400 && !isRead(request.method)))
    lastEffect = Math.max(lastEffect, numberOf(request));
  if (!isRedirect && status < 400) {
    forgetUnanswered(request);
    return;
  }
  const ended = noteEnd(request, transport, { status });
  if (isRedirect) ended.location = resolved(location, ended.origin + ended.path);
  tie(headers, ended);
}

/** A function that reads a bad response's body before it throws does so in this turn. */
export function noteBodyEnd(request: object): void {
  for (const ended of ties.get(request) ?? []) ended.turn = currentTurn();
}

export function noteError<Native extends object>(
  request: Native,
  transport: Transport<Native>,
  error: unknown,
): void {
  // A request that is known to have failed is usually just being dropped.
  const ended =
    ties.get(request)?.[0] ??
    noteEnd(request, transport, { code: isObject(error) ? Reflect.get(error, "code") : error });
  tie(error, ended);
}

/** The requests that an error is known to have ended. */
export function endedBy(error: unknown): Ended[] {
  return (isObject(error) && ties.get(error)) || [];
}

/** Whether fetch's error is known to have ended this very request, and not one that a redirect led to. */
export function failedAtFirstHop({ cause }: Error, { method, url }: Request): boolean {
  const ended = endedBy(cause);
  const isThisRequest = (hop: Ended): boolean =>
    hop.method === method && hop.origin + hop.path === url.split("#")[0];
  return ended.length > 0 && ended.every(isThisRequest);
}

/** Whether a request that began after `mark` was redirected, or was a write that succeeded. */
export function hadEffectSince(mark: number): boolean {
  return lastEffect > mark;
}

function unclaimedSince(mark: number): Ended[] {
  return [...unclaimed].filter(({ number }) => number > mark);
}

/** node:http publishes an abort only once the socket has closed, which is after its client has reported it. */
function noteDestroyed(): void {
  for (const request of unanswered) {
    if (isDestroyed(request)) noteEnd(request as never, (started.get(request) as Started).transport, {});
  }
}

function fits(ended: Ended, { url, status, code }: Clues): boolean {
  if (ended.location !== undefined || (url && !url.endsWith(ended.path))) return false;
  if (status) return ended.status === status;
  const wasAborted = ended.status === undefined && ended.code === undefined;
  return code === undefined || ended.code === code || wasAborted;
}

function guess(clues: Clues, mark: number): Ended[] {
  const { url, status } = clues;
  if (!status) noteDestroyed();
  const fitting = unclaimedSince(mark).filter((ended) => fits(ended, clues));
  if (url) return fitting;
  // A result that names no request is most likely the effect of what has only just happened.
  const recent = fitting.filter((ended) => ended.turn === turn);
  return recent.length === 0 && status ? fitting : recent;
}

/** Adds the requests whose redirects led to these. */
function withEarlierHops(requests: Ended[], mark: number): Ended[] {
  const hops = new Set(requests);
  if (!hadEffectSince(mark)) return requests;
  const redirects = unclaimedSince(mark).filter(({ location }) => location !== undefined);
  for (const { origin, path } of hops) {
    for (const redirect of redirects) if (redirect.location === origin + path) hops.add(redirect);
  }
  return [...hops];
}

/** The requests that may be behind the result of an attempt that began at `mark`. */
export function requestsBehind(clues: Clues, mark: number): { requests: Ended[]; isCertain: boolean } {
  const tied = clues.objects.flatMap(endedBy).filter(({ number }) => number > mark);
  const found = tied.length > 0 ? [...new Set(tied)] : guess(clues, mark);
  // Of several guesses, each is still some other attempt's to find.
  if (tied.length > 0 || found.length === 1) for (const ended of found) unclaimed.delete(ended);
  // An outer policy will ask about the same response.
  if (tied.length === 0 && clues.url) tie(clues.objects[0], ...found);
  return { requests: withEarlierHops(found, mark), isCertain: tied.length > 0 };
}

/**
 * The requests that may belong to an attempt that has just timed out: those that its abort ended, or if its
 * work cannot be aborted, every write that began during it and is still unanswered.
 */
export function requestsCutOff(mark: number, wasAborted: boolean): SeenRequest[] {
  noteDestroyed();
  const stillRunning: SeenRequest[] = [];
  for (const request of wasAborted ? [] : unanswered) {
    const seen = describeIfSince(request, mark);
    if (seen !== undefined) stillRunning.push(seen);
  }
  const aborted = unclaimedSince(mark).filter((ended) => ended.turn === turn && ended.status === undefined);
  for (const ended of aborted) unclaimed.delete(ended);
  return [...withEarlierHops(aborted, mark), ...stillRunning];
}
