// The entry for every runtime that may compile wasm from bytes. The engine is inlined, because a file
// beside the script goes missing once a bundler has moved the script. It is written in hex, which
// compresses much better than base64 because it keeps to the bytes' boundaries.

import hex from "tripline:engine-hex";
import { provideWasm } from "../../bindings/js/host/wasm.js";

export * from "../../bindings/js/host/index.js";

/** The value of a digit, `0` to `9` or `a` to `f`. */
function digit(index: number): number {
  const code = hex.charCodeAt(index);
  return (code & 15) + 9 * (code >> 6);
}

function decodeEngine(): Uint8Array {
  // Read from globalThis, so that no bundler adds a polyfill.
  const { Buffer } = globalThis;
  if (Buffer) return Buffer.from(hex, "hex");
  const bytes = new Uint8Array(hex.length / 2);
  for (let index = 0; index < bytes.length; index++)
    bytes[index] = 16 * digit(2 * index) + digit(2 * index + 1);
  return bytes;
}

provideWasm(decodeEngine);
