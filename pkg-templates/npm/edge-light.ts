// The entry for the edge runtime of Next.js, which also takes wasm only as an imported module.

import { isolateRequests } from "../../bindings/js/host/runtime.js";
import { provideWasm } from "../../bindings/js/host/wasm.js";
import engine from "./engine.wasm?module";

export * from "../../bindings/js/host/index.js";

isolateRequests();
// The module is compiled in another realm, and wasm-bindgen recognises one by `instanceof`.
provideWasm(() => Object.setPrototypeOf(engine, WebAssembly.Module.prototype));
