// `policy.wrap` and `@protect`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { transform } from "esbuild";
import { protect } from "tripline";
import { fail, manualPolicy } from "./manual.mjs";
import { RETRY } from "./support.mjs";

test("a wrapped function keeps this, its arguments, its name and its length", async () => {
  let runs = 0;
  function find(id, field) {
    return ++runs < 3 ? fail() : [this.table, id, field];
  }
  const users = { table: "users", find: manualPolicy(RETRY).policy.wrap(find) };
  assert.deepEqual(
    [await users.find(7, "name"), users.find.name, users.find.length],
    [["users", 7, "name"], "find", 2],
  );
});

test("a wrapped function takes call options", async () => {
  assert.equal(await manualPolicy(RETRY).policy.wrap(fail, { fallback: ({ attempts }) => attempts })(), 3);
});

for (const experimentalDecorators of [false, true]) {
  async function compile(member) {
    const options = {
      loader: "ts",
      target: "es2022",
      tsconfigRaw: { compilerOptions: { experimentalDecorators } },
    };
    const { code } = await transform(`class Users { runs = 0; ${member} }`, options);
    return new Function("protect", "policy", `${code}; return new Users();`)(
      protect,
      manualPolicy(RETRY).policy,
    );
  }

  test(`@protect guards a method, with experimentalDecorators ${experimentalDecorators}`, async () => {
    const users = await compile(`
      @protect(policy) async find(id: number) {
        if (++this.runs < 3) throw new Error("down");
        return id;
      }`);
    assert.deepEqual([await users.find(7), users.runs], [7, 3]);
    await assert.rejects(compile("@protect(policy) field = 1;"), /only a method/);
  });
}
