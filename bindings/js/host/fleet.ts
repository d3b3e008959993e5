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

/** Sends a Redis command, whose second word is the key to route it by. */
export type Send = (command: string[]) => Promise<unknown>;
type Step = "visit" | "done" | number | string[][];
type Answer = [replies: string[], failure?: string];

export class Fleet {
  /** Resolves once the fleet's state has been read, or the store has failed to answer. It never rejects. */
  readonly ready: Promise<void>;
  readonly #registry: Registry;
  readonly #send: Send;
  readonly #logger: Logger;
  readonly #core: engine.Fleet;
  readonly #stopped: Promise<void>;
  #becomeReady = (): void => {};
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
    this.ready = new Promise((resolve) => {
      this.#becomeReady = resolve;
    });
    registry.fleet = this;
    this.#stopped = this.#run();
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
    this.#core.leave();
    this.#wake();
    return this.#stopped;
  }

  /** Takes a policy that the registry has just made. @internal */
  welcome(name: string, key: string | undefined, id: number): void {
    this.#core.welcome(name, key, id, this.#registry.now());
  }

  async #run(): Promise<void> {
    for (let answer: Answer = [[]]; ; ) {
      const step: Step = this.#core.advance(answer[0], answer[1], this.#registry.now());
      answer = [[]];
      this.#report();
      if (step === "done") break;
      if (step === "visit") this.#visit();
      else if (typeof step === "number") await this.#sleep(step);
      else answer = await this.#exchange(step);
    }
    this.#registry.fleet = undefined;
    this.#becomeReady();
  }

  #visit(): void {
    const now = this.#registry.now();
    for (const { policy, key } of this.#registry.live()) {
      this.#core.visit(policy.name, key, policy.handle.id, now);
    }
    this.#registry.attend();
  }

  #sleep(millis: number): Promise<void> {
    if (this.status().connection !== "JOINING") this.#becomeReady();
    if (millis === 0) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, millis);
      timer.unref?.();
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }

  async #exchange(commands: string[][]): Promise<Answer> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    const timeout = new Promise<never>((_, reject) => {
      // If it was this process that stalled, the replies are read between the two timers.
      timer = setTimeout(
        () => setTimeout(() => reject(new Error("no reply in time")), 1),
        this.#core.timeout(),
      );
    });
    try {
      const replies = await Promise.race([Promise.all(commands.map(this.#send)), timeout]);
      return [replies.flat().map((reply) => String(reply ?? ""))];
    } catch (error) {
      return [[], String(error)];
    } finally {
      clearTimeout(timer);
    }
  }

  #report(): void {
    for (const [level, text] of this.#core.takeNotices() as [keyof Logger, string][]) {
      // A broken logger must not end the rounds.
      Promise.resolve()
        .then(() => this.#logger[level](text))
        .catch(() => {});
    }
  }
}
