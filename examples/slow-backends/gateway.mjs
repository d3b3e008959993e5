// A gateway with 15 workers in front of two back ends. `node gateway.mjs` sends it 200 requests.

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { httpReply, Policy } from "tripline";
import { guard } from "tripline/server";

const WORKERS = 15;

const circuitBreaker = {
  slidingWindowSize: 10,
  minimumNumberOfCalls: 5,
  slowCallDurationThreshold: "500ms",
  slowCallRateThreshold: 50,
  waitDurationInOpenState: "10s",
  permittedNumberOfCallsInHalfOpenState: 2,
};

/** A waiting call holds a worker too, so neither route can take more than 10 of the 15. */
export const SETTINGS = {
  // A plain cap: the eleventh call is refused.
  fast: { circuitBreaker, bulkhead: { maxConcurrentCalls: 10 } },
  // A thread pool's equivalent: three calls run, two wait, and the sixth is refused.
  slow: { circuitBreaker, bulkhead: { maxConcurrentCalls: 3, queueCapacity: 2, maxWaitDuration: "5s" } },
};

/** Serves /fast and /slow from the same paths of `backendUrl`. */
export function createGateway(backendUrl, options) {
  const policies = new Map(
    Object.entries(SETTINGS).map(([name, settings]) => [`/${name}`, new Policy(name, settings, options)]),
  );
  const read = async (response) => ({ status: response.status, body: await response.text() });
  const fallback = (error) => httpReply(error) ?? { status: 502 };
  const workers = guard(new Policy("workers", { bulkhead: { maxConcurrentCalls: WORKERS } }, options));

  async function forward({ url }, response) {
    const reply = (await policies.get(url)?.fetch(backendUrl + url, { read, fallback })) ?? { status: 404 };
    response.writeHead(reply.status, reply.headers).end(reply.body);
  }

  const server = createServer((request, response) =>
    workers(request, response, () => forward(request, response)),
  );
  return { server, policies };
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

async function demonstrate() {
  const backend = createServer(({ url }, response) =>
    setTimeout(() => response.end("ok"), url === "/slow" ? 600 : 0),
  );
  const { server, policies } = createGateway(await listen(backend), { logger: console });
  const gatewayUrl = await listen(server);

  const tally = { "/fast": {}, "/slow": {} };
  const ask = async (route) => {
    const response = await fetch(gatewayUrl + route);
    const answer = response.ok ? await response.text() : (await response.json()).code;
    tally[route][answer] = (tally[route][answer] ?? 0) + 1;
  };
  const slowRequests = [];
  for (let pair = 0; pair < 100; pair++) {
    slowRequests.push(ask("/slow"));
    await Promise.all([ask("/fast"), sleep(25)]);
  }
  await Promise.all(slowRequests);

  for (const [route, { state }] of policies) console.log(route, state, JSON.stringify(tally[route]));
  server.close();
  backend.close();
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await demonstrate();
