// The streaming gateway's routes without tripline: plain fetch, no limits and no fallbacks.

import { createApp } from "../../../examples/streaming/app.mjs";
import { serve } from "../../../examples/streaming/process.mjs";

const plain = {
  fetch: async (url, { read, fallback, ...init }) => read(await fetch(url, init)),
};
const noCache = { fetch: (_key, url, options) => plain.fetch(url, options) };

await serve(createApp({ users: plain, userRecords: noCache, payments: plain, recommendations: plain }));
