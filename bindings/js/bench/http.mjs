// What a policy adds to an HTTP request on loopback, with the server in another process.

import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { printHead, printRow } from "./table.mjs";

const TARGET_PERCENT = 5;
const path = (script) => fileURLToPath(new URL(script, import.meta.url));
const server = fork(path("http-server.mjs"));
const [port] = await once(server, "message");

printHead(`HTTP, Node ${process.versions.node}`, "Response", "µs a request", "Added", "Target");
try {
  for (const client of ["fetch", "undici"]) {
    for (const [size, bytes] of [
      ["100 B", 100],
      ["10 MB", 10_000_000],
    ]) {
      const flags = bytes > 1e6 ? ["--expose-gc"] : [];
      const args = [...flags, path("http-client.mjs"), client, `http://127.0.0.1:${port}/${bytes}`];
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
