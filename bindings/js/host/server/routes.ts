// The rest of a request's handling in each framework, as the one attempt of a call.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { HttpReply } from "tripline";
import type { Attempt, Sender } from "../call/attempt.js";
import type { FailureDetails } from "../errors.js";
import { markedFailure, markFailure } from "../outcome/responses.js";
import type { Clock } from "../time/clock.js";
import { NodeExchange } from "./node-exchange.js";

const ERROR_HEADER = "x-tripline-error";
const REFUSALS: readonly unknown[] = ["CIRCUIT_BREAKER_OPEN", "BULKHEAD_FULL", "RATE_LIMITED"];
/** A route that answers after its timeout calls these, and the real ones would throw. */
const WRITERS = [
  "setHeader",
  "setHeaders",
  "appendHeader",
  "removeHeader",
  "writeHead",
  "flushHeaders",
  "write",
  "end",
];

export interface Route extends Sender {
  /** Is aborted when the client leaves. */
  readonly signal: AbortSignal;
  /** The socket that it came on, in Node. */
  readonly connection: object | undefined;
  /** Whether it is too late for the policy to answer. */
  readonly isAnswered: boolean;
  /** Answers in the route's place. */
  answer(reply: HttpReply, failure?: FailureDetails): void;
}

/** What the policy and its classifier see of the route's response. */
function headOf(attempt: Attempt, status: number, headers: Pick<Headers, "get">): Response {
  const head = { status, ok: status >= 200 && status < 300, headers } as Response;
  const code = headers.get(ERROR_HEADER);
  // A guard further in, or a policy that the route called, turned the request away.
  if (REFUSALS.includes(code)) {
    markFailure(head, {
      code: code as FailureDetails["code"],
      policy: "",
      attempts: 0,
      mayHaveExecuted: true,
    });
  }
  attempt.response = head;
  return head;
}

/** The route is never run twice and cannot be stopped, so the attempt needs no request log and no signal. */
function prepare(attempt: Attempt): void {
  attempt.mayBeRedirected = true;
  attempt.sender = { abort() {} };
}

/** `writeHead` takes headers as an object, or as names and values in turn, and may not store them. */
function headerAmong(given: unknown, name: string): unknown {
  const flat = Array.isArray(given) ? given.flat() : Object.entries(Object(given)).flat();
  const index = flat.findIndex((item, at) => at % 2 === 0 && String(item).toLowerCase() === name);
  return index < 0 ? undefined : flat[index + 1];
}

/** HTTP/2 gives each request a socket object of its own, but one session. */
function socketOf(request: IncomingMessage): object {
  return Object(request).stream?.session ?? request.socket;
}

/** Express, NestJS and plain node:http. */
export class NodeRoute implements Route {
  readonly connection: object;
  readonly #response: ServerResponse;
  readonly #exchange: NodeExchange;
  readonly #next: () => void;
  #hasStarted = false;

  constructor(request: IncomingMessage, response: ServerResponse, next: () => void) {
    this.connection = socketOf(request);
    this.#response = response;
    this.#exchange = new NodeExchange(request, response);
    this.#next = next;
  }

  get signal(): AbortSignal {
    return this.#exchange as unknown as AbortSignal;
  }

  get isAnswered(): boolean {
    return this.#response.headersSent || this.#response.destroyed;
  }

  send(attempt: Attempt, clock: Clock): Promise<Response> {
    const response = this.#response;
    const exchange = this.#exchange;
    const { writeHead } = response;
    prepare(attempt);
    exchange.attach(attempt, clock);
    this.#hasStarted = true;
    return new Promise((resolve, reject) => {
      exchange.onBroken = reject;
      // node:http has no event for this moment, but every response passes through here.
      response.writeHead = (...args: unknown[]) => {
        const result = Reflect.apply(writeHead, response, args);
        const given = args.find((argument) => typeof argument === "object");
        const get = (name: string): string | null =>
          (headerAmong(given, name) ?? response.getHeader(name))?.toString() ?? null;
        exchange.contentType = get("content-type") ?? "";
        resolve(headOf(attempt, response.statusCode, { get }));
        return result;
      };
      this.#next();
    });
  }

  injected(status: number): void {
    this.answer({ status, headers: {}, body: "" });
  }

  answer({ status, headers, body }: HttpReply): void {
    const response = this.#response;
    response.removeHeader("content-encoding");
    response.writeHead(status, { ...headers, "content-length": Buffer.byteLength(body) }).end(body);
    if (this.#hasStarted) for (const name of WRITERS) Reflect.set(response, name, () => response);
  }
}

export interface FastifyReply {
  raw: ServerResponse;
  code(status: number): FastifyReply;
  headers(headers: Record<string, string>): FastifyReply;
  send(body: string): unknown;
}

/** Fastify's own reply runs the app's other hooks, and ignores a route that answers late. */
export class FastifyRoute extends NodeRoute {
  readonly #reply: FastifyReply;

  constructor(request: { raw: IncomingMessage }, reply: FastifyReply, done: () => void) {
    super(request.raw, reply.raw, done);
    this.#reply = reply;
  }

  override answer({ status, headers, body }: HttpReply): void {
    this.#reply.code(status).headers(headers).send(body);
  }
}

export interface HonoContext {
  req: { raw: Request };
  res: Response;
  /** On Node, it holds node:http's own request and response. */
  env?: { incoming?: IncomingMessage; outgoing?: ServerResponse };
  header(name: string, value: string): void;
}

export class HonoRoute implements Route {
  readonly mayOutliveAbort = true;
  readonly connection: object | undefined;
  isAnswered = false;
  /** The policy's own answer, if it gave one. */
  reply: Response | undefined;
  readonly #context: HonoContext;
  readonly #exchange: NodeExchange | undefined;
  readonly #next: () => Promise<void>;

  constructor(context: HonoContext, next: () => Promise<void>) {
    const { incoming, outgoing } = context.env ?? {};
    this.connection = incoming && socketOf(incoming);
    this.#context = context;
    this.#exchange = incoming && outgoing && new NodeExchange(incoming, outgoing);
    this.#next = next;
  }

  get signal(): AbortSignal {
    return (this.#exchange as unknown as AbortSignal | undefined) ?? this.#context.req.raw.signal;
  }

  async send(attempt: Attempt, clock: Clock): Promise<Response> {
    const context = this.#context;
    prepare(attempt);
    this.#exchange?.attach(attempt, clock);
    await this.#next();
    this.isAnswered = true;
    // The route passes on the last response of a policy whose retries ran out.
    if (markedFailure(context.res)?.code === "SERVICE_UNAVAILABLE")
      context.header(ERROR_HEADER, "SERVICE_UNAVAILABLE");
    const { status, headers } = context.res;
    if (this.#exchange) this.#exchange.contentType = headers.get("content-type") ?? "";
    return headOf(attempt, status, headers);
  }

  injected(status: number): void {
    this.answer({ status, headers: {}, body: "" });
  }

  answer({ status, headers, body }: HttpReply, failure?: FailureDetails): void {
    this.reply = new Response(body || null, { status, headers });
    if (failure !== undefined && status >= 400) markFailure(this.reply, failure);
  }
}
