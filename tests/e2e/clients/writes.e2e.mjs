// A function's POST is not repeated, even if the fault comes after its headers or hides the client's error.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { connect, createServer } from "node:http2";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { RETURNING, THROWING, WRITING_SDKS } from "./http-clients.mjs";
import {
  brokenBody,
  endless,
  hang,
  judge,
  manualPolicy,
  ONE_FAILURE,
  RETRIED,
  RETRY,
  rejectionOf,
  silence,
  turns,
  until,
  upstream,
} from "./support.mjs";

const POST = { method: "POST", body: "pay" };
const TIMED = { ...RETRY, timeLimiter: { timeoutDuration: "1s" } };
const { fetch, undici, "node:http": nodeHttp, "node-fetch": nodeFetch } = RETURNING;
const { axios, got, superagent } = THROWING;

/** Each gives the response's text. */
const READERS = {
  fetch: async (url, options) => (await fetch(url, options)).text(),
  undici: async (url, options) => (await undici(url, options)).body.text(),
  "node:http": async (url, options) => text(await nodeHttp(url, options)),
  "node-fetch": async (url, options) => (await nodeFetch(url, options)).text(),
  axios: async (url, options) => (await axios(url, options)).data,
  got: async (url, options) => (await got(url, options)).body,
  superagent: async (url, options) => (await superagent(url, options)).text,
};

/** A request that a function begins before its first `await` is known to be its own. These tests need the others. */
const later = (work) => (context) => Promise.resolve(context).then(work);

async function attemptsAfterTimeout(work, requests, expected) {
  const { policy, clock } = manualPolicy(TIMED);
  const failure = rejectionOf(policy.execute(work));
  await until(() => requests.length === expected);
  await turns(5);
  await clock.advance(10_000);
  return (await failure).attempts;
}

for (const [name, read] of Object.entries(READERS)) {
  describe(name, () => {
    test("a POST whose response breaks or is no JSON is sent once, and such a GET again", async (t) => {
      for (const reply of [brokenBody, [200, {}, "<html>"]]) {
        const { url } = await upstream(t, reply);
        const parse = (options) => later(() => read(url, options).then(JSON.parse));
        assert.equal((await judge(parse(POST))).runs, 1);
        if (reply !== brokenBody) assert.deepEqual(await judge(parse({ method: "GET" })), RETRIED);
      }
    });

    test("a POST whose response stalls is sent once, with a signal or without", async (t) => {
      for (const status of [200, 503]) {
        for (const passesSignal of [true, false]) {
          const { url, requests } = await upstream(t, endless(status));
          const work = ({ signal }) => read(url, passesSignal ? { ...POST, signal } : POST);
          assert.equal(await attemptsAfterTimeout(later(work), requests, 1), 1, `${status} ${passesSignal}`);
        }
      }
    });

    test("a classifier cannot have a POST that succeeded sent again", async (t) => {
      const { url } = await upstream(t, 200);
      const classify = () => ({ outcome: "failure", retry: true });
      assert.deepEqual(
        await judge(
          later(() => read(url, POST)),
          { classify },
        ),
        ONE_FAILURE,
      );
    });

    test("a POST that an inner policy timed out is not sent again by the outer one", async (t) => {
      const { url, requests } = await upstream(t, silence, 200);
      const inner = manualPolicy({ timeLimiter: { timeoutDuration: "1s" } });
      const judged = judge(() => inner.policy.execute(later(({ signal }) => read(url, { ...POST, signal }))));
      await until(() => requests.length === 1);
      await inner.clock.advance(1000);
      assert.deepEqual(await judged, ONE_FAILURE);
    });
  });
}

for (const name of ["fetch", "node-fetch", "axios", "got", "superagent"]) {
  test(`a POST that ${name} followed to a page that hangs is sent once`, async (t) => {
    const { url, requests } = await upstream(t, [303, { location: "/receipt" }], silence);
    const work = ({ signal }) => READERS[name](url, { ...POST, signal });
    assert.equal(await attemptsAfterTimeout(later(work), requests, 2), 1);
  });
}

for (const [name, send] of Object.entries(WRITING_SDKS)) {
  test(`a write of ${name} whose response breaks is sent once`, async (t) => {
    const { url } = await upstream(t, brokenBody);
    assert.deepEqual(await judge(() => send(url, {})), ONE_FAILURE);
  });
}

test("every write that a function begins at once is its own", async (t) => {
  const { url, requests } = await upstream(t, 200);
  const work = () => Promise.all([fetch(url, POST), fetch(url, { method: "PUT" })]).then(hang);
  assert.equal(await attemptsAfterTimeout(work, requests, 2), 1);
});

test("a generator that was used up is not sent again", async (t) => {
  for (const send of [undici, got]) {
    const { url } = await upstream(t, 503);
    const body = (function* () {
      yield Buffer.from("file");
    })();
    assert.deepEqual(await judge(() => send(url, { method: "PUT", body })), ONE_FAILURE);
  }
});

test("a stream of known length that was piped into node:http is not sent again", async (t) => {
  const { url } = await upstream(t, 503);
  const options = { method: "PUT", headers: { "content-length": 4 } };
  const put = () => new Promise((resolve) => Readable.from(["file"]).pipe(request(url, options, resolve)));
  assert.deepEqual(await judge(put), ONE_FAILURE);
});

const skip = process.versions.node.startsWith("20.") && "Node 20 publishes no request of node:http2";

test("after a reset of its node:http2 stream, a GET is sent again and a POST is not", { skip }, async (t) => {
  const server = createServer().on("stream", (stream) => stream.on("error", () => {}).close(2));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const session = connect(`http://127.0.0.1:${server.address().port}`);
  t.after(() => session.close(() => server.close()));
  const send = (method) => later(() => once(session.request({ ":method": method }).end(), "response"));
  assert.deepEqual([await judge(send("GET")), await judge(send("POST"))], [RETRIED, ONE_FAILURE]);
});
