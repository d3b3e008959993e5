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
