// The entry for every runtime that may compile wasm from bytes. The engine is inlined, because a file
// beside the script goes missing once a bundler has moved the script.

import engineAsHex from "tripline:engine-as-hex";
import { provideWasm } from "../../bindings/js/host/wasm.js";

export * from "../../bindings/js/host/index.js";

function fromHex(hex: string): Uint8Array {
  const decode = (Uint8Array as { fromHex?: (hex: string) => Uint8Array }).fromHex;
  if (decode) return decode(hex);
  if (globalThis.Buffer) return globalThis.Buffer.from(hex, "hex");
  const bytes = new Uint8Array(hex.length / 2);
  for (let index = 0; index < bytes.length; index++) {
    bytes[index] = Number.parseInt(hex.slice(2 * index, 2 * index + 2), 16);
  }
  return bytes;
}

provideWasm(() => fromHex(engineAsHex));
