// What a policy adds to an HTTP request on loopback, with the server in another process.

import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { printHead, printRow } from "./table.mjs";

const TARGET_PERCENT = 8;
const BODIES = [
  ["100 B", "whole/100"],
  ["100 B, after its headers", "late/100"],
  ["200 kB", "whole/200000"],
  ["10 MB", "whole/10000000"],
];
const STREAMS = [
  ["10 events", "events/10"],
  ["10,000 events", "events/10000"],
];
const path = (script) => fileURLToPath(new URL(script, import.meta.url));
const server = fork(path("http-server.mjs"));
const [port] = await once(server, "message");

printHead(`HTTP, Node ${process.versions.node}`, "Response", "µs a request", "Added", "Target");
try {
  for (const client of ["fetch", "undici", "stream"]) {
    for (const [size, route] of client === "stream" ? STREAMS : BODIES) {
      const flags = size === "10 MB" ? ["--expose-gc"] : [];
      const args = [...flags, path("http-client.mjs"), client, `http://127.0.0.1:${port}/${route}`];
      for (const { name, micros, percent } of JSON.parse(execFileSync(process.execPath, args))) {
        const target = `${TARGET_PERCENT}%: ${percent <= TARGET_PERCENT ? "met" : "MISSED"}`;
        printRow(
          name,
          size,
          micros.toFixed(1),
          `${percent.toFixed(1)}%`,
          /policy|tripline/.test(name) ? target : "",
        );
      }
    }
  }
} finally {
  server.kill();
}
