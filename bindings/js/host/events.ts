// Delivers the engine's events to listeners and to the log.

import { TOPICS } from "../generated/constants.js";
import * as engine from "../generated/engine.js";
import { ERROR_CODES, type ErrorCode, invalid } from "./errors.js";
import { describe } from "./outcome.js";
import { STATES, type State } from "./settings.js";
import type { Logger, RefusalCode } from "./types.js";
import { optional } from "./wasm.js";

interface Details {
  stateChange: { from: State; to: State };
  /** Attempt number `attempt` failed, and the next follows in `delayMs`. */
  retry: { attempt: number; delayMs: number; error: unknown };
  rejected: { code: RefusalCode; retryAfterMs?: number };
  /** `attempt` is 0 if the deadline passed while the call was waiting. */
  timeout: { attempt: number; afterMs: number };
  success: { attempts: number; durationMs: number };
  /** A call failed or timed out. A refusal is `rejected` instead. */
  failure: { code: ErrorCode; attempts: number; durationMs: number; error: unknown };
  fallback: { code: ErrorCode; error: unknown };
  hedge: { attempt: number };
}

/** Every event also has the policy's name, and the `context` of the call that caused it. */
export type PolicyEvents = { [Name in keyof Details]: Details[Name] & { policy: string; context?: unknown } };

/** The call on whose behalf the engine was last asked. */
export interface EventSource {
  readonly context: unknown;
  /** Why its last attempt failed. */
  readonly lastFault: unknown;
  /** The error that it ends with, once it has one. */
  readonly error: unknown;
}

function readEvent(topic: number, policy: string, source: EventSource | undefined): object {
  const context = source?.context;
  const attempt = engine.eventAttempt();
  const millis = engine.eventMillis();
  const code = ERROR_CODES[engine.eventCode()];
  switch (TOPICS[topic]) {
    case "success":
      return { policy, context, attempts: attempt, durationMs: millis };
    case "stateChange":
      return { policy, context, from: STATES[engine.eventFrom()], to: STATES[engine.eventTo()] };
    case "retry":
      return { policy, context, attempt, delayMs: millis, error: source?.lastFault };
    case "rejected":
      return { policy, context, code, retryAfterMs: optional(millis) };
    case "timeout":
      return { policy, context, attempt, afterMs: millis };
    case "failure":
      return { policy, context, code, attempts: attempt, durationMs: millis, error: source?.error };
    case "fallback":
      return { policy, context, code, error: source?.error };
    default:
      return { policy, context, attempt };
  }
}

type Listener = (event: never) => unknown;
type Taken = [topic: number, event: object, line: [keyof Logger, string] | null];

/** The listeners and the logger of one policy. Nothing that they do changes a call's result. */
export class Listeners {
  readonly #policyName: string;
  readonly #logger: Logger | undefined;
  /** By topic. A list is replaced and never changed, so a listener may unsubscribe while it runs. */
  readonly #listeners: (readonly { listener: Listener }[])[] = TOPICS.map(() => []);
  /** The events that are being delivered. Those that a listener causes join the end, so all hear them in order. */
  #taken: Taken[] | undefined;

  constructor(policyName: string, logger: Logger | undefined) {
    this.#policyName = policyName;
    this.#logger = logger;
  }

  /** Gives the function that removes the listener again. */
  add(name: string, listener: Listener): () => void {
    const topic = TOPICS.indexOf(name as (typeof TOPICS)[number]);
    if (topic < 0) throw invalid("the event's name", name, `one of ${TOPICS.join(", ")}`);
    if (typeof listener !== "function") throw invalid("the listener", listener, "a function");
    const entry = { listener };
    this.#listeners[topic] = [...this.#listeners[topic], entry];
    return () => {
      this.#listeners[topic] = this.#listeners[topic].filter((other) => other !== entry);
    };
  }

  /** Tells the engine which events are wanted; it makes no others. */
  subscribe(policy: number): void {
    const topics = this.#listeners.reduce(
      (bits, list, topic) => (list.length ? bits | (1 << topic) : bits),
      0,
    );
    engine.subscribe(policy, topics, this.#logger !== undefined);
  }

  /** Takes every event before it delivers one, because a listener may cause more, for another call. */
  deliver(policy: number, source: EventSource | undefined): void {
    let topic = engine.nextEvent(policy);
    if (topic < 0) return;
    const taken = this.#taken ?? [];
    for (; topic >= 0; topic = engine.nextEvent(policy)) {
      const event = readEvent(topic, this.#policyName, source);
      taken.push([topic, event, this.#logger ? this.#logLine(source) : null]);
    }
    if (taken === this.#taken) return;
    this.#taken = taken;
    try {
      for (const [topic, event, line] of taken) {
        if (line !== null) this.#log(line[0], line[1]);
        for (const { listener } of this.#listeners[topic]) this.#call(listener, event, topic);
      }
    } finally {
      this.#taken = undefined;
    }
  }

  #logLine(source: EventSource | undefined): [keyof Logger, string] | null {
    return engine.logLine(this.#policyName, describe(source?.lastFault));
  }

  #call(listener: Listener, event: object, topic: number): void {
    try {
      const result = listener(event as never);
      if (result instanceof Promise) result.catch((error) => this.#complain(topic, error));
    } catch (error) {
      this.#complain(topic, error);
    }
  }

  #complain(topic: number, error: unknown): void {
    const what = JSON.stringify(describe(error));
    this.#log("error", `a ${TOPICS[topic]} listener of ${JSON.stringify(this.#policyName)} threw ${what}`);
  }

  #log(level: keyof Logger, text: string): void {
    try {
      Promise.resolve((this.#logger ?? console)[level](text)).catch(() => {});
    } catch {
      // There is nowhere left to report a broken logger.
    }
  }
}
