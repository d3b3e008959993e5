// The policies of a fail-over in a registry.

import * as engine from "../../generated/engine.js";
import type { RegistryEvents, Subscriptions } from "../events.js";
import { origin } from "../handle.js";
import type { Policy } from "../policy.js";
import type { Registry } from "../registry.js";
import type { PolicyOptions } from "../types.js";
import type { PolicySource } from "./targets.js";

export class RegistryPolicies implements PolicySource {
  readonly name: string;
  readonly options: PolicyOptions;
  readonly subscriptions: Subscriptions;
  readonly #registry: Registry;

  constructor(registry: Registry, name: string) {
    this.name = name;
    this.options = registry.options;
    this.subscriptions = registry.members.subscriptions;
    this.#registry = registry;
  }

  create(): number {
    const model = this.#registry.get(this.name).handle.liveId();
    return engine.createLike(model, ...origin(this.options)) as number;
  }

  /** A declared `name/target` has settings of its own. Any other target is a key of the name. */
  policyOf(targetName: string): Policy {
    const { members } = this.#registry;
    const ownName = `${this.name}/${targetName}`;
    if (members.core.declares(ownName)) return this.#registry.get(ownName);
    return (members.find(this.name, targetName) ?? members.add(this.name, targetName, undefined, true))
      .policy;
  }

  /** The registry keeps the policy, as it does any key's. */
  drop(): void {}

  on(name: string, listener: (event: never) => unknown): () => void {
    return this.#registry.on(name as keyof RegistryEvents, (event) => {
      if (event.policy === this.name) return listener(event as never);
      const prefix = `${this.name}/`;
      if (event.policy.startsWith(prefix))
        return listener({ ...event, key: event.policy.slice(prefix.length) } as never);
      return undefined;
    });
  }
}
