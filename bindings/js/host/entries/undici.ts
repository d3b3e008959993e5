// An undici interceptor that puts every request under a policy.

import { type Policy, Registry, type RegistryOptions, type Settings } from "tripline";
import type { Dispatcher } from "undici";
import { invalid } from "../errors.js";
import { Exchange } from "../undici/exchange.js";
import { copyOf, readHeaders } from "../undici/request.js";

/** What `name` and `key` choose by. */
export interface InterceptedRequest {
  /** Such as `https://api.example.com`. undici 6 and 7 give none for a request made on a `Pool` or a `Client`. */
  origin: string | undefined;
  method: string;
  path: string;
  /** With lower-case names. */
  headers: Record<string, string | undefined>;
}

/** A registry's options are for the one that is made from settings. */
export interface InterceptorOptions extends RegistryOptions {
  /** The policy's name in the registry. By default it is the origin, or `default` for a request that has a key. */
  name?: string | ((request: InterceptedRequest) => string | undefined);
  /** Requests with the same key, such as a tenant, share a policy. Those without one share their origin's. */
  key?: (request: InterceptedRequest) => string | number | null | undefined;
}

type Chooser = (request: Dispatcher.DispatchOptions, dispatcher: string) => Policy;

let dispatchers = 0;

function chooserIn(registry: Registry, { name, key }: InterceptorOptions): Chooser {
  const isAsked = key !== undefined || typeof name === "function";
  let latest: { given: unknown; origin: string | undefined } = { given: undefined, origin: undefined };
  return ({ origin: given, method, path, headers }, dispatcher) => {
    if (given !== latest.given) latest = { given, origin: given ? new URL(given).origin : undefined };
    const { origin } = latest;
    const request = isAsked ? { origin, method, path, headers: readHeaders(headers) } : undefined;
    const ownName = typeof name === "function" ? request && name(request) : name;
    const ownKey = (request && key?.(request)) ?? undefined;
    if (ownName === undefined && ownKey === undefined && origin) return registry.get(origin);
    return registry.get(ownName ?? "default", ownKey ?? origin ?? dispatcher);
  };
}

/** For a registry that nobody else holds: until it is asked for another origin, it would give the same policy. */
function rememberingLatest(choose: Chooser): Chooser {
  let latest: { origin: unknown; policy: Policy } | undefined;
  return (request, dispatcher) => {
    const { origin } = request;
    if (!origin || origin !== latest?.origin) latest = { origin, policy: choose(request, dispatcher) };
    return latest.policy;
  };
}

function chooserFor(source: Settings | Policy | Registry, options: InterceptorOptions): Chooser {
  if (typeof source !== "object" || source === null)
    throw invalid("the source", source, "settings, a Policy or a Registry");
  if (typeof options !== "object" || options === null) throw invalid("options", options, "an object");
  const { name, key, ...registryOptions } = options;
  if (key !== undefined && typeof key !== "function") throw invalid("key", key, "a function");
  if (name !== undefined && typeof name !== "function" && (typeof name !== "string" || name === "")) {
    throw invalid("name", name, "a function, or a string that is not empty");
  }
  if (!("execute" in source || "reload" in source)) {
    const choose = chooserIn(new Registry({ policies: { default: source } }, registryOptions), options);
    return key === undefined && typeof name !== "function" ? rememberingLatest(choose) : choose;
  }
  const isPolicy = "execute" in source;
  const [unused] = Object.keys(isPolicy ? options : registryOptions);
  if (unused)
    throw new TypeError(`the option ${unused} has no effect with a ${isPolicy ? "Policy" : "Registry"}`);
  return isPolicy ? () => source : chooserIn(source, options);
}

/**
 * For `dispatcher.compose`. With settings or a `Registry`, each origin or key gets a policy of its own;
 * a `Policy` is shared by every request.
 */
export function interceptor(
  source: Settings | Policy | Registry = { preset: "standard" },
  options: InterceptorOptions = {},
): Dispatcher.DispatcherComposeInterceptor {
  const choose = chooserFor(source, options);
  return (dispatch) => {
    const dispatcher = `dispatcher ${++dispatchers}`;
    return (given, handler) => {
      const request = copyOf(given);
      const exchange = new Exchange(dispatch, request, handler);
      try {
        exchange.start(choose(request, dispatcher));
      } catch (error) {
        exchange.abort(error as Error);
      }
      return exchange.hasRoom;
    };
  };
}
