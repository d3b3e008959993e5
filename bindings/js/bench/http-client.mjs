// Times one client's variants, a request at a time, and prints them as JSON. The first is the bare client.

import { Policy } from "tripline";
import { median } from "./table.mjs";

const MEASURE_MS = Number(process.env.MEASURE_MS ?? 7000);
const WARM_UP_MS = MEASURE_MS / 2;
const SLICE_MS = 4;
const [client, url] = process.argv.slice(2);
const STANDARD = { preset: "standard" };
const UNTIMED = { ...STANDARD, timeLimiter: false };

async function drain(body) {
  for await (const _ of body);
}

/** The least that shows a wrapper how a body fares: the caller gets a copy, whose body passes through. */
function withPassingBody(response) {
  const reader = response.body.getReader();
  async function pull(controller) {
    const { done, value } = await reader.read();
    if (done) controller.close();
    else controller.enqueue(value);
  }
  return new Response(new ReadableStream({ type: "bytes", pull }, { highWaterMark: 0 }), response);
}

function fetchVariants() {
  const [standard, untimed] = [new Policy("bench", STANDARD), new Policy("bench", UNTIMED)];
  return {
    "bare fetch": () => fetch(url),
    "fetch with a signal, which any timeout needs": () =>
      fetch(url, { signal: new AbortController().signal }),
    "the same with a second stream, which any watch on the body needs": () =>
      fetch(url, { signal: new AbortController().signal }).then(withPassingBody),
    "policy.fetch, standard": () => standard.fetch(url),
    "policy.fetch, standard, with the caller's signal": () =>
      standard.fetch(url, { signal: new AbortController().signal }),
    "policy.fetch, standard without timeouts": () => untimed.fetch(url),
  };
}

async function undiciVariants() {
  const { Agent, interceptors } = await import(process.env.UNDICI ?? "undici");
  const { interceptor } = await import("tripline/undici");
  const { origin, pathname: path } = new URL(url);
  const agent = new Agent();
  const through = (dispatcher) => () => dispatcher.request({ origin, path, method: "GET" });
  return {
    "bare undici": through(agent),
    "an interceptor that only passes on": through(
      agent.compose((dispatch) => (options, handler) => dispatch(options, handler)),
    ),
    "undici's retry interceptor": through(agent.compose(interceptors.retry())),
    "tripline's interceptor, standard": through(agent.compose(interceptor(STANDARD))),
  };
}

async function streamVariants() {
  const { default: OpenAI } = await import("openai");
  const openai = new OpenAI({ baseURL: url, apiKey: "dummy", maxRetries: 0 });
  const policy = new Policy("bench", { preset: "llm" });
  const complete = ({ signal }) =>
    openai.chat.completions.create({ model: "small", messages: [], stream: true }, { signal });
  return {
    "bare openai": async () => ({ body: await complete({}) }),
    "policy.stream, llm": async () => ({ body: await policy.stream(complete) }),
  };
}

const VARIANTS = { fetch: fetchVariants, undici: undiciVariants, stream: streamVariants };
const variants = Object.entries(await VARIANTS[client]());

async function microsPerRequest(send) {
  // Otherwise the buffers of one variant's large response are collected in the next one's time.
  globalThis.gc?.({ type: "minor" });
  const started = performance.now();
  let requests = 0;
  for (; performance.now() - started < SLICE_MS; requests++) await drain((await send()).body);
  return ((performance.now() - started) * 1e3) / requests;
}

/** Short slices in a changing order, so that a slow spell or a collection hits all variants alike. */
async function roundsFor(millis) {
  const rounds = [];
  for (const end = performance.now() + millis; performance.now() < end; ) {
    const round = [];
    const order = variants.map((_, index) => [Math.random(), index]).sort(([a], [b]) => a - b);
    for (const [, index] of order) round[index] = await microsPerRequest(variants[index][1]);
    rounds.push(round);
  }
  return rounds;
}

await roundsFor(WARM_UP_MS);
const rounds = await roundsFor(MEASURE_MS);
const rows = variants.map(([name], index) => ({
  name,
  micros: median(rounds.map((round) => round[index])),
  percent: median(rounds.map((round) => (round[index] / round[0] - 1) * 100)),
}));
process.stdout.write(JSON.stringify(rows), () => process.exit());
