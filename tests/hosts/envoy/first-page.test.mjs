// Follows docs/envoy.md from its config file through its outage, on free ports.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { generate, launch } from "../../../examples/envoy/envoy.mjs";
import { emptyFolder } from "../../e2e/runtimes/harness.mjs";

const page = readFileSync("docs/envoy.md", "utf8");
const sample = (language) => page.match(new RegExp(`\`\`\`${language}\n(.*?)\n\`\`\``, "s"))[1];

test("the first page's route is served, refused in an outage, and served again", async (t) => {
  const upstream = createServer((_request, response) => response.end("LH 400"));
  await once(upstream.listen(0, "127.0.0.1"), "listening");
  t.after(() => upstream.close().closeAllConnections());
  const { port } = upstream.address();

  const config = join(await emptyFolder(), "tripline.yml");
  writeFileSync(config, sample("yaml"));
  const [, route] = sample("sh").match(/--route (\S+):9000/);
  const envoy = await launch(generate(config, [`${route}:${port}`]));
  t.after(envoy.stop);

  async function ask() {
    const response = await fetch(`${envoy.url}/flights`);
    return { status: response.status, headers: response.headers, body: await response.text() };
  }
  assert.equal((await ask()).body, "LH 400");

  upstream.close().closeAllConnections();
  let reply = await ask();
  assert.equal(reply.headers.get("x-tripline-error"), "SERVICE_UNAVAILABLE");
  // Of two requests at once, only one can be the probe.
  const isRefusal = ({ body }) => JSON.parse(body).attempts === 0;
  do reply = (await Promise.all([ask(), ask()])).find(isRefusal);
  while (!reply);

  const [head, body] = sample("http").split("\n\n");
  const [statusLine, ...headers] = head.split("\n");
  assert.ok(statusLine.includes(reply.status));
  for (const [name, value] of headers.map((line) => line.split(": "))) {
    assert.equal(reply.headers.get(name), value);
  }
  const withoutWait = (text) => ({ ...JSON.parse(text), retryAfterMs: 0 });
  assert.deepEqual(withoutWait(reply.body), withoutWait(body));

  await once(upstream.listen(port, "127.0.0.1"), "listening");
  while (reply.status !== 200) reply = await ask();
  for (const line of sample("text").split("\n")) assert.ok(envoy.log().includes(line), line);
});
