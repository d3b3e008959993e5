// A tripwire for a dependency or a generic that makes the engine much larger by accident.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { provided } from "../../e2e/runtimes/harness.mjs";

const LIMIT_KB = 400;

const packed = (file) =>
  execFileSync("tar", ["-xzOf", provided("TRIPLINE_TARBALL"), `package/dist/${file}`], { maxBuffer: 1e8 });

// wasm-opt removes the names of the functions.
const isQuickBuild =
  WebAssembly.Module.customSections(new WebAssembly.Module(packed("engine.wasm")), "name").length > 0;
const skip = isQuickBuild && "the engine was built with --quick";

test(`the main entry is under ${LIMIT_KB} kB gzipped`, { skip }, () => {
  const kilobytes = gzipSync(packed("index.js"), { level: 9 }).length / 1000;
  assert.ok(kilobytes < LIMIT_KB, `it is ${kilobytes} kB`);
});
