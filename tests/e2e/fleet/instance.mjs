// One Node instance of a fleet. It takes the arguments and commands of bindings/native/examples/fleet_instance.rs.

import { createInterface } from "node:readline";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";
import { connect } from "./clients.mjs";

const [library, kind, url, namespace, config] = process.argv.slice(2);
const notices = [];
const note = (text) => text.startsWith("fleet") && notices.push(text);
const registry = new Registry(JSON.parse(config), { logger: { info: note, warn: note, error: note } });
const fleet = shareState(registry, await connect(library, kind, url), { namespace });
await fleet.ready;

const policy = registry.get("upstream");
let log = { starts: [], micros: [], errors: 0 };
let timer;

async function call(succeeds) {
  const asked = performance.now();
  try {
    await policy.execute(async () => {
      log.starts.push(Date.now());
      if (!succeeds) throw new Error("the upstream is down");
    });
  } catch {
    log.errors++;
  }
  log.micros.push(Math.round((performance.now() - asked) * 1000));
}

const commands = {
  load(rate, outcome) {
    const began = performance.now();
    let made = 0;
    clearInterval(timer);
    timer = setInterval(async () => {
      while (made < ((performance.now() - began) / 1000) * rate) {
        made++;
        await call(outcome === "ok");
      }
    }, 10);
  },
  force: (seconds) => fleet.override("upstream", "FORCED_OPEN", { duration: `${seconds}s` }),
  reset: () => policy.reset(),
  status() {},
};

function answer() {
  console.log(JSON.stringify({ state: policy.state, fleet: fleet.status(), notices, ...log }));
  log = { starts: [], micros: [], errors: 0 };
}

answer();
for await (const line of createInterface(process.stdin)) {
  const [command, ...words] = line.split(" ");
  commands[command](...words);
  answer();
}
await fleet.stop();
process.exit();
