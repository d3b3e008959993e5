// Every HTTP client inside `execute`, where it throws and where it returns.

import assert from "node:assert/strict";
import { createReadStream } from "node:fs";
import { request } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { RETURNING, THROWING } from "./http-clients.mjs";
import {
  abortOnArrival,
  endless,
  failing,
  judge,
  MISTAKE,
  manualPolicy,
  ONE_FAILURE,
  RETRIED,
  RETRIED_BLAMELESS,
  RETRY,
  refusedUrl,
  rejectionOf,
  reset,
  SUCCESS,
  silence,
  until,
  untrustedUrl,
  upstream,
} from "./support.mjs";

const GET = { method: "GET" };
const POST = { method: "POST", body: "pay" };
const CLIENTS = { ...THROWING, ...RETURNING };

for (const [name, send] of Object.entries(CLIENTS)) {
  const judgeRequest = (url, options) => judge(() => send(url, options));

  describe(name, () => {
    test("a status is judged by the rules", async (t) => {
      for (const [status, expected] of [
        [200, SUCCESS],
        [404, SUCCESS],
        [429, RETRIED_BLAMELESS],
        [501, ONE_FAILURE],
        [503, RETRIED],
      ]) {
        const { url } = await upstream(t, failing(status));
        assert.deepEqual(await judgeRequest(url, GET), expected, String(status));
      }
    });

    test("the response's headers are heeded", async (t) => {
      const { url } = await upstream(t, failing(503, { "x-should-retry": "false" }));
      assert.deepEqual(await judgeRequest(url, GET), ONE_FAILURE);
    });

    test("after a reset or a 503 a GET is sent again, and a POST only with a key", async (t) => {
      for (const reply of [reset, failing(503)]) {
        const { url } = await upstream(t, reply);
        assert.deepEqual(await judgeRequest(url, GET), RETRIED);
        assert.deepEqual(await judgeRequest(url, POST), ONE_FAILURE);
        assert.deepEqual(await judgeRequest(url, { ...POST, headers: { "Idempotency-Key": "7" } }), RETRIED);
      }
    });

    test("a POST that never left is sent again", async (t) => {
      const speaksNoTls = (await upstream(t, 200)).url.replace("http", "https");
      for (const url of [await refusedUrl(), speaksNoTls])
        assert.deepEqual(await judgeRequest(url, POST), RETRIED, url);
    });

    test("a POST is sent once, wherever it is redirected", async (t) => {
      for (const location of [await refusedUrl(), (await upstream(t, failing(503))).url]) {
        const { url, requests } = await upstream(t, [303, { location }]);
        await judgeRequest(url, POST);
        assert.equal(requests.length, 1, location);
      }
    });

    test("a bad certificate is one failure", async (t) => {
      assert.deepEqual(await judgeRequest(await untrustedUrl(t), GET), ONE_FAILURE);
    });

    test("an abort and a malformed request are the caller's own", async (t) => {
      const { url, requests } = await upstream(t, silence);
      assert.deepEqual(await judgeRequest(url, { ...GET, signal: abortOnArrival(requests) }), MISTAKE);
      assert.deepEqual(await judgeRequest(url, { ...GET, headers: { "not a name": "x" } }), MISTAKE);
      assert.deepEqual(await judgeRequest("http://[bad", GET), MISTAKE);
    });

    for (const [how, work] of [
      [
        "is aborted",
        (url) =>
          ({ signal }) =>
            send(url, { ...POST, signal }),
      ],
      ["was given no signal", (url) => () => send(url, POST)],
    ]) {
      test(`a POST that timed out and ${how} is not sent again, even with no wait`, async (t) => {
        const { url, requests } = await upstream(t, silence);
        const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
        const failure = rejectionOf(policy.execute(work(url)));
        await until(() => requests.length === 1);
        await clock.advance(10_000);
        const { code, attempts } = await failure;
        assert.deepEqual([code, attempts], ["TIMEOUT", 1]);
      });
    }

    test("a GET that timed out is sent again while another call's POST hangs", async (t) => {
      const { url, requests } = await upstream(t, silence, silence, failing(200));
      const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
      const call = policy.execute(({ signal }) => send(url, { ...GET, signal }));
      send(url, POST).then(undefined, () => {});
      await until(() => requests.length === 2);
      await clock.advance(1000);
      await call;
      assert.equal(requests[2].method, "GET");
    });

    test("GETs and POSTs that fail together at one URL are told apart", async (t) => {
      const { url } = await upstream(t, failing(503));
      const calls = [GET, POST, GET, POST, GET, POST].map((options) => judgeRequest(url, options));
      assert.deepEqual(
        (await Promise.all(calls)).map(({ runs }) => runs),
        [3, 1, 3, 1, 3, 1],
      );
    });
  });
}

for (const name of ["axios", "axios over fetch", "got", "ky", "superagent", "undici"]) {
  test(`${name}'s own short timeout is not held against the upstream, and repeats only a GET`, async (t) => {
    const { url } = await upstream(t, silence);
    // undici looks at its timers only twice a second.
    if (name !== "undici")
      assert.deepEqual(await judge(() => CLIENTS[name](url, { ...GET, timeout: 20 })), RETRIED_BLAMELESS);
    const { runs, failures } = await judge(() => CLIENTS[name](url, { ...POST, timeout: 300 }));
    assert.deepEqual([runs, failures], [1, 0]);
  });
}

for (const name of ["axios", "axios with validateStatus", "got", "gaxios", "fetch", "undici", "node-fetch"]) {
  test(`a stream that ${name} has used up is not sent again, though a string is`, async (t) => {
    const put = async (body) => {
      const { url, requests } = await upstream(t, failing(503));
      await judge(
        () => CLIENTS[name](url, { method: "PUT", body, ...(name === "fetch" && { duplex: "half" }) }),
        { idempotent: true },
      );
      return requests.map((request) => request.body);
    };
    assert.deepEqual(await put(Readable.from([Buffer.from("file")])), ["file"]);
    assert.deepEqual(await put("file"), ["file", "file", "file"]);
  });
}

test("a stream that was piped into node:http is not sent again, though a body that was written is", async (t) => {
  const { url } = await upstream(t, 503);
  const put = (write) => () => new Promise((resolve) => write(request(url, { method: "PUT" }, resolve)));
  assert.deepEqual(await judge(put((sent) => Readable.from(["file"]).pipe(sent))), ONE_FAILURE);
  assert.deepEqual(await judge(put((sent) => sent.write("file", () => sent.end()))), RETRIED);
});

for (const name of ["fetch", "undici", "node:http", "node-fetch"]) {
  test(`a response of ${name} that is dropped for a retry has its connection freed`, async (t) => {
    const { url, requests } = await upstream(t, endless(503), 204);
    await judge(() => CLIENTS[name](url, GET));
    await until(() => requests[0].isClosed);
    assert.equal(requests.length, 2);
  });

  test(`a POST by ${name} is seen behind an error of the function's own`, async (t) => {
    const { url } = await upstream(t, 503);
    const work = (options) => async () => {
      const response = await CLIENTS[name](url, options);
      for await (const _ of response.body ?? response);
      throw new Error("the upstream said no");
    };
    assert.deepEqual([await judge(work(POST)), await judge(work(GET))], [ONE_FAILURE, RETRIED]);
  });
}

test("a request of node:http that its caller destroys with an error of its own is a failure", async (t) => {
  const { url } = await upstream(t, silence);
  const get = () =>
    new Promise((_, reject) => {
      const sent = request(url, { timeout: 10 }).on("error", reject).end();
      sent.on("timeout", () => sent.destroy(new Error("too slow")));
    });
  assert.deepEqual(await judge(get), RETRIED);
});

test("an abort of fetch is the caller's own, whatever its reason", async (t) => {
  for (const reason of [new Error("the user left"), "stop"]) {
    const { url, requests } = await upstream(t, silence);
    const signal = abortOnArrival(requests, reason);
    assert.deepEqual(await judge(() => fetch(url, { signal })), MISTAKE);
  }
});

test("so is an abort of Octokit, and one of node:http while its body is read", async (t) => {
  const { url, requests } = await upstream(t, silence, endless(200));
  const signal = abortOnArrival(requests, new Error("the user left"));
  assert.deepEqual(await judge(() => CLIENTS.Octokit(url, { ...GET, signal })), MISTAKE);
  const read = async () => {
    const caller = new AbortController();
    for await (const _ of await CLIENTS["node:http"](url, { signal: caller.signal })) caller.abort();
  };
  assert.deepEqual(await judge(read), MISTAKE);
});

test("an answer that is not HTTP is a failure", async (t) => {
  const { url } = await upstream(t, (response) => response.socket.end("not HTTP\r\n\r\n"));
  for (const name of ["fetch", "undici", "node:http"])
    assert.deepEqual(await judge(() => CLIENTS[name](url, GET)), RETRIED, name);
});

test("an option that a client refuses, or a file that is missing, is not the upstream's fault", async (t) => {
  const { url } = await upstream(t, 200);
  for (const [name, options] of [
    ["got", { method: "PUT", body: 5 }],
    ["got", { unheardOf: true }],
    ["node:http", { timeout: -1 }],
    ["gaxios", { timeout: -1 }],
  ]) {
    assert.deepEqual(await judge(() => CLIENTS[name](url, options)), MISTAKE, name);
  }
  const missing = () => createReadStream(new URL("missing", import.meta.url)).on("error", () => {});
  const upload = () => fetch(url, { method: "PUT", body: missing(), duplex: "half" });
  assert.deepEqual(await judge(upload), { ...MISTAKE, gives: "fallback" });
});

test("policy.stream judges a response of node:http by its status", async (t) => {
  const { url } = await upstream(t, 503, [200, {}, "items"]);
  const items = await manualPolicy(RETRY).policy.stream(() => CLIENTS["node:http"](url, GET));
  assert.equal(await text(items), "items");
});

test("a refused connection does not excuse a write that the function had already made", async (t) => {
  const { url, requests } = await upstream(t, 201);
  const receipt = await refusedUrl();
  await judge(() => fetch(url, POST).then(() => fetch(receipt)), { idempotent: false });
  assert.equal(requests.length, 1);
});

test("a record that has a status is a plain value", async () => {
  assert.deepEqual(await judge(() => ({ statusCode: 500, status: 500, headers: {}, body: "" })), SUCCESS);
});
