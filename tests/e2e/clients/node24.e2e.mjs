// The clients again on Node 24, whose fetch and whose channels differ from Node 20's.

import assert from "node:assert/strict";
import { test } from "node:test";
import { provided, run } from "../runtimes/harness.mjs";

for (const suite of ["http", "writes", "sdks"]) {
  test(`${suite} on Node 24`, async () => {
    const command = [provided("NODE24"), "--test-reporter=tap", `tests/e2e/clients/${suite}.e2e.mjs`];
    const { stdout } = await run(command, { cwd: "." });
    assert.match(stdout, /^# pass [1-9]/m);
  });
}
