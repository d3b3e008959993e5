// The floor: a filter that decides nothing, and makes only the host calls that a policy cannot do without.

import binaryen from "binaryen";

/** Where the host leaves its answers, what `malloc` hands out, and where the texts begin. */
const [OUT, HEAP, TEXTS] = [8, 8_192, 64];
const CELL = "c".repeat(96);

const IMPORTS = {
  proxy_get_property: 4,
  proxy_get_header_map_value: 5,
  proxy_replace_header_map_value: 5,
  proxy_set_property: 4,
  proxy_get_shared_data: 5,
  proxy_set_shared_data: 5,
};

const property = (...path) => ["proxy_get_property", path.join("\0"), OUT, OUT];
const header = (map, name) => ["proxy_get_header_map_value", map, name, OUT, OUT];
const [REQUEST, RESPONSE] = [0, 2];

const CALLS = {
  policy: property("xds", "route_metadata", "filter_metadata", "tripline", "policy"),
  role: property("upstream", "address"),
  connection: property("connection_id"),
  method: header(REQUEST, ":method"),
  requestType: header(REQUEST, "content-type"),
  responseType: header(RESPONSE, "content-type"),
  status: header(RESPONSE, ":status"),
  log: ["proxy_set_property", "tripline", "policy=breaker-0 attempts=1 state=CLOSED action=passed"],
  link: ["proxy_set_property", "tripline_link", "12345678"],
  linked: property("tripline_link"),
  read: ["proxy_get_shared_data", "cell", OUT, OUT, OUT],
  write: ["proxy_set_shared_data", "cell", CELL, 0],
  clock: ["clock_time_get", 1, 0n, OUT],
};

/** A module that makes these calls in these callbacks, each of which is given as [its arity, ...calls]. */
function filterOf(callbacks) {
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
      const result = { context_create: "", delete: "", log: "", configure: 1 }[name] ?? 0;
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

/** The router retries a 503 by itself here, where the gate would tell it to. */
const ROUTER_HEADERS = Object.entries({
  "x-envoy-max-retries": "54",
  "x-envoy-retriable-header-names": "x-tripline-retry-01234567",
  "x-envoy-retry-on": "reset,retriable-headers,5xx",
  "x-envoy-upstream-rq-per-try-timeout-ms": "8000",
  "x-envoy-hedge-on-per-try-timeout": "true",
}).map(([name, value]) => ["proxy_replace_header_map_value", REQUEST, name, value]);

/**
 * The floors of the listener's filter and of the gate. A call writes as it starts if it takes permits, and as it
 * ends if it returns a slot or a breaker that does not tune itself has failures in its window.
 */
export function floorsOf({ hasLimits, writesResults, retries }) {
  const { policy, role, connection, method, requestType, responseType, status } = CALLS;
  const { link, linked, log, read, write, clock } = CALLS;
  const only = (isNeeded, ...calls) => (isNeeded ? calls : []);
  const admit = [role, policy, connection, requestType, read, clock, ...only(hasLimits, write)];
  const judge = [status, responseType, clock];
  const listener = filterOf({
    context_create: [2],
    request_headers: [3, ...admit, ...only(retries, method, ...ROUTER_HEADERS, link)],
    response_headers: [3, ...only(!retries, ...judge)],
    response_body: [3, clock, ...only(hasLimits || writesResults, read, write)],
    log: [1, log],
    delete: [1],
  });
  const gate = filterOf({
    context_create: [2],
    request_headers: [3, linked],
    response_headers: [3, ...judge],
    response_body: [3],
    delete: [1],
  });
  return { listener, gate };
}
