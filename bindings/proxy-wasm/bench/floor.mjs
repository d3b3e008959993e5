// The floor: a filter that decides nothing, and makes only the host calls that a policy cannot do without.

import binaryen from "binaryen";

/** Where the host leaves its answers, what `malloc` hands out, and where the texts begin. */
const [OUT, HEAP, TEXTS] = [8, 8_192, 64];
const CELL = "c".repeat(96);

const IMPORTS = {
  proxy_get_property: 4,
  proxy_get_header_map_value: 5,
  proxy_set_property: 4,
  proxy_get_shared_data: 5,
  proxy_set_shared_data: 5,
};

const property = (...path) => ["proxy_get_property", path.join("\0"), OUT, OUT];
const header = (map, name) => ["proxy_get_header_map_value", map, name, OUT, OUT];
const [REQUEST, RESPONSE] = [0, 2];

export const CALLS = {
  policy: property("xds", "route_metadata", "filter_metadata", "tripline", "policy"),
  role: property("upstream", "request_attempt_count"),
  connection: property("connection_id"),
  requestType: header(REQUEST, "content-type"),
  responseType: header(RESPONSE, "content-type"),
  status: header(RESPONSE, ":status"),
  log: ["proxy_set_property", "tripline", "policy=breaker-0 attempts=1 state=CLOSED action=passed"],
  read: ["proxy_get_shared_data", "cell", OUT, OUT, OUT],
  write: ["proxy_set_shared_data", "cell", CELL, 0],
  clock: ["clock_time_get", 1, 0n, OUT],
};

/** A module that makes these calls in these callbacks, each of which is given as [its arity, ...calls]. */
export function filterOf(callbacks) {
  let texts = "";
  const argument = (value) => {
    if (typeof value !== "string") return `(${typeof value === "bigint" ? "i64" : "i32"}.const ${value})`;
    texts += value;
    return argument(TEXTS + texts.length - value.length) + argument(value.length);
  };
  const parameters = (count) => `(param ${"i32 ".repeat(count)})`;
  const functions = Object.entries({ configure: [2, CALLS.write], ...callbacks }).map(
    ([name, [arity, ...calls]]) => {
      const body = calls.map(
        ([callee, ...values]) => `(drop (call $${callee} ${values.map(argument).join("")}))`,
      );
      const result = { context_create: "", delete: "", log: "", configure: 1, done: 1 }[name] ?? 0;
      const [type, value] = result === "" ? ["", ""] : ["(result i32)", argument(result)];
      return `(func (export "proxy_on_${name}") ${parameters(arity)} ${type} ${body.join("")} ${value})`;
    },
  );
  const imports = Object.entries(IMPORTS).map(
    ([name, arity]) => `(import "env" "${name}" (func $${name} ${parameters(arity)} (result i32)))`,
  );
  return binaryen
    .parseText(`(module ${imports.join("")}
      (import "wasi_snapshot_preview1" "clock_time_get" (func $clock_time_get (param i32 i64 i32) (result i32)))
      (memory (export "memory") 1) (data (i32.const ${TEXTS}) "${texts.replaceAll("\0", "\\00")}")
      (func (export "proxy_abi_version_0_2_1")) (func (export "malloc") (param i32) (result i32) ${argument(HEAP)})
      ${functions.join("")})`)
    .emitBinary();
}

/** The floor of a healthy call without retries, with or without limits that must be written. */
export function floorOf({ limits }) {
  const { policy, role, connection, requestType, responseType, status, log, read, write, clock } = CALLS;
  const only = (isNeeded, ...calls) => (isNeeded ? calls : []);
  return filterOf({
    context_create: [2],
    request_headers: [3, role, policy, connection, requestType, read, clock, ...only(limits, write)],
    response_headers: [3, status, responseType, clock],
    response_body: [3, clock, ...only(limits, write)],
    log: [1, log],
  });
}
