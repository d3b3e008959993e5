// The policies of a config, by name and by key.

import * as engine from "../generated/engine.js";
import {
  checkPolicyOptions,
  drainTimeout,
  expectCount,
  expectType,
  refuseUnknownOptions,
} from "./arguments.js";
import { copyTree } from "./config/tree.js";
import { invalid, readingSettings } from "./errors.js";
import { log, type RegistryEvents } from "./events.js";
import { Failover } from "./failover/failover.js";
import { RegistryPolicies } from "./failover/registry-policies.js";
import { Targets } from "./failover/targets.js";
import { origin } from "./handle.js";
import { type Member, Members } from "./members.js";
import type { Policy } from "./policy.js";
import type { Duration, Settings } from "./settings.js";
import { systemClock } from "./time/system-clock.js";
import type { Notice, PolicyOptions } from "./types.js";
import { loadEngine } from "./wasm.js";

/** One document of a config. The keys besides `policies`, such as `resilience4j`, are checked when it is read. */
export interface ConfigDocument {
  /** The settings of each name. Those of `default` serve every name that is not listed. */
  policies?: Record<string, Settings | null> | ReadonlyMap<string, Settings | null>;
  [otherKey: string]: unknown;
}

/** A config, or a list of documents of which the later ones win. */
export type Config = ConfigDocument | readonly ConfigDocument[];

export interface RegistryOptions extends PolicyOptions {
  /** The variables for `${NAME:default}` placeholders, such as `process.env`. */
  env?: Record<string, string | undefined>;
  /** The active Spring profiles. */
  profiles?: string | readonly string[];
  /** The most keys and undeclared names that are remembered: 1,000,000. Past it, new keys share one policy. */
  maxKeys?: number;
}

interface HealthGroup {
  status: string;
  details: Record<string, { status: string; details: Record<string, string | number> }>;
}

/** In the shape of Spring Boot's health document. Answer 503 only if `status` is `"DOWN"`. */
export interface Health {
  status: "UP" | "DOWN";
  components: { circuitBreakers: HealthGroup; rateLimiters?: HealthGroup };
}

/** What a registry needs of the fleet that it has joined. @internal */
export interface FleetLink {
  welcome(name: string, key: string | undefined, policy: number): void;
  stop(): Promise<void>;
}

export class Registry {
  /** @internal */
  readonly members: Members;
  /** @internal */
  readonly options: RegistryOptions;
  /** Set while the registry shares its state. @internal */
  fleet: FleetLink | undefined;
  readonly #profiles: string;
  readonly #failovers = new Map<string, Failover<unknown>>();
  #isDraining = false;
  /** Whether a limit has `scope: fleet`, and no call has shown yet whether the registry shares its state. */
  #expectsFleet: boolean;

  /** `tree` is a parsed config file, or a list of its documents. Throws a `SettingsError` if it is not valid. */
  constructor(tree: Config, options: RegistryOptions = {}) {
    checkPolicyOptions(options);
    refuseUnknownOptions(options);
    expectType("env", options.env, "object");
    const profiles = [options.profiles ?? []].flat();
    if (profiles.some((name) => typeof name !== "string")) {
      throw invalid("profiles", options.profiles, "a list of names");
    }
    const maxKeys = options.maxKeys === undefined ? 0 : expectCount("maxKeys", options.maxKeys);
    this.options = { ...options };
    this.#profiles = profiles.join();
    loadEngine();
    const env = { ...options.env };
    const [seed, now] = origin(options);
    const core = readingSettings(
      "",
      () => new engine.Members(copyTree(tree), copyTree(env), this.#profiles, maxKeys, seed, now),
    );
    this.#expectsFleet = core.hasFleetLimits();
    this.members = new Members(core, seed, this.options, {
      prepare: (member) => this.#prepare(member),
      noteFirstCall: (name) => this.#checkFleet(name),
    });
  }

  /**
   * The policy of this name. With a `key`, such as a host or a tenant, one of its own with the name's settings.
   * Throws a `SettingsError` if the config has neither the name nor a default.
   */
  get(name: string, key?: string | number): Policy {
    const text = key === undefined || typeof key === "string" ? key : keyText(key);
    return (this.members.find(name, text) ?? this.#add(name, text)).policy;
  }

  /**
   * The fail-over of this name, with these targets. A target's policy is the key of its name, unless the config
   * declares `name/target`.
   */
  failover<Target>(name: string, targets: Record<string, Target>): Failover<Target> {
    const known = this.#failovers.get(name) as Failover<Target> | undefined;
    if (known?.targets.handle.isDisposed === false) {
      known.setTargets(targets);
      return known;
    }
    const failover = new Failover(name, targets, new Targets(new RegistryPolicies(this, name)) as Settings);
    this.#failovers.set(name, failover);
    return failover;
  }

  /** The names that the config declares. */
  get names(): string[] {
    return this.members.core.names();
  }

  /** What in the config is unknown, cannot be honoured, or acts differently than in Resilience4j. */
  get notices(): Notice[] {
    return this.members.core.notices();
  }

  /** Listens for an event of every policy, present or future, until the function that it gives is called. */
  on<Name extends keyof RegistryEvents>(
    name: Name,
    listener: (event: RegistryEvents[Name]) => unknown,
  ): () => void {
    const { members } = this;
    return members.subscriptions.listen(name, listener, () => {
      for (const member of members.list()) member.subscribe();
    });
  }

  /** Takes a new config, and keeps state, listeners and calls in flight. If it throws, nothing has changed. */
  reload(tree: Config): void {
    const { members } = this;
    const env = { ...this.options.env };
    readingSettings("", () => members.core.reload(copyTree(tree), copyTree(env), this.#profiles, this.now()));
    members.afterReload();
    for (const [name, { targets }] of this.#failovers) {
      if (targets.handle.isDisposed || !members.core.knows(name)) continue;
      targets.follow(this.get(name).handle.liveId());
      targets.resolve();
    }
    this.#expectsFleet = members.core.hasFleetLimits();
    this.attend();
  }

  health(): Health {
    const health = this.members.core.health(this.now());
    this.attend();
    return health;
  }

  /**
   * Has every policy refuse new calls and start no retry, for a process that shuts down. Resolves with true once
   * no call is left, or with false after `timeout`.
   */
  async drain(options: { timeout?: Duration } = {}): Promise<boolean> {
    const timeoutMs = drainTimeout(options);
    this.#isDraining = true;
    const members = [...this.members.list(), ...this.members.disposed];
    // Waking one policy's calls runs users' code, which must find the others draining too.
    for (const { id } of members) engine.drain(id);
    const busy = members.flatMap((member) => member.handles).filter((handle) => handle.isBusy);
    const failovers = [...this.#failovers.values()].map((failover) => failover.targets);
    const results = await Promise.all([...failovers, ...busy].map((calls) => calls.drain(timeoutMs)));
    return results.every(Boolean);
  }

  /** Disposes every policy. Calls in flight finish; new ones are rejected. */
  dispose(): void {
    void this.fleet?.stop();
    for (const failover of this.#failovers.values()) failover.dispose();
    this.members.dispose();
  }

  /** The live policies. @internal */
  live(): Member[] {
    return this.members.list();
  }

  /** @internal */
  now(): number {
    return (this.options.clock ?? systemClock).now();
  }

  /** Delivers the events and wakes the waiters that reading or changing every policy has left. @internal */
  attend(): void {
    for (const { handles } of this.members.list()) handles[0]?.attend();
  }

  #add(name: string, key: string | undefined): Member {
    if (typeof name !== "string" || name === "")
      throw invalid("a policy's name", name, "a string that is not empty");
    const member = this.members.add(name, key);
    member.policy.handle.attend();
    return member;
  }

  #prepare({ name, key, id }: Member): void {
    if (this.#isDraining) engine.drain(id);
    this.fleet?.welcome(name, key, id);
  }

  /** Users may get their policies before they call `shareState`, so only a call shows that they forgot it. */
  #checkFleet(name: string): void {
    if (!this.#expectsFleet || this.fleet !== undefined || !this.members.core.hasFleetLimits(name)) return;
    this.#expectsFleet = false;
    const problem =
      "a limit has scope: fleet, but shareState was not called, so this process admits all of it";
    log(this.options.logger, "warn", `${JSON.stringify(name)}: ${problem}`);
  }
}

function keyText(key: unknown): string {
  if (!Number.isFinite(key)) throw invalid("the key", key, "a string or a number");
  return String(key);
}
