// Helpers for tests on the manual clock.

import assert from "node:assert/strict";
import { ManualClock, Policy } from "tripline";

export function manualPolicy(settings, options) {
  const clock = new ManualClock();
  return { clock, policy: new Policy("api", settings, { clock, seed: 1, ...options }) };
}

/** Shows how a promise stands, without awaiting it. */
export function track(promise) {
  const call = { status: "pending" };
  promise.then(
    (value) => Object.assign(call, { status: "resolved", value }),
    (error) => Object.assign(call, { status: "rejected", error }),
  );
  return call;
}

export function rejectionOf(promise) {
  return promise.then(
    (value) => assert.fail(`resolved with ${value}`),
    (error) => error,
  );
}

/** Work whose runs the test settles. It ignores its signal. */
export function manualWork() {
  const runs = [];
  const work = (context) => new Promise((resolve, reject) => runs.push({ ...context, resolve, reject }));
  return Object.assign(work, { runs });
}

export const fail = () => Promise.reject(new Error("down"));
export const hang = () => new Promise(() => {});
export const untilAborted = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

/** Work that takes `ms` on the clock, unless its signal is aborted first. */
export const takes = (clock, ms, signal) =>
  new Promise((resolve, reject) => {
    const cancel = clock.setTimer(clock.now() + ms, resolve);
    signal?.addEventListener("abort", () => {
      cancel();
      reject(signal.reason);
    });
  });
