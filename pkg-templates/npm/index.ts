// The entry for every runtime that may compile wasm from bytes. The engine is inlined, because a file
// beside the script goes missing once a bundler has moved the script.

import base64 from "tripline:engine-base64";
import { provideWasm } from "../../bindings/js/host/wasm.js";

export * from "../../bindings/js/host/index.js";

function decodeEngine(): Uint8Array {
  // Read from globalThis, so that no bundler adds a polyfill.
  const { Buffer } = globalThis;
  if (Buffer) return Buffer.from(base64, "base64");
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

provideWasm(decodeEngine);
