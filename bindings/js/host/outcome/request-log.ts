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
  methodOf(request: Native): string;
  /** Whether it has been aborted, which its library may publish only later. */
  isAborted(request: Native): boolean;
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
  /** Whether it was cut off, before its answer or after. */
  isBroken?: boolean;
}

export interface Started {
  readonly number: number;
  readonly request: object;
  readonly transport: Transport<object>;
  readonly isWrite: boolean;
  /** Whether it was answered with a status under 400. */
  wasAccepted: boolean;
}

/** What a result shows of the request behind it. */
export interface Clues {
  /** The objects in it that may be a request's own: errors, a response's headers, a request. */
  objects: unknown[];
  url?: string;
  status?: number;
  code?: unknown;
  /** Whether it is an error that speaks of a timeout. */
  isTimeout: boolean;
}

const MAX_ENDED = 1024;
const NONE: readonly Ended[] = [];
/** Jest's jsdom environment hides the global, and fake timers replace the module's own later. */
const nextTurn = nodeProcess?.getBuiltinModule?.("node:timers")?.setImmediate;

/** An attempt copies `mark` as it starts. Only requests with a higher number can be its own. */
export const requestLog = { mark: 0 };

const started = new WeakMap<object, Started>();
/** By number, the writes whose responses have not ended. */
const openWrites = new Map<number, Started>();
/** The write that was last heard of, if that was in this turn of the event loop. */
let lastWrite: Started | undefined;
/** Those that no attempt has yet been found to own, oldest first. */
const unclaimed = new Set<Ended>();
/** The requests that an object is known to belong to. One connection's error can end several. */
const ties = new WeakMap<object, Ended[]>();
/** The number of the latest request that was redirected, or was answered and may have changed something. */
let lastEffect = 0;
let turn = 0;
let isTurnEnding = false;

const isObject = (value: unknown): value is object => typeof value === "object" && value !== null;
const isRead = (method: unknown): boolean => method === "GET" || method === "HEAD";

function currentTurn(): number {
  if (!isTurnEnding) {
    isTurnEnding = true;
    nextTurn?.(() => {
      turn++;
      lastWrite = undefined;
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

function startedOf(request: object, transport: Transport<object>): Started {
  let known = started.get(request);
  if (known === undefined) {
    const isWrite = !isRead(transport.methodOf(request));
    known = { number: ++requestLog.mark, request, transport, isWrite, wasAccepted: false };
    started.set(request, known);
  }
  return known;
}

/** Says whether it is a write that is new to the log, whose end `noteBodyEnd` or `noteError` must then be told. */
export function noteStart(request: object, transport: Transport<object>): boolean {
  const { mark } = requestLog;
  const known = startedOf(request, transport);
  const isNewWrite = known.isWrite && known.number > mark;
  if (isNewWrite) openWrites.set(known.number, known);
  return isNewWrite;
}

export function describe({ request, transport }: Started): SeenRequest {
  return transport.describe(request);
}

/** The writes that began after `mark` and are under way. */
export function writesSince(mark: number): Started[] {
  // After a long attempt, far more requests have begun than are still open.
  if (requestLog.mark - mark > openWrites.size)
    return [...openWrites.values()].filter(({ number }) => number > mark);
  const writes: Started[] = [];
  for (let number = mark + 1; number <= requestLog.mark; number++) {
    const write = openWrites.get(number);
    if (write !== undefined) writes.push(write);
  }
  return writes;
}

/** A function that fails because of what it has just read does so in this turn. */
function noteProgress(known: Started): void {
  for (const ended of endedBy(known.request)) ended.turn = currentTurn();
  if (!openWrites.has(known.number)) return;
  currentTurn();
  lastWrite = known;
}

function noteEnd({ number, request, transport }: Started, how: Partial<Ended>): Ended {
  const ended = { ...transport.describe(request), number, turn: currentTurn(), ...how };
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

export function noteAnswer(
  request: object,
  transport: Transport<object>,
  status: number,
  location: string | undefined,
  headers?: object,
): void {
  if (status < 200) return;
  const known = startedOf(request, transport);
  const isRedirect = location !== undefined && status < 400;
  known.wasAccepted = status < 400;
  if (isRedirect || (known.wasAccepted && known.isWrite)) lastEffect = Math.max(lastEffect, known.number);
  if (known.isWrite) noteProgress(known);
  if (!isRedirect && known.wasAccepted) return;
  const ended = noteEnd(known, { status });
  if (isRedirect) ended.location = resolved(location, ended.origin + ended.path);
  tie(headers, ended);
}

export function noteBodyEnd(request: object): void {
  const known = started.get(request);
  if (known === undefined) return;
  noteProgress(known);
  openWrites.delete(known.number);
}

export function noteError(request: object, transport: Transport<object>, error: unknown): void {
  const known = startedOf(request, transport);
  const ended =
    endedBy(request)[0] ?? noteEnd(known, { code: isObject(error) ? Reflect.get(error, "code") : error });
  tie(error, ended);
  if (ended.isBroken) return;
  ended.isBroken = true;
  noteBodyEnd(request);
}

/** The requests that an error is known to have ended. */
export function endedBy(error: unknown): readonly Ended[] {
  return (isObject(error) && ties.get(error)) || NONE;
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
function noteAborts(): void {
  for (const { request, transport } of openWrites.values()) {
    if (transport.isAborted(request)) noteError(request, transport, undefined);
  }
}

function fits(ended: Ended, { url, status, code }: Clues): boolean {
  if (ended.location !== undefined || (url && !url.endsWith(ended.path))) return false;
  if (status) return ended.status === status;
  const brokeWithoutCode = ended.isBroken === true && ended.code === undefined;
  return code === undefined || ended.code === code || brokeWithoutCode;
}

function guess(clues: Clues, mark: number): Ended[] {
  const { url, status } = clues;
  if (!status) noteAborts();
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

/** The writes that were redirected. The request that followed may hang or fail, and the log keeps no read that hangs. */
function redirectedWrites(mark: number): Ended[] {
  return unclaimedSince(mark).filter(({ location, method }) => location !== undefined && !isRead(method));
}

/**
 * The writes that may be behind a result which no failed request explains. A timeout of the function's own may
 * have left one running. An error with no code, such as that of bad JSON, may come from the answer just read.
 */
export function writesBehind({ url, code, isTimeout }: Clues, mark: number): SeenRequest[] {
  if (code !== undefined && !isTimeout) return [];
  const writes = isTimeout ? writesSince(mark) : [];
  if (lastWrite !== undefined && lastWrite.number > mark) writes.push(lastWrite);
  const described = writes.map(({ request, transport }) => transport.describe(request));
  return [
    ...described.filter(({ path }) => !url || url.endsWith(path)),
    ...(isTimeout ? redirectedWrites(mark) : []),
  ];
}

/** Whether the work of an attempt that has timed out was stopped. It may pass its signal on and leave no listener. */
export type Stopped = "yes" | "perhaps" | "no";

/**
 * The requests that may belong to an attempt that has just timed out: those that its abort ended, and if its
 * work runs on, every write that began during it and is still under way.
 */
export function requestsCutOff(mark: number, stopped: Stopped): SeenRequest[] {
  noteAborts();
  const aborted = unclaimedSince(mark).filter((ended) => ended.turn === turn && ended.isBroken);
  for (const ended of aborted) unclaimed.delete(ended);
  const runsOn = stopped === "no" || (stopped === "perhaps" && aborted.length === 0);
  return [...aborted, ...redirectedWrites(mark), ...(runsOn ? writesSince(mark).map(describe) : [])];
}
