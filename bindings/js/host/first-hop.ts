// A refused connection proves that nothing was sent only if it was the first, and fetch does not say whether
// it had followed a redirect. undici, which is Node's fetch, does publish the request that each error ended.

import { nodeProcess } from "./runtime.js";

interface Failed {
  request: { method: string; origin: string; path: string };
  error: object;
}

/** The method and URL that each error ended. It is empty if one connection failed several different ones. */
let ended: WeakMap<object, string> | undefined;

export function watchHops(): void {
  if (ended !== undefined) return;
  ended = new WeakMap();
  nodeProcess
    ?.getBuiltinModule?.("node:diagnostics_channel")
    ?.subscribe("undici:request:error", (message) => {
      const { request, error } = message as Failed;
      const hop = `${request.method} ${request.origin}${request.path}`;
      // A reason to abort can be any value.
      if (Object(error) === error) ended?.set(error, (ended.get(error) ?? hop) === hop ? hop : "");
    });
}

/** Whether fetch's error is known to have ended this very request, and not one that a redirect led to. */
export function failedAtFirstHop({ cause }: Error, { method, url }: Request): boolean {
  return ended?.get(cause as object) === `${method} ${url.split("#")[0]}`;
}
