// Functions and methods that run under a policy.

import { readCallOptions } from "./call/options.js";
import { invalid } from "./errors.js";
import type { Policy } from "./policy.js";
import type { CallOptions } from "./types.js";

type Method = (this: unknown, ...args: unknown[]) => unknown;

export function wrap(
  policy: Policy,
  method: Method,
  options: CallOptions<unknown, unknown> | undefined,
): Method {
  if (typeof method !== "function") throw invalid("what is wrapped", method, "a function");
  readCallOptions(options);
  function wrapped(this: unknown, ...args: unknown[]): Promise<unknown> {
    return policy.execute(() => method.apply(this, args), options);
  }
  // Frameworks read a handler's name, its length, and what other decorators have attached to it.
  Object.defineProperties(wrapped, { name: { value: method.name }, length: { value: method.length } });
  return Object.setPrototypeOf(wrapped, method);
}

type AsyncMethod = (...args: never[]) => Promise<unknown>;

/** A standard decorator, which also works under TypeScript's `experimentalDecorators`. */
export interface ProtectDecorator {
  <Protected extends AsyncMethod>(method: Protected, context: { kind: "method" }): Protected;
  <Protected extends AsyncMethod>(
    target: object,
    name: string | symbol,
    descriptor: TypedPropertyDescriptor<Protected>,
  ): TypedPropertyDescriptor<Protected>;
}

/** Decorates an async method, so that each call of it runs under the policy. */
export function protect(policy: Policy, options?: CallOptions<unknown, unknown>): ProtectDecorator {
  if (typeof policy?.execute !== "function") throw invalid("the policy", policy, "a Policy");
  const decorate = (
    target: unknown,
    context: { kind?: string },
    descriptor?: PropertyDescriptor,
  ): unknown => {
    if (context?.kind === "method") return wrap(policy, target as Method, options);
    if (typeof descriptor?.value !== "function") throw new TypeError("@protect can decorate only a method");
    return { ...descriptor, value: wrap(policy, descriptor.value, options) };
  };
  return decorate as ProtectDecorator;
}
