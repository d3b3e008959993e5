// Runs the service until Ctrl-C. PORT chooses the gateway's port, and DATA the folder of the databases.

import { mkdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { startService } from "./service.mjs";

const data = process.env.DATA ?? fileURLToPath(new URL("data", import.meta.url));
mkdirSync(data, { recursive: true });
const { gateway, upstreams } = await startService({ data, port: process.env.PORT });

for (const [name, { url, child }] of Object.entries({ gateway, ...upstreams })) {
  console.log(`${name.padEnd(16)}${url}  pid ${child.pid}`);
}
console.log(`
Ask:   curl ${gateway.url}/users/7   (also /recommendations/7, /health, /metrics)
Slow:  curl -X POST ${upstreams.users.url}/delay/30000
Heal:  curl -X POST ${upstreams.users.url}/delay/0`);
