// The policies of a config, by name and by key.

import * as engine from "../generated/engine.js";
import { checkPolicyOptions, expectCount, expectType, refuseUnknownOptions } from "./arguments.js";
import { invalid, readingSettings } from "./errors.js";
import { Handle, origin } from "./handle.js";
import { Policy } from "./policy.js";
import { systemClock } from "./system-clock.js";
import { copyTree } from "./tree.js";
import type { PolicyOptions } from "./types.js";
import { loadEngine } from "./wasm.js";

export interface RegistryOptions extends PolicyOptions {
  /** The variables for `${NAME:default}` placeholders, such as `process.env`. */
  env?: Record<string, string | undefined>;
  /** The active Spring profiles. */
  profiles?: string | readonly string[];
  /** The most keyed policies and undeclared names that are kept: 10,000. */
  maxKeys?: number;
}

/** Something in a config that is unknown, cannot be honoured, or acts differently here. */
export interface Notice {
  path: string;
  message: string;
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

/** The handle of a policy that a registry made. */
class MemberHandle extends Handle {
  readonly key: string | undefined;
  readonly #leave: (handle: MemberHandle) => void;

  constructor(
    id: number,
    name: string,
    key: string | undefined,
    options: PolicyOptions,
    leave: (handle: MemberHandle) => void,
  ) {
    super(id, name, options);
    this.key = key;
    this.#leave = leave;
  }

  override dispose(): void {
    this.#leave(this);
    super.dispose();
  }
}

export class Registry {
  /** @internal */
  readonly members: engine.Members;
  /** @internal */
  readonly options: RegistryOptions;
  /** Set while the registry shares its state. @internal */
  fleet: FleetLink | undefined;
  readonly #profiles: string;
  /** The live policies, by their ids in the engine. */
  readonly #policies = new Map<number, Policy>();
  /** Spares the usual look-up, of a declared name, its crossing into the engine. */
  readonly #declared = new Map<string, Policy | undefined>();
  #made = 0;
  #isDisposed = false;

  /** `tree` is a parsed config file, or a list of its documents. Throws a `SettingsError` if it is not valid. */
  constructor(tree: unknown, options: RegistryOptions = {}) {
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
    this.members = readingSettings(
      "",
      () => new engine.Members(copyTree(tree), copyTree({ ...options.env }), this.#profiles, maxKeys),
    );
    this.#noteNames();
  }

  /**
   * The policy of this name. With a `key`, such as a host or a tenant, one of its own with the name's settings.
   * Throws a `SettingsError` if the config has neither the name nor a default.
   */
  get(name: string, key?: string | number): Policy {
    if (key === undefined) return this.#declared.get(name) ?? this.#lookUp(name, key);
    if (typeof key !== "string" && !Number.isFinite(key))
      throw invalid("the key", key, "a string or a number");
    return this.#lookUp(name, String(key));
  }

  /** The names that the config declares. */
  get names(): string[] {
    return [...this.#declared.keys()];
  }

  /** What in the config is unknown, cannot be honoured, or acts differently than in Resilience4j. */
  get notices(): Notice[] {
    return this.members.notices();
  }

  /** Takes a new config, and keeps state, listeners and calls in flight. If it throws, nothing has changed. */
  reload(tree: unknown): void {
    const env = { ...this.options.env };
    readingSettings("", () =>
      this.members.reload(copyTree(tree), copyTree(env), this.#profiles, this.now(), this.#isBusy),
    );
    this.#dropEvicted();
    this.#noteNames();
    this.attend();
  }

  health(): Health {
    const health = this.members.health(this.now());
    this.attend();
    return health;
  }

  /** Disposes every policy. Calls in flight finish; new ones are rejected. */
  dispose(): void {
    this.#isDisposed = true;
    void this.fleet?.stop();
    for (const policy of this.#policies.values()) policy.dispose();
  }

  /** The live policies. @internal */
  *live(): Iterable<{ name: string; key: string | undefined; policy: Policy }> {
    for (const policy of this.#policies.values()) {
      const { name, key } = policy.handle as MemberHandle;
      yield { name, key, policy };
    }
  }

  /** @internal */
  now(): number {
    return (this.options.clock ?? systemClock).now();
  }

  /** Delivers what reading or changing every policy has left. @internal */
  attend(): void {
    for (const policy of [...this.#policies.values()]) policy.handle.attend();
  }

  #lookUp(name: string, key: string | undefined): Policy {
    if (typeof name !== "string" || name === "")
      throw invalid("a policy's name", name, "a string that is not empty");
    let policy = this.#policies.get(this.members.find(name, key));
    if (policy === undefined) {
      policy = Policy.adopt(new MemberHandle(this.#add(name, key), name, key, this.options, this.#leave));
      this.#policies.set(policy.handle.id, policy);
      this.fleet?.welcome(name, key, policy.handle.id);
      policy.handle.attend();
    }
    if (key === undefined && this.#declared.has(name)) this.#declared.set(name, policy);
    return policy;
  }

  #add(name: string, key: string | undefined): number {
    const id = readingSettings("", () => this.members.add(name, key, ...this.#origin(), this.#isBusy));
    this.#dropEvicted();
    return id;
  }

  /** Policies with one seed would wait in step, so each gets the next. */
  #origin(): [seed: number, now: number] {
    if (this.#isDisposed) throw new Error("the registry is disposed");
    const [seed, now] = origin(this.options);
    return [seed + this.#made++, now];
  }

  #dropEvicted(): void {
    for (let id = engine.nextEvicted(); id >= 0; id = engine.nextEvicted()) {
      const policy = this.#policies.get(id);
      this.#policies.delete(id);
      policy?.handle.release(() => this.#revive(policy));
    }
  }

  /** An evicted policy that is used again rejoins, unless another has its place or its name is gone. */
  #revive(policy: Policy): number {
    const { name, key } = policy.handle as MemberHandle;
    if (!this.members.hasRoomFor(name, key)) {
      return readingSettings("", () => this.members.outsider(name, ...this.#origin()));
    }
    const id = this.#add(name, key);
    this.#policies.set(id, policy);
    this.fleet?.welcome(name, key, id);
    return id;
  }

  #noteNames(): void {
    this.#declared.clear();
    for (const name of this.members.names()) this.#declared.set(name, undefined);
  }

  readonly #isBusy = (id: number): boolean => this.#policies.get(id)?.handle.isBusy === true;

  readonly #leave = (handle: MemberHandle): void => {
    const { id, name, key } = handle;
    if (this.#policies.get(id)?.handle !== handle) return;
    this.#policies.delete(id);
    this.members.remove(name, key);
    if (key === undefined && this.#declared.has(name)) this.#declared.set(name, undefined);
  };
}
