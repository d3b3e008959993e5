// The client recipes of the docs, run as they are printed against real servers.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { errorCode } from "tripline";
import { getGlobalDispatcher, request, setGlobalDispatcher } from "undici";
import { manualPolicy, rejectionOf, track } from "./manual.mjs";
import {
  endless,
  nextEvent,
  RETRY,
  refusedUrl,
  reset,
  sample,
  silence,
  until,
  upstream,
  windowOf,
} from "./support.mjs";

const JSON_TYPE = { "content-type": "application/json" };
const headings = ["axios", "got", "ky", "openai"];
const recipes = Object.fromEntries(
  await Promise.all(headings.map(async (name) => [name, await sample(name)])),
);
const complete = (policy, baseURL) =>
  recipes.openai.completer(policy, { baseURL, apiKey: "test" })({ model: "test", messages: [] });

for (const name of headings) {
  const { send = complete } = recipes[name];
  describe(name, () => {
    test("waits out Retry-After", async (t) => {
      const { url, requests } = await upstream(t, [429, { "retry-after": 7 }], [200, JSON_TYPE, "{}"]);
      const { policy, clock } = manualPolicy(RETRY);
      const call = send(policy, url);
      assert.equal((await nextEvent(policy, "retry")).delayMs, 7000);
      await clock.advance(7000);
      await call;
      assert.deepEqual([requests.length, windowOf(policy)], [2, [1, 0]]);
    });

    test("retries a 503 and a reset, with no retries of the client's own", async (t) => {
      for (const reply of [503, reset]) {
        const { url, requests } = await upstream(t, reply);
        const { policy } = manualPolicy(RETRY);
        await assert.rejects(send(policy, url));
        assert.deepEqual([requests.length, windowOf(policy)], [3, [3, 3]]);
      }
    });

    test("leaves a 404 to the caller", async (t) => {
      const { url, requests } = await upstream(t, 404);
      const { policy } = manualPolicy(RETRY);
      assert.equal(errorCode(await rejectionOf(send(policy, url))), "UNKNOWN");
      assert.deepEqual([requests.length, windowOf(policy)], [1, [1, 0]]);
    });

    test("closes the connection at a timeout", async (t) => {
      const { url, requests } = await upstream(t, silence);
      const { policy, clock } = manualPolicy({ timeLimiter: { timeoutDuration: "1s" } });
      const failure = rejectionOf(send(policy, url));
      await until(() => requests.length === 1);
      await clock.advance(1000);
      assert.equal(errorCode(await failure), "TIMEOUT");
      await until(() => requests[0].isClosed);
    });
  });
}

for (const name of ["axios", "got", "ky"]) {
  test(`${name} sends a POST once, even if it is redirected to a refused connection`, async (t) => {
    const redirect = async (response) => response.writeHead(307, { location: await refusedUrl() }).end();
    for (const reply of [503, reset, redirect]) {
      const { url, requests } = await upstream(t, reply);
      await assert.rejects(recipes[name].send(manualPolicy(RETRY).policy, url, { method: "POST" }));
      assert.equal(requests.length, 1);
    }
  });
}

for (const name of ["axios", "got", "ky"]) {
  test(`${name} does not repeat a POST that timed out`, async (t) => {
    const { url, requests } = await upstream(t, silence);
    const { policy, clock } = manualPolicy({ retry: { waitDuration: 100 }, timeLimiter: {} });
    const call = track(recipes[name].send(policy, url, { method: "POST" }));
    await until(() => requests.length === 1);
    await clock.advance(1000);
    await until(() => call.status === "rejected");
    assert.deepEqual([call.error.code, call.error.attempts], ["TIMEOUT", 1]);
  });

  test(`${name} fails and retries a GET that is redirected to a refused connection`, async (t) => {
    const { url, requests } = await upstream(t, [307, { location: await refusedUrl() }]);
    const { policy } = manualPolicy(RETRY);
    await assert.rejects(recipes[name].send(policy, url), { code: "SERVICE_UNAVAILABLE" });
    assert.deepEqual([requests.length, windowOf(policy)], [3, [3, 3]]);
  });
}

for (const name of ["axios", "got", "ky"]) {
  test(`${name} repeats a POST that has a key, or that never left`, async (t) => {
    const { url, requests } = await upstream(t, 503, 200);
    const { policy } = manualPolicy(RETRY);
    const post = { method: "POST", [name === "axios" ? "data" : "body"]: "pay" };
    await recipes[name].send(policy, url, { ...post, headers: { "Idempotency-Key": "7" } });
    assert.deepEqual(
      requests.map(({ body }) => body),
      ["pay", "pay"],
    );
    await assert.rejects(recipes[name].send(policy, await refusedUrl(), post), {
      attempts: 3,
      mayHaveExecuted: false,
    });
  });
}

test("a discarded response that axios streams is released", async (t) => {
  const { url, requests } = await upstream(t, endless(503), 200);
  (await recipes.axios.send(manualPolicy(RETRY).policy, url, { responseType: "stream" })).data.resume();
  await until(() => requests[0].isClosed);
});

test("the fetch sample reads the body, or falls back", async (t) => {
  const { listProducts } = await sample("fetch");
  const { url } = await upstream(t, [200, {}, "[1]"], 501);
  assert.deepEqual([await listProducts(url), await listProducts(url)], [[1], []]);
});

test("the undici sample protects the global fetch", async (t) => {
  const previous = getGlobalDispatcher();
  t.after(() => setGlobalDispatcher(previous));
  await sample("undici");
  const { url } = await upstream(t, 503, 200);
  assert.equal(await (await fetch(url)).text(), "reply 2");
});

test("the tenant sample limits each tenant by itself", async (t) => {
  const { dispatcher } = await sample("A policy for each tenant");
  const { url } = await upstream(t, 204);
  const endings = [];
  for (const tenant of ["a", "a", "a", "b"]) {
    endings.push(
      await request(url, { dispatcher, headers: { "X-Tenant": tenant } }).then(
        (it) => it.statusCode,
        errorCode,
      ),
    );
  }
  assert.deepEqual(endings, [204, 204, "RATE_LIMITED", 204]);
});
