// Where `require` cannot load ES modules there are two copies, and each must know the other's errors.

import { createRequire } from "node:module";
import * as imported from "tripline";

const required = createRequire(import.meta.url)("tripline");
const inner = new required.Policy("inner", { circuitBreaker: {} });
inner.transitionTo("FORCED_OPEN");
const outer = new imported.Policy("outer", { retry: { maxAttempts: 3, waitDuration: "1ms" } });

let attempts = 0;
const code = await outer
  .execute(() => {
    attempts++;
    return inner.execute(() => "unreachable");
  })
  .catch(imported.errorCode);
console.log(JSON.stringify({ shared: imported.Policy === required.Policy, code, attempts }));
