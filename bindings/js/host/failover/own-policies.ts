// The policies of a fail-over that has no registry.

import * as engine from "../../generated/engine.js";
import { Listeners, Subscriptions } from "../events.js";
import { freeWhenCollected, Handle, origin } from "../handle.js";
import { createPolicy, logNotices, Policy } from "../policy.js";
import type { Settings } from "../settings.js";
import type { PolicyOptions } from "../types.js";
import type { ListedTarget, PolicySource } from "./targets.js";

export class OwnPolicies implements PolicySource {
  readonly name: string;
  readonly options: PolicyOptions;
  readonly #settings: Settings;
  readonly subscriptions = new Subscriptions();
  readonly #byName = new Map<string, Policy>();
  #made = 0;

  constructor(name: string, settings: Settings, options: PolicyOptions) {
    this.name = name;
    this.options = options;
    this.#settings = settings;
  }

  create(): number {
    const id = createPolicy(this.name, this.#settings, this.options);
    logNotices(id, this.name, this.options);
    return id;
  }

  policyOf(targetName: string, failoverId: number): Policy {
    const known = this.#byName.get(targetName);
    if (known?.handle.isDisposed === false) return known;
    const policy = this.#make(targetName, failoverId);
    this.#byName.set(targetName, policy);
    return policy;
  }

  #make(key: string, failoverId: number): Policy {
    const [seed, now] = origin(this.options);
    // Policies with one seed would wait in step, so each gets the next.
    const id = engine.createLike(failoverId, seed + ++this.#made, now) as number;
    const listenersFor = (handle: Handle): Listeners =>
      new Listeners(handle, this.options.logger, this.subscriptions);
    const free = (handle: Handle): void => {
      freeWhenCollected(handle, undefined);
      engine.destroy(id);
    };
    const handle = new Handle(id, this.name, this.options, { key, listenersFor, free });
    freeWhenCollected(handle, id);
    handle.listeners = listenersFor(handle);
    handle.listeners.subscribe(id);
    return Policy.adopt(handle);
  }

  drop({ name, policy }: ListedTarget): void {
    if (this.#byName.get(name) === policy) this.#byName.delete(name);
    policy.dispose();
  }

  on(name: string, listener: (event: never) => unknown): () => void {
    return this.subscriptions.listen(name, listener, () => {
      for (const { handle } of this.#byName.values()) handle.listeners?.subscribe(handle.id);
    });
  }
}
