// Checks on what users pass in. Wasm would turn a wrong type into a number without a word.

import * as engine from "../generated/engine.js";
import { invalid } from "./errors.js";
import type { PolicyOptions } from "./types.js";
import { optional, UNSET } from "./wasm.js";

export const MAX_COUNT = 2 ** 31 - 1;

export function expectType(name: string, value: unknown, type: "function" | "boolean" | "object"): void {
  if (value !== undefined && (typeof value !== type || value === null)) {
    throw invalid(name, value, type === "object" ? "an object" : `a ${type}`);
  }
}

export function expectWork(work: unknown): void {
  if (typeof work === "function") return;
  // A promise has started already, so it could be neither refused nor retried.
  throw invalid(
    "the work",
    work,
    work instanceof Promise ? "a function that makes the promise, as in () => load(id)" : "a function",
  );
}

export function expectCount(name: string, value: unknown): number {
  if (!Number.isInteger(value) || (value as number) < 1) throw invalid(name, value, "a whole number from 1");
  return Math.min(value as number, MAX_COUNT);
}

/** Milliseconds for the engine. `null` counts as absent, since `parseRetryAfter` gives it. */
export function optionalMillis(name: string, value: unknown): number {
  if (value === undefined || value === null) return UNSET;
  if (typeof value === "number" && value >= 0) return value;
  throw invalid(name, value, "a number of milliseconds from 0");
}

export function optionalDuration(name: string, value: unknown): number {
  if (typeof value !== "string") return optionalMillis(name, value);
  const millis = engine.parseDuration(value);
  if (millis < 0)
    throw invalid(name, value, 'a duration such as "500ms", "1.5s" or a number of milliseconds');
  return millis;
}

/** The milliseconds that the options of `drain` allow. */
export function drainTimeout(options: { timeout?: unknown }): number {
  expectType("options", options, "object");
  refuseUnknown("option", options, ["timeout"]);
  return optional(optionalDuration("timeout", options.timeout)) ?? Number.POSITIVE_INFINITY;
}

function expectMethods(name: string, value: unknown, methods: string[]): void {
  if (value === undefined || methods.every((method) => typeof Object(value)[method] === "function")) return;
  throw invalid(name, value, `an object with the methods ${methods.join(", ")}`);
}

export function checkPolicyOptions(options: PolicyOptions): void {
  expectType("options", options, "object");
  expectMethods("clock", options.clock, ["now", "setTimer"]);
  expectMethods("logger", options.logger, ["info", "warn", "error"]);
  expectType("classify", options.classify, "function");
  if (options.seed !== undefined && !Number.isFinite(options.seed)) {
    throw invalid("seed", options.seed, "a finite number");
  }
}

const POLICY_OPTIONS = ["clock", "seed", "classify", "logger"];
const REGISTRY_OPTIONS = ["env", "profiles", "maxKeys"];
/** `loadRegistry` takes them all, and one object may be shared between a policy and a registry. */
const OPTIONS = [...POLICY_OPTIONS, ...REGISTRY_OPTIONS, "watch", "onReload", "onError"];

export function refuseUnknownOptions(options: PolicyOptions): void {
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown === undefined) return;
  throw new TypeError(
    `there is no option ${JSON.stringify(unknown)}: a policy has ${POLICY_OPTIONS.join(", ")}, and a registry also ${REGISTRY_OPTIONS.join(", ")}`,
  );
}

/** Throws if `options` has a key of its own that is not among `known`. */
export function refuseUnknown(kind: string, options: object, known: readonly string[]): void {
  for (const name in options) {
    if (known.includes(name) || !Object.hasOwn(options, name)) continue;
    throw new TypeError(`there is no ${kind} ${JSON.stringify(name)}: there are ${known.join(", ")}`);
  }
}
