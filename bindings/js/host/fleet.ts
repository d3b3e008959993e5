// A registry's part in a fleet: the timer around the engine's steps.

import * as engine from "../generated/engine.js";
import { checkPolicyOptions, optionalDuration } from "./arguments.js";
import { invalid, readingSettings } from "./errors.js";
import type { Registry } from "./registry.js";
import { type Duration, STATES } from "./settings.js";
import type { Logger } from "./types.js";

/** How an instance takes part in a fleet. Give every instance the same. */
export interface FleetOptions {
  /** The instances that use one store and one namespace are one fleet: `"default"`. */
  namespace?: string;
  /** How often an instance reports and reads: 250ms. */
  interval?: Duration;
  /** The rest open when more than this percentage of the instances have, and at least two: 50. */
  quorum?: number;
  /** How long a manual override lasts, unless it states its own time: 1h. */
  overrideDuration?: Duration;
  /** An instance that has never reached the store divides a fleet's limit by this: 1. */
  expectedInstances?: number;
  /** Is told when the store goes and comes back: the registry's logger, or else the console. */
  logger?: Logger;
}

export interface FleetStatus {
  connection: "JOINING" | "CONNECTED" | "DISCONNECTED";
  /** The live instances, as last believed. */
  instances: number;
  /** How often a corrupt or newer report has been passed over. */
  ignoredReports: number;
}

/** Sends Redis commands in order, and gives all their replies as one flat list of texts. */
export type Send = (commands: string[][]) => Promise<string[]>;
type Step =
  | ["visit" | "ready" | "done"]
  | ["send", commands: string[][], timeoutMs: number]
  | ["sleep", millis: number]
  | ["log", level: keyof Logger, text: string];
type Answer = [replies: string[], failure?: string];

export class Fleet {
  /** Resolves once the fleet's state has been read, or the store has failed to answer. It never rejects. */
  readonly ready: Promise<void>;
  readonly #registry: Registry;
  readonly #send: Send;
  readonly #logger: Logger;
  readonly #core: engine.Fleet;
  readonly #stopped: Promise<void>;
  #isLeaving = false;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #wake = (): void => {};

  /** @internal */
  constructor(registry: Registry, send: Send, options: FleetOptions) {
    checkPolicyOptions(options);
    if (registry.fleet !== undefined) throw new Error("the registry already shares its state");
    const { logger = registry.options.logger ?? console, ...written } = options;
    // Not the registry's seed: every instance may have been given the same one.
    this.#core = readingSettings("shareState: ", () => new engine.Fleet(written, Math.random()));
    this.#registry = registry;
    this.#send = send;
    this.#logger = logger;
    let becomeReady!: () => void;
    this.ready = new Promise((resolve) => {
      becomeReady = resolve;
    });
    registry.fleet = this;
    this.#stopped = this.#run(becomeReady);
  }

  status(): FleetStatus {
    return this.#core.status();
  }

  /** As `policy.transitionTo`, which reaches every instance too, but for a `duration` of your choosing. */
  override(
    name: string,
    state: "FORCED_OPEN" | "DISABLED" | "METRICS_ONLY",
    options: { duration: Duration; key?: string },
  ): void {
    const index = STATES.indexOf(state);
    if (index < 0) throw invalid("the state", state, "FORCED_OPEN, DISABLED or METRICS_ONLY");
    const millis = optionalDuration("duration", options?.duration);
    if (millis < 0) throw invalid("duration", options?.duration, 'a duration such as "15m"');
    if (this.#registry.fleet !== this) throw new Error("the registry no longer shares its state");
    const { handle } = this.#registry.get(name, options.key);
    const [id, now] = [handle.liveId(), this.#registry.now()];
    readingSettings("", () => this.#core.overrideFor(name, options.key, id, index, millis, now));
    handle.attend();
  }

  /** Posts any manual transition, frees this instance's shares and leaves. The client stays open. */
  stop(): Promise<void> {
    if (this.#registry.fleet === this) {
      // The policies may be disposed before the last round.
      this.#visit();
      this.#core.leave();
      this.#isLeaving = true;
      this.#timer?.ref?.();
      this.#wake();
    }
    return this.#stopped;
  }

  /** Takes a policy that the registry has just made. @internal */
  welcome(name: string, key: string | undefined, id: number): void {
    this.#core.visit(name, key, id, true, this.#registry.now());
  }

  async #run(becomeReady: () => void): Promise<void> {
    for (let answer: Answer = [[]]; ; ) {
      const step: Step = this.#core.advance(answer[0], answer[1], this.#registry.now());
      answer = [[]];
      if (step[0] === "done") break;
      if (step[0] === "visit") {
        this.#visit();
        this.#registry.attend();
      } else if (step[0] === "send") answer = await this.#exchange(step[1], step[2]);
      else if (step[0] === "sleep") await this.#sleep(step[1]);
      else if (step[0] === "log") this.#log(step[1], step[2]).catch(() => {});
      else becomeReady();
    }
    this.#registry.fleet = undefined;
    becomeReady();
  }

  #visit(): void {
    const now = this.#registry.now();
    for (const { name, key, policy } of this.#registry.live()) {
      this.#core.visit(name, key, policy.handle.id, false, now);
    }
  }

  /** The rounds keep a process alive only while someone may be waiting for `ready` or `stop`. */
  #setTimer(millis: number, fire: () => void): void {
    this.#timer = setTimeout(fire, millis);
    if (!this.#isLeaving && this.status().connection !== "JOINING") this.#timer.unref?.();
  }

  /** Even no time at all takes a timer, or a client that fails at once would starve the event loop. */
  async #sleep(millis: number): Promise<void> {
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      this.#setTimer(millis, resolve);
    });
    clearTimeout(this.#timer);
  }

  async #exchange(commands: string[][], timeoutMs: number): Promise<Answer> {
    const answer = await new Promise<Answer>((resolve) => {
      // If it was this process that stalled, the replies are read between the two timers.
      this.#setTimer(timeoutMs, () => this.#setTimer(1, () => resolve([[], "no reply in time"])));
      this.#send(commands).then(
        (replies) => resolve([replies]),
        (error) => resolve([[], String(error)]),
      );
    });
    clearTimeout(this.#timer);
    return answer;
  }

  /** Whether a broken logger throws or rejects, this rejects. */
  async #log(level: keyof Logger, text: string): Promise<void> {
    await this.#logger[level](text);
  }
}
