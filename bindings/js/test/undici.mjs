// Dispatchers for the interceptor's tests. UNDICI names another copy of undici to run against.

import { interceptor } from "tripline/undici";
import { manualPolicy } from "./manual.mjs";

export const undici = await import(process.env.UNDICI ?? "undici");

export function agentWith(t, ...interceptors) {
  const agent = new undici.Agent();
  t.after(() => agent.destroy());
  const dispatcher = agent.compose(...interceptors);
  const request = async (url, options) => {
    const { statusCode, body } = await undici.request(url, { ...options, dispatcher });
    return [statusCode, await body.text()];
  };
  return { dispatcher, request };
}

export function guarded(t, settings, ...outer) {
  const manual = manualPolicy(settings);
  return { ...manual, ...agentWith(t, interceptor(manual.policy), ...outer) };
}

/** The clients that watch bodies. Each gives a manual policy, and a `get` whose result has `body` and `text()`. */
export const BODY_CLIENTS = {
  "policy.fetch"(_, settings) {
    const manual = manualPolicy(settings);
    return { ...manual, get: (url, signal) => manual.policy.fetch(url, { signal }) };
  },
  "the interceptor"(t, settings) {
    const { dispatcher, ...manual } = guarded(t, settings);
    const get = async (url, signal) => {
      const { body } = await undici.request(url, { dispatcher, signal });
      return { body, text: () => body.text() };
    };
    return { ...manual, get };
  },
  "fetch through the interceptor"(t, settings) {
    const { dispatcher, ...manual } = guarded(t, settings);
    return { ...manual, get: (url, signal) => undici.fetch(url, { dispatcher, signal }) };
  },
};
