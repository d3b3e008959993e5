// Delivers the engine's events to listeners and to the log.

import { SHADOW_ACTIONS, TOPICS } from "../generated/constants.js";
import * as engine from "../generated/engine.js";
import { describe, ERROR_CODES, type ErrorCode, invalid } from "./errors.js";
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
  /** What a policy with `mode: "shadow"` would have done. */
  shadow: { action: (typeof SHADOW_ACTIONS)[number]; code: ErrorCode };
  /** Something that an operator should know of. It is logged too. */
  warning: { message: string };
}

interface Subject {
  /** The policy's name. */
  policy: string;
  /** Its key, if it is one of a registry's keyed policies. */
  key?: string;
  /** The `context` option of the call that caused the event. */
  context?: unknown;
}

export type PolicyEvents = { [Name in keyof Details]: Details[Name] & Subject };

/** A registry's events also have a `message`: one line that says what happened, and to which policy. */
export type RegistryEvents = { [Name in keyof Details]: PolicyEvents[Name] & { message: string } };

/** The call on whose behalf the engine was last asked. */
export interface EventSource {
  readonly context: unknown;
  /** Why its last attempt failed. */
  readonly lastFault: unknown;
  /** The error that it ends with, once it has one. */
  readonly error: unknown;
}

function readEvent(
  topic: number,
  { name: policy, label }: Named,
  source: EventSource | undefined,
): Subject & Record<string, unknown> {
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
    case "shadow":
      return { policy, context, action: SHADOW_ACTIONS[engine.eventAction()], code };
    case "warning":
      return { policy, context, message: engine.eventMessage(label, "") };
    default:
      return { policy, context, attempt };
  }
}

type Listener = (event: never) => unknown;

interface Subscription {
  readonly topic: number;
  readonly listener: Listener;
  /** It may have been copied to the policy that took over from an evicted one. */
  isRemoved: boolean;
}

/** Listeners by topic. */
export class Subscriptions {
  readonly #byTopic: (Set<Subscription> | undefined)[] = [];
  /** The copies that deliveries go through, so that a listener may subscribe and unsubscribe while it runs. */
  readonly #lists: (readonly Subscription[] | undefined)[] = [];

  /** A bit for each topic that has a listener. */
  topics = 0;
  /** Of a registry or a fail-over: the warnings that its keys have logged since its settings last changed. */
  loggedWarnings: Set<string> | undefined = undefined;

  of(topic: number): readonly Subscription[] {
    this.#lists[topic] ??= [...(this.#byTopic[topic] ?? [])].filter((it) => !it.isRemoved);
    return this.#lists[topic];
  }

  add(name: string, listener: Listener): Subscription {
    const topic = TOPICS.indexOf(name as (typeof TOPICS)[number]);
    if (topic < 0) throw invalid("the event's name", name, `one of ${TOPICS.join(", ")}`);
    if (typeof listener !== "function") throw invalid("the listener", listener, "a function");
    const subscription = { topic, listener, isRemoved: false };
    this.#insert(subscription);
    return subscription;
  }

  addAll(others: Subscriptions): void {
    for (const subscription of TOPICS.flatMap((_, topic) => others.of(topic))) this.#insert(subscription);
  }

  remove(subscription: Subscription): void {
    const { topic } = subscription;
    const subscriptions = this.#byTopic[topic];
    subscription.isRemoved = true;
    subscriptions?.delete(subscription);
    this.#lists[topic] = undefined;
    if (subscriptions?.size === 0) this.topics &= ~(1 << topic);
  }

  #insert(subscription: Subscription): void {
    const { topic } = subscription;
    this.#byTopic[topic] ??= new Set();
    this.#byTopic[topic].add(subscription);
    this.#lists[topic] = undefined;
    this.topics |= 1 << topic;
  }

  /** Adds a listener and gives the function that removes it. `resubscribe` is called whenever that changes `topics`. */
  listen(name: string, listener: Listener, resubscribe: () => void): () => void {
    const before = this.topics;
    const subscription = this.add(name, listener);
    if (this.topics !== before) resubscribe();
    return () => {
      const before = this.topics;
      this.remove(subscription);
      if (this.topics !== before) resubscribe();
    };
  }
}

const NONE = new Subscriptions();

/** Whose events they are. */
interface Named {
  readonly name: string;
  readonly key: string | undefined;
  readonly label: string;
}

interface Delivery {
  topic: number;
  event: object;
  /** The event as the registry's listeners get it, if it has any for the topic. */
  registryEvent: object | undefined;
  line: [level: keyof Logger, text: string] | null;
}

/** The listeners and the logger of one policy. Nothing that they do changes a call's result. */
export class Listeners {
  readonly #policy: Named;
  readonly #logger: Logger | undefined;
  readonly #ofRegistry: Subscriptions;
  #own = NONE;
  /** The events that are being delivered. Those that a listener causes join the end, so all hear them in order. */
  #deliveries: Delivery[] | undefined;

  constructor(policy: Named, logger: Logger | undefined, ofRegistry = NONE) {
    this.#policy = policy;
    this.#logger = logger;
    this.#ofRegistry = ofRegistry;
  }

  /** The policy's own listeners. Most keyed policies have none, so the lists are made on demand. */
  get own(): Subscriptions {
    if (this.#own === NONE) this.#own = new Subscriptions();
    return this.#own;
  }

  get hasOwn(): boolean {
    return this.#own.topics !== 0;
  }

  /** Tells the engine which events are wanted; it makes no others. */
  subscribe(policy: number): void {
    engine.subscribe(policy, this.#own.topics | this.#ofRegistry.topics, this.#logger !== undefined);
  }

  /** Takes every event before it delivers one, because a listener may cause more, for another call. */
  deliver(policy: number, source: EventSource | undefined): void {
    let topic = engine.nextEvent(policy);
    if (topic < 0) return;
    const deliveries = this.#deliveries ?? [];
    for (; topic >= 0; topic = engine.nextEvent(policy)) deliveries.push(this.#read(topic, source));
    if (deliveries === this.#deliveries) return;
    this.#deliveries = deliveries;
    try {
      for (const { topic, event, registryEvent, line } of deliveries) {
        if (line !== null) log(this.#logger, line[0], line[1]);
        for (const { listener } of this.#own.of(topic)) this.#call(listener, event, topic);
        if (registryEvent === undefined) continue;
        for (const { listener } of this.#ofRegistry.of(topic)) this.#call(listener, registryEvent, topic);
      }
    } finally {
      this.#deliveries = undefined;
    }
  }

  #read(topic: number, source: EventSource | undefined): Delivery {
    const { key, label } = this.#policy;
    const event = readEvent(topic, this.#policy, source);
    if (key !== undefined) event.key = key;
    const isForRegistry = this.#ofRegistry.of(topic).length > 0;
    const cause = isForRegistry || this.#logger ? describe(source?.lastFault) : "";
    return {
      topic,
      event,
      registryEvent: isForRegistry ? { ...event, message: engine.eventMessage(label, cause) } : undefined,
      line: this.#logs(topic) ? engine.logLine(label, cause) : null,
    };
  }

  /** A warning goes to the console if there is no logger. All the keys of one name share one warning. */
  #logs(topic: number): boolean {
    if (TOPICS[topic] !== "warning") return this.#logger !== undefined;
    if (this.#policy.key === undefined) return true;
    this.#ofRegistry.loggedWarnings ??= new Set();
    const logged = this.#ofRegistry.loggedWarnings;
    const warning = engine.eventMessage(this.#policy.name, "");
    const isNew = !logged.has(warning);
    logged.add(warning);
    return isNew;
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
    log(
      this.#logger,
      "error",
      `a ${TOPICS[topic]} listener of ${JSON.stringify(this.#policy.label)} threw ${what}`,
    );
  }
}

/** Writes to the logger, or else to the console. It never throws. */
export function log(logger: Logger | undefined, level: keyof Logger, text: string): void {
  try {
    Promise.resolve((logger ?? console)[level](text)).catch(() => {});
  } catch {
    // There is nowhere left to report a broken logger.
  }
}
