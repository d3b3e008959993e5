// A registry's part in a fleet: what users may ask of it, and the policies that the engine is shown.

import * as engine from "../generated/engine.js";
import { checkPolicyOptions, optionalDuration } from "./arguments.js";
import { copyTree } from "./config/tree.js";
import { invalid, readingSettings } from "./errors.js";
import type { Rounds } from "./fleet-rounds.js";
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
  /** An instance that has never reached the store divides a fleet's limit by this. Without it, it takes a tenth. */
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

export class Fleet {
  /** Resolves once the fleet's state has been read, or the store has failed to answer. It never rejects. */
  readonly ready: Promise<void>;
  readonly #registry: Registry;
  readonly #rounds: Rounds;
  readonly #core: engine.Fleet;
  readonly #stopped: Promise<void>;

  /** @internal */
  constructor(registry: Registry, rounds: Rounds, options: FleetOptions) {
    checkPolicyOptions(options);
    if (registry.fleet !== undefined) throw new Error("the registry already shares its state");
    const { logger = registry.options.logger ?? console, ...written } = options;
    // Not the registry's seed: every instance may have been given the same one.
    this.#core = readingSettings("shareState: ", () => new engine.Fleet(copyTree(written), Math.random()));
    this.#registry = registry;
    this.#rounds = rounds;
    this.ready = rounds.ready;
    registry.fleet = this;
    const running = rounds.run({
      advance: (replies, failure) => this.#core.advance(replies, failure, registry.now()),
      visit: () => {
        this.#visit();
        registry.attend();
      },
      logger,
    });
    this.#stopped = running.then(() => {
      registry.fleet = undefined;
    });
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
    const id = handle.liveId();
    const now = this.#registry.now();
    readingSettings("", () => this.#core.overrideFor(name, options.key, id, index, millis, now));
    handle.attend();
  }

  /** Posts any manual transition, frees this instance's shares and leaves. The client stays open. */
  stop(): Promise<void> {
    if (this.#registry.fleet === this) {
      // The policies may be disposed before the last round.
      this.#visit();
      this.#core.leave();
      this.#rounds.hurry();
    }
    return this.#stopped;
  }

  /** Takes a policy that the registry has just made. @internal */
  welcome(name: string, key: string | undefined, id: number): void {
    this.#core.visit(name, key, id, true, this.#registry.now());
  }

  #visit(): void {
    const now = this.#registry.now();
    for (const { name, key, id } of this.#registry.live()) {
      this.#core.visit(name, key, id, false, now);
    }
  }
}
