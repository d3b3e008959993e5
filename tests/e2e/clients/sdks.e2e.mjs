// The SDKs of openai, Anthropic, Vercel, Stripe and AWS inside `execute`, and their recipes in the docs.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { describe, test } from "node:test";
import { GetItemCommand } from "@aws-sdk/client-dynamodb";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { awsOptions, MODEL_SDKS, PROMPT, stripeAt, stripeOptions, WRITING_SDKS } from "./http-clients.mjs";
import {
  abortOnArrival,
  failing,
  json,
  judge,
  MISTAKE,
  manualPolicy,
  nextEvent,
  ONE_FAILURE,
  RETRIED,
  RETRIED_BLAMELESS,
  RETRY,
  recipe,
  refusedUrl,
  rejectionOf,
  reset,
  SUCCESS,
  silence,
  until,
  untrustedUrl,
  upstream,
  windowOf,
} from "./support.mjs";

for (const [name, send] of Object.entries({ ...MODEL_SDKS, ...WRITING_SDKS })) {
  test(`${name}: a 404, a refused connection and a bad certificate`, async (t) => {
    const judgeAt = (url) => judge(() => send(url, {}));
    assert.deepEqual(await judgeAt((await upstream(t, failing(404))).url), SUCCESS);
    assert.deepEqual(await judgeAt(await refusedUrl()), RETRIED);
    assert.deepEqual(await judgeAt(await untrustedUrl(t)), ONE_FAILURE);
  });

  test(`${name}: its own short timeout is not held against the upstream`, async (t) => {
    const { url } = await upstream(t, silence);
    const { runs, failures } = await judge(() => send(url, { timeout: 200 }));
    assert.deepEqual([runs, failures], [name in MODEL_SDKS ? 3 : 1, 0]);
  });

  if (name === "Stripe") continue; // It takes no signal.
  test(`${name}: an abort is the caller's own`, async (t) => {
    const { url, requests } = await upstream(t, silence);
    assert.deepEqual(await judge(() => send(url, { signal: abortOnArrival(requests) })), MISTAKE);
  });
}

for (const [name, send] of Object.entries(MODEL_SDKS)) {
  describe(name, () => {
    test("its POST is retried where the SDK's own retry would do so", async (t) => {
      const soon = { "retry-after-ms": 1 };
      const replies = [400, 401, 404, 408, 422, 429, 500, 503, 529].map((status) => failing(status, soon));
      // The AI SDK does not read this header.
      if (name !== "the AI SDK")
        replies.push(
          failing(500, { "x-should-retry": "false" }),
          failing(400, { ...soon, "x-should-retry": "true" }),
        );
      for (const reply of replies) {
        const bySdk = await upstream(t, reply);
        await rejectionOf(send(bySdk.url, { maxRetries: 2 }));
        const { url } = await upstream(t, [reply[0], { ...reply[1], "retry-after-ms": 0 }, reply[2]]);
        assert.equal((await judge(() => send(url, {}))).runs, bySdk.requests.length, JSON.stringify(reply));
      }
    });

    test("a 529 and a reset are failures, and a 429 is not", async (t) => {
      for (const [reply, expected] of [
        [failing(529), RETRIED],
        [reset, RETRIED],
        [failing(429), RETRIED_BLAMELESS],
      ]) {
        const { url } = await upstream(t, reply);
        assert.deepEqual(await judge(() => send(url, {})), expected);
      }
    });

    test("an attempt that the policy timed out is sent again", async (t) => {
      const { url, requests } = await upstream(t, silence, failing(400));
      const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
      const failure = rejectionOf(policy.execute(({ signal }) => send(url, { signal })));
      await until(() => requests.length === 1);
      await clock.advance(1000);
      await failure;
      assert.equal(requests.length, 2);
    });

    test("input that it refuses is the caller's mistake", async (t) => {
      const { url } = await upstream(t, 200);
      const refused = name === "the AI SDK" ? { maxRetries: -1 } : { timeout: -1 };
      assert.deepEqual(await judge(() => send(url, refused)), MISTAKE);
    });
  });
}

test("the Anthropic recipe waits for a spent quota when a 429 has no Retry-After", async (t) => {
  const quota = {
    date: "Tue, 14 Nov 2023 22:13:20 GMT",
    "anthropic-ratelimit-input-tokens-remaining": 0,
    "anthropic-ratelimit-input-tokens-reset": "2023-11-14T22:13:32Z",
  };
  const { url } = await upstream(t, failing(429, quota), json(200, { id: "message" }));
  const { policy, clock } = manualPolicy(RETRY);
  const { ask } = (await recipe("Anthropic")).assistant(policy, { baseURL: url, apiKey: "dummy" });
  const call = ask({ model: "small", max_tokens: 1, messages: [] });
  assert.equal((await nextEvent(policy, "retry")).delayMs, 12_000);
  await clock.advance(12_000);
  assert.equal((await call).id, "message");
});

test("the Anthropic recipe retries a stream that is overloaded before its first event", async (t) => {
  const event = (data) => [
    200,
    { "content-type": "text/event-stream" },
    `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`,
  ];
  const overloaded = event({ type: "error", error: { type: "overloaded_error", message: "Overloaded" } });
  const refused = event({ type: "error", error: { type: "invalid_request_error", message: "Too long" } });
  const { url, requests } = await upstream(t, overloaded, event({ type: "message_stop" }), refused);
  const { policy } = manualPolicy(RETRY);
  const { stream } = (await recipe("Anthropic")).assistant(policy, { baseURL: url, apiKey: "dummy" });
  const types = [];
  for await (const { type } of await stream(PROMPT)) types.push(type);
  await assert.rejects(stream(PROMPT), /Too long/);
  assert.deepEqual([types, requests.length, windowOf(policy)], [["message_stop"], 3, [3, 1]]);
});

describe("Stripe", () => {
  const keysOf = (requests) => requests.map(({ headers }) => headers["idempotency-key"]);

  test("a charge under the key that the SDK draws is sent once, whatever Stripe advises", async (t) => {
    const { url } = await upstream(t, failing(500, { "stripe-should-retry": "true" }));
    assert.deepEqual(await judge(() => stripeAt(url).charges.create({ amount: 100 })), ONE_FAILURE);
  });

  test("a charge is not run again after a reset or a timeout", async (t) => {
    const broken = await upstream(t, reset);
    assert.deepEqual(await judge(() => stripeAt(broken.url).charges.create({ amount: 100 })), ONE_FAILURE);

    const { url, requests } = await upstream(t, silence, failing(400));
    const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
    const failure = rejectionOf(policy.execute(() => stripeAt(url).charges.create({ amount: 100 })));
    await until(() => requests.length === 1);
    await clock.advance(10_000);
    assert.equal((await failure).attempts, 1);
  });

  test("a read is retried, unless Stripe advises against it", async (t) => {
    for (const [advice, expected] of [
      ["true", RETRIED],
      ["false", ONE_FAILURE],
    ]) {
      const { url } = await upstream(t, failing(500, { "stripe-should-retry": advice }));
      assert.deepEqual(await judge(() => stripeAt(url).charges.retrieve("ch_1")), expected);
    }
  });

  test("an argument that it refuses is the caller's mistake", async (t) => {
    const { url } = await upstream(t, 200);
    assert.deepEqual(
      await judge(() => stripeAt(url).charges.create({ amount: 100 }, { idempotencyKey: "a\nb" })),
      MISTAKE,
    );
  });

  test("the recipe sends every attempt under one key", async (t) => {
    const { url, requests } = await upstream(t, failing(503), failing(503), json(200, { id: "pi_1" }));
    const { policy } = manualPolicy(RETRY);
    const pay = (await recipe("Stripe")).payer(policy, "dummy", stripeOptions(url));
    assert.equal((await pay({ amount: 100, currency: "eur" })).id, "pi_1");
    assert.deepEqual([requests.length, new Set(keysOf(requests)).size], [3, 1]);
  });
});

describe("the AWS SDK", () => {
  const dynamoError = (status, type) => json(status, { __type: `com.amazonaws.dynamodb.v20120810#${type}` });
  const s3Error = (status, code) => [status, {}, `<Error><Code>${code}</Code></Error>`];
  const s3 = (url) => new S3Client({ ...awsOptions(url), forcePathStyle: true, maxAttempts: 1 });
  const object = { Bucket: "files", Key: "a" };
  const getItem = (url, options = {}) => WRITING_SDKS["the AWS SDK"](url, options);

  test("a throttled call is retried, as the SDK itself would, and is no failure", async (t) => {
    for (const type of [
      "ProvisionedThroughputExceededException",
      "ThrottlingException",
      "RequestLimitExceeded",
    ]) {
      const { url } = await upstream(t, dynamoError(400, type));
      assert.deepEqual(await judge(() => getItem(url), { idempotent: false }), RETRIED_BLAMELESS, type);
      assert.equal((await rejectionOf(getItem(url, { maxRetries: 1 }))).$metadata.attempts, 2);
    }
    const { url } = await upstream(t, s3Error(503, "SlowDown"));
    assert.deepEqual(await judge(() => s3(url).send(new GetObjectCommand(object))), RETRIED_BLAMELESS);
  });

  test("a condition that failed is as a 404", async (t) => {
    const { url } = await upstream(t, dynamoError(400, "ConditionalCheckFailedException"));
    assert.deepEqual(await judge(() => getItem(url)), SUCCESS);
  });

  test("after a 500 or a reset, S3's GET is sent again and DynamoDB's POST is not", async (t) => {
    for (const reply of [s3Error(500, "InternalError"), reset]) {
      const { url } = await upstream(t, reply);
      assert.deepEqual(await judge(() => s3(url).send(new GetObjectCommand(object))), RETRIED);
    }
    for (const reply of [dynamoError(500, "InternalServerError"), reset]) {
      const { url } = await upstream(t, reply);
      assert.deepEqual(await judge(() => getItem(url)), ONE_FAILURE);
    }
  });

  test("a streamed object is sent once", async (t) => {
    t.mock.method(console, "warn", () => {});
    const { url } = await upstream(t, s3Error(500, "InternalError"));
    const put = new PutObjectCommand({
      ...object,
      Body: Readable.from([Buffer.from("file")]),
      ContentLength: 4,
    });
    assert.deepEqual(await judge(() => s3(url).send(put)), ONE_FAILURE);
  });

  test("a missing parameter is the caller's mistake", async (t) => {
    const { url } = await upstream(t, 200);
    assert.deepEqual(await judge(() => s3(url).send(new GetObjectCommand({ Bucket: "files" }))), MISTAKE);
  });

  test("the recipe repeats a read, but not a write", async (t) => {
    const { url, requests } = await upstream(t, dynamoError(500, "InternalServerError"));
    const { policy } = manualPolicy(RETRY);
    const { read, write } = (await recipe("The AWS SDK")).dynamo(policy, awsOptions(url));
    const command = new GetItemCommand({ TableName: "users", Key: { id: { S: "1" } } });
    await rejectionOf(read(command));
    await rejectionOf(write(command));
    assert.equal(requests.length, 4);
  });
});
