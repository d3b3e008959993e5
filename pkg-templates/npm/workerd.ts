// The entry for Cloudflare Workers, which refuse to compile bytes and take wasm only as an imported module.

import { isolateRequests } from "../../bindings/js/host/runtime.js";
import { provideWasm } from "../../bindings/js/host/wasm.js";
import engine from "./engine.wasm";

export * from "../../bindings/js/host/index.js";

isolateRequests();
provideWasm(() => engine);
