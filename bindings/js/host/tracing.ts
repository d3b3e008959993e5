// A span for each attempt, for `tripline/otel`.

import { type Attributes, type Span, SpanStatusCode, type Tracer, trace } from "@opentelemetry/api";
import { internals } from "tripline";
import type { Attempt } from "./call/attempt.js";
import type { Handle } from "./handle.js";
import { responseIn, statusOf } from "./outcome/responses.js";
import { chainOf, factsOf, responseBehind } from "./outcome/thrown.js";
import type { MetricSource } from "./telemetry.js";

interface Instrumented {
  source: MetricSource;
  tracer: Tracer;
}

const instrumented = new Set<Instrumented>();

function isSource(source: unknown): boolean {
  const isPolicy = (value: unknown): boolean => "handle" in Object(value);
  if (Symbol.iterator in Object(source)) return [...(source as unknown[])].every(isPolicy);
  return isPolicy(source) || "members" in Object(source) || "targets" in Object(source);
}

function holds(source: MetricSource, handle: Handle): boolean {
  if (Symbol.iterator in source) return [...source].some((policy) => policy.handle === handle);
  if ("handle" in source) return source.handle === handle;
  if ("targets" in source) return source.targets.reachable.get(handle.id)?.handle === handle;
  return source.members.has(handle);
}

function noteStatus(span: Span, status: number): void {
  if (status !== 0) span.setAttribute("http.response.status_code", status);
}

function noteValue(span: Span, attempt: Attempt, value: unknown): void {
  const status = statusOf(attempt.response ?? responseIn(value));
  noteStatus(span, status);
  if (status >= 400)
    span.setAttribute("error.type", String(status)).setStatus({ code: SpanStatusCode.ERROR });
}

function noteError(span: Span, attempt: Attempt, error: unknown): void {
  const chain = chainOf(error);
  const { name } = factsOf(Object(error));
  noteStatus(span, statusOf(attempt.response ?? responseBehind(chain)));
  span.recordException(error instanceof Error ? error : String(error));
  span.setAttribute("error.type", name || "_OTHER").setStatus({ code: SpanStatusCode.ERROR });
}

/** A caller that left and a hedge that lost are no errors. */
function noteAbort(span: Span, attempt: Attempt, reason: unknown): void {
  if (Object(reason).name === "TimeoutError") noteError(span, attempt, reason);
  else span.setAttribute("tripline.cancelled", true);
}

function runInSpan(
  tracer: Tracer,
  handle: Handle,
  attempt: Attempt,
  run: () => Promise<unknown>,
): Promise<unknown> {
  const attributes: Attributes = { "tripline.policy": handle.name, "tripline.attempt": attempt.number };
  if (handle.key !== undefined) attributes["tripline.key"] = handle.key;
  return tracer.startActiveSpan(handle.name, { attributes }, (span) => {
    let isOpen = true;
    const endWith = (note: typeof noteValue) => (result: unknown) => {
      if (!isOpen) return;
      isOpen = false;
      try {
        note(span, attempt, result);
      } catch {
        // A result whose getter throws still gets its span.
      }
      span.end();
    };
    // Work that ignores its signal may never end.
    attempt.onAbort = endWith(noteAbort);
    const running = run();
    running.then(endWith(noteValue), endWith(noteError));
    return running;
  });
}

function traceAttempt(handle: Handle, attempt: Attempt, run: () => Promise<unknown>): Promise<unknown> {
  for (const { source, tracer } of instrumented) {
    if (holds(source, handle)) return runInSpan(tracer, handle, attempt, run);
  }
  return run();
}

/**
 * Puts a span around each attempt of the policies in `source`, by default with the global provider's tracer. The
 * span is active while the work runs, so the client's own spans are its children. Gives a function that stops it.
 */
export function instrument(source: MetricSource, tracer: Tracer = trace.getTracer("tripline")): () => void {
  if (!isSource(source)) {
    throw new TypeError("instrument needs a Registry, a Policy, a Failover, or a list or set of policies");
  }
  if (typeof tracer?.startActiveSpan !== "function") throw new TypeError("instrument needs a Tracer second");
  const entry = { source, tracer };
  instrumented.add(entry);
  internals.attemptHook.run = traceAttempt;
  return () => {
    instrumented.delete(entry);
    if (instrumented.size === 0) internals.attemptHook.run = undefined;
  };
}
