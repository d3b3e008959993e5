// The packed tarball in each runtime, bundler and test runner. They share one locked install of consumer/.

import assert from "node:assert/strict";
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, extname, join } from "node:path";
import { describe, test } from "node:test";
import { promisify } from "node:util";
import {
  copyOfConsumer,
  emptyFolder,
  getJson,
  listen,
  OFFLINE_RESULT,
  provided,
  RESULT,
  run,
  serve,
  startUpstream,
  UPLOADS_RESULT,
} from "./harness.mjs";

const tarball = provided("TRIPLINE_TARBALL");
const upstream = await startUpstream();
const root = await copyOfConsumer();
const path = (...parts) => join(root, ...parts);
const bin = (name) => path("node_modules/.bin", name);
const require = createRequire(path("package.json"));
const env = { UPSTREAM: upstream, EXPECTED: JSON.stringify(OFFLINE_RESULT) };
const runIn = (folder, ...command) => run(command, { cwd: path(folder), env });

/** Runs a script that prints JSON, and no warning. */
async function resultOf(...command) {
  const { stdout, stderr } = await runIn(".", ...command);
  assert.equal(stderr, "");
  return JSON.parse(stdout);
}

await runIn(".", "npm", "install", "--include=dev", "--prefer-offline", "--ignore-scripts", tarball);
const esbuild = require("esbuild");
await esbuild.build({
  entryPoints: [path("common/*.mjs")],
  outdir: path("common"),
  outExtension: { ".js": ".cjs" },
  format: "cjs",
});

const files = await listen(async (request, response) => {
  const { pathname } = new URL(request.url, "http://localhost");
  const body = await readFile(path(pathname)).catch(() => undefined);
  const type = extname(pathname) === ".html" ? "text/html" : "text/javascript";
  response.writeHead(body ? 200 : 404, { "content-type": type }).end(body);
});

async function webpack(target, entry) {
  const output = { path: path(`out/webpack-${target}`), filename: target === "web" ? "main.js" : "main.cjs" };
  const config = { mode: "production", context: root, target, entry, output, performance: false };
  const stats = await promisify(require("webpack"))(config);
  assert.ok(!stats.hasErrors() && !stats.hasWarnings(), stats.toString());
  return join(output.path, output.filename);
}

/** Runs a bundle where it can find no node_modules and no file that was beside it. */
async function resultOfBundle(file) {
  const moved = join(await emptyFolder(), basename(file));
  await copyFile(file, moved);
  return resultOf("node", moved);
}

describe("the tarball", () => {
  test("passes publint", () => runIn(".", bin("publint"), "run", tarball, "--strict"));
  test("passes arethetypeswrong", () => runIn(".", bin("attw"), tarball));

  test("has types for import and require, on es2022 without the DOM", async () => {
    const source = await readFile(path("types/import.mts"), "utf8");
    await writeFile(path("types/require.cts"), source);
    const flags = "--noEmit --strict --target es2022 --lib es2022 --module node16 --types node".split(" ");
    await runIn("types", bin("tsc"), ...flags, "import.mts", "require.cts");
  });
});

for (const [name, node] of [
  [`Node ${process.versions.node}`, () => process.execPath],
  ["Node 24", () => provided("NODE24")],
]) {
  describe(name, () => {
    const withoutRequireEsm = "--no-experimental-require-module";

    test("import", async () => assert.deepEqual(await resultOf(node(), "script/import.mjs"), RESULT));
    test("require", async () => assert.deepEqual(await resultOf(node(), "script/require.cjs"), RESULT));

    test("require of the CommonJS build", async () => {
      assert.deepEqual(await resultOf(node(), withoutRequireEsm, "script/require.cjs"), RESULT);
    });

    test("every entry exports the same to import and require, from one engine where Node allows", async () => {
      for (const flags of [[], [withoutRequireEsm]]) {
        const { entries, shared, names } = await resultOf(node(), ...flags, "script/exports.mjs");
        for (const [entry, { imported, required }] of Object.entries(entries)) {
          assert.notDeepEqual(imported, [], entry);
          assert.deepEqual(required, imported, entry);
        }
        assert.equal(shared, flags.length === 0);
        assert.deepEqual(names, ["Policy", "ResilienceError"]);
      }
    });

    test("two copies know each other's refusals", async () => {
      const result = await resultOf(node(), withoutRequireEsm, "script/two-copies.mjs");
      assert.deepEqual(result, { shared: false, code: "CIRCUIT_BREAKER_OPEN", attempts: 1 });
    });

    test("node:test's fake timers", async () => {
      const { stdout } = await runIn(".", node(), "--test-reporter=tap", "script/fake-timers.mjs");
      assert.match(stdout, /^# pass [1-9]/m);
    });
  });
}

test("Bun", async () => {
  for (const script of ["script/import.mjs", "script/require.cjs"]) {
    assert.deepEqual(await resultOf(provided("BUN"), script), RESULT);
  }
});

test("Deno, allowed nothing but the upstream", async () => {
  const permissions = [`--allow-net=${new URL(upstream).host}`, "--allow-env=UPSTREAM"];
  assert.deepEqual(await resultOf(provided("DENO"), "run", ...permissions, "script/import.mjs"), RESULT);
});

for (const [runtime, ...args] of [
  ["NODE24"],
  ["BUN"],
  ["DENO", "run", "--allow-net=127.0.0.1", "--allow-env=UPSTREAM"],
]) {
  test(`${runtime}: an upload that stalls or breaks is not the upstream's fault`, async () => {
    assert.deepEqual(await resultOf(provided(runtime), ...args, "script/upload.mjs"), UPLOADS_RESULT);
  });
}

describe("bundles for Node", () => {
  for (const [entry, format, outfile] of [
    ["script/import.mjs", "esm", path("out/import.mjs")],
    ["script/import.mjs", "cjs", path("out/import.cjs")],
    ["script/require.cjs", "cjs", path("out/require.cjs")],
  ]) {
    test(`esbuild, ${entry} to one ${format} file`, async () => {
      const options = { bundle: true, minify: true, platform: "node", format, outfile };
      const { warnings } = await esbuild.build({ entryPoints: [path(entry)], ...options });
      assert.deepEqual(warnings, []);
      assert.deepEqual(await resultOfBundle(outfile), RESULT);
    });
  }

  test("webpack", async () => {
    assert.deepEqual(await resultOfBundle(await webpack("node", "./script/import.mjs")), RESULT);
  });
});

describe("test runners, with their fake timers", () => {
  test("Vitest", () => runIn("vitest", bin("vitest"), "run", "--testTimeout=30000"));
  for (const environment of ["node", "jsdom"]) {
    const flags = [
      `--env=${environment}`,
      "--runInBand",
      "--testTimeout=30000",
      `--cacheDirectory=${path("out/jest")}`,
    ];
    test(`Jest in ${environment}`, () => runIn("jest", bin("jest"), ...flags));
  }
});

test("Chromium", async (t) => {
  const browser = await require("playwright-core").chromium.launch({
    executablePath: provided("CHROMIUM"),
    // The test needs nothing beyond loopback, so Chromium's own background look-ups are switched off.
    args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  t.after(() => browser.close());

  async function check(url) {
    const page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    const crashed = new Promise((_, reject) => page.on("pageerror", reject));
    const shown = page.goto(`${url}?upstream=${upstream}`).then(() => page.textContent("output"));
    assert.deepEqual(JSON.parse(await Promise.race([shown, crashed])), RESULT);
    await page.close();
  }

  await t.test("a plain module script", () => check(`${files}/page/plain.html`));

  await t.test("Vite's dev server", async (t) => {
    const command = [bin("vite"), "--host", "127.0.0.1", "--port", "0"];
    const { url } = await serve(t, command, { cwd: path("page"), portPattern: /127\.0\.0\.1:(\d+)\// });
    await check(url);
  });

  await t.test("Vite's build", async () => {
    const { stderr } = await runIn("page", bin("vite"), "build", "--base", "./");
    assert.doesNotMatch(stderr, /tripline/);
    await check(`${files}/page/dist/index.html`);
  });

  await t.test("webpack's build", async () => {
    await webpack("web", "./page/main.js");
    await check(`${files}/page/webpack.html`);
  });
});

test("Next.js, in a production build", async (t) => {
  const { stdout, stderr } = await runIn("next", bin("next"), "build");
  assert.doesNotMatch(stdout + stderr, /node_modules\/tripline/);
  const command = [bin("next"), "start", "--hostname", "127.0.0.1", "--port", "0"];
  const { url } = await serve(t, command, { cwd: path("next"), portPattern: /127\.0\.0\.1:(\d+)\s/ });
  for (const route of ["server", "edge"]) {
    await t.test(`the ${route} route`, async () => {
      assert.deepEqual(await getJson(`${url}/${route}?upstream=${upstream}`), RESULT);
    });
    await t.test(`uploads from the ${route} route`, async () => {
      assert.deepEqual(
        await getJson(`${url}/${route}?upstream=${upstream}`, { method: "POST" }),
        UPLOADS_RESULT,
      );
    });
  }
});

/** Bundles the worker as Wrangler does, with the wasm as a module of its own, and serves it. */
async function startWorker(t, date) {
  const folder = path(`out/workerd-${date}`);
  await mkdir(folder, { recursive: true });
  await esbuild.build({
    entryPoints: [path("workerd/worker.js")],
    outdir: folder,
    bundle: true,
    format: "esm",
    conditions: ["workerd", "worker", "browser"],
    loader: { ".wasm": "copy" },
    assetNames: "[name]",
  });
  const template = await readFile(path("workerd/config.capnp"), "utf8");
  const config = template.replace("DATE", date).replace("UPSTREAM", new URL(upstream).host);
  await writeFile(join(folder, "config.capnp"), config);
  const command = [require("workerd").default, "serve", "config.capnp", "--verbose", "--control-fd=3"];
  return serve(t, command, { cwd: folder, portPattern: /"port":(\d+)}/ });
}

// Before October 2024, a promise that another request resolves goes on in that request's context.
for (const date of ["2024-09-23", "2026-12-01"]) {
  test(`workerd, compatibility date ${date}`, async (t) => {
    const { url, printed } = await startWorker(t, date);
    const post = (route, bodies) =>
      Promise.all(bodies.map((body) => getJson(url + route, { method: "POST", body })));
    const bodies = ["a", "b", "c", "d"];

    await t.test("a breaker, a retry and a timeout", async () => {
      assert.deepEqual(await getJson(`${url}/scenario`), RESULT);
    });

    await t.test("a policy made at module scope serves many requests", async () => {
      assert.deepEqual(await post("/standard", bodies), [200, 200, 200, 200]);
    });

    await t.test("an upload that is passed on keeps its length", async () => {
      assert.deepEqual(await post("/forward", ["seat 12A"]), [{ length: "8", body: "seat 12A" }]);
    });

    await t.test("a timeout does not rely on the timer of a request that has ended", async () => {
      for (const earlier of ["/quick", "/abandon"]) {
        await getJson(url + earlier);
        assert.deepEqual(await post("/hang", ["a", "b"]), ["TIMEOUT", "TIMEOUT"]);
      }
    });

    await t.test(
      "requests that queue at a bulkhead go on one at a time, each in its own context",
      async () => {
        const expected = bodies.map((body) => ({ body, rivals: 0 }));
        assert.deepEqual(await post("/queue", bodies), expected);
      },
    );

    await t.test("a request that ended gives its bulkhead slot back, with or without a timeout", async () => {
      await getJson(`${url}/abandon-slots`);
      assert.deepEqual(await getJson(`${url}/take-slots`), ["done", "done"]);
    });

    await t.test("requests that wait for the rate limiter go on in their own context", async () => {
      const echoed = (await post("/limit", bodies)).map(({ body }) => body);
      assert.deepEqual(echoed, bodies);
    });

    await t.test("workerd has no complaint", () => {
      assert.doesNotMatch(printed(), /different request|uncaught|hung/i);
    });
  });
}
