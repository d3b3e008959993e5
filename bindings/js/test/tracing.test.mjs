// `instrument`, with OpenTelemetry's own SDK.

import assert from "node:assert/strict";
import { test } from "node:test";
import { context, SpanStatusCode } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { Failover, Registry } from "tripline";
import { instrument } from "tripline/otel";
import { hang, manualPolicy, rejectionOf } from "./manual.mjs";
import { RETRY, upstream } from "./support.mjs";

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());

function traced(t, source) {
  const exporter = new InMemorySpanExporter();
  const tracer = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).getTracer(
    "test",
  );
  const stop = instrument(source, tracer);
  t.after(stop);
  return { tracer, stop, spans: () => exporter.getFinishedSpans() };
}

const idOf = (span) => span.spanContext().spanId;
const parentOf = (span) => span.parentSpanContext?.spanId;

test("each attempt is a child of the caller's span, and the parent of its work's", async (t) => {
  const { policy, clock } = manualPolicy({ retry: { waitDuration: 100 } });
  const { tracer, spans } = traced(t, policy);
  const work = async ({ attempt }) => {
    await null;
    tracer.startSpan("query").end();
    if (attempt === 1) throw new RangeError("down");
  };
  const call = tracer.startActiveSpan("request", (span) => policy.execute(work).then(() => span.end()));
  await clock.advance(100);
  await call;

  const [firstQuery, first, secondQuery, second, request] = spans();
  assert.deepEqual(
    [firstQuery, first, secondQuery, second].map(parentOf),
    [first, request, second, request].map(idOf),
  );
  assert.deepEqual(first.attributes, {
    "tripline.policy": "api",
    "tripline.attempt": 1,
    "error.type": "RangeError",
  });
  assert.deepEqual(
    [first.name, first.status.code, first.events[0].attributes["exception.message"]],
    ["api", SpanStatusCode.ERROR, "down"],
  );
  assert.deepEqual([second.attributes["tripline.attempt"], second.status.code], [2, SpanStatusCode.UNSET]);
});

test("a response's status is on its span", async (t) => {
  const { url } = await upstream(t, 503, 200);
  const { policy } = manualPolicy(RETRY);
  const { spans } = traced(t, [policy]);
  await (await policy.fetch(url)).text();
  assert.deepEqual(
    spans().map(({ attributes, status }) => [attributes["http.response.status_code"], status.code]),
    [
      [503, SpanStatusCode.ERROR],
      [200, SpanStatusCode.UNSET],
    ],
  );
});

test("the span of work that never ends is ended by the timeout or the caller", async (t) => {
  const { policy, clock } = manualPolicy({ timeLimiter: {} });
  const { spans } = traced(t, policy);
  const caller = new AbortController();
  const calls = [policy.execute(hang), policy.execute(hang, { signal: caller.signal })].map(rejectionOf);
  caller.abort(new Error("the user left"));
  await clock.advance(1000);
  await Promise.all(calls);
  const [cancelled, timedOut] = spans();
  assert.deepEqual(
    [cancelled.attributes["tripline.cancelled"], cancelled.status.code],
    [true, SpanStatusCode.UNSET],
  );
  assert.equal(timedOut.attributes["error.type"], "TimeoutError");
});

test("a registry's policies are traced with their keys, others are not, and it can be stopped", async (t) => {
  const registry = new Registry({ policies: { api: {} } });
  const { spans, stop } = traced(t, registry);
  await registry.get("api", "ann").execute(() => 1);
  await manualPolicy({}).policy.execute(() => 1);
  stop();
  await registry.get("api").execute(() => 1);
  assert.deepEqual(
    spans().map(({ attributes }) => attributes["tripline.key"]),
    ["ann"],
  );
});

test("what is no source or no tracer is refused", () => {
  assert.throws(() => instrument({}), /needs a Registry/);
  assert.throws(() => instrument([1]), /needs a Registry/);
  assert.throws(() => instrument(manualPolicy({}).policy, {}), /needs a Tracer/);
});

test("a fail-over's attempts are traced with their targets", async (t) => {
  const api = new Failover("api", { a: 1, b: 2 }, { retry: {} });
  const { spans } = traced(t, api);
  await api.execute(({ attempt }) => attempt > 1 || Promise.reject(new Error("down")));
  assert.deepEqual(
    spans().map((span) => span.attributes["tripline.key"]),
    ["a", "b"],
  );
});
