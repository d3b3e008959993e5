// The entry for every runtime that may compile wasm from bytes. The engine is inlined, because a file
// beside the script goes missing once a bundler has moved the script.

import { table, text, unpacker } from "tripline:packed-engine";
import { provideWasm } from "../../bindings/js/host/wasm.js";

export * from "../../bindings/js/host/index.js";

const WASM_PAGE_BYTES = 65_536;

function unpackEngine(): Uint8Array {
  const start = table.length;
  const end = start + text.length;
  const memory = new WebAssembly.Memory({ initial: Math.ceil(end / WASM_PAGE_BYTES) });
  const bytes = new Uint8Array(memory.buffer);
  bytes.set(table);
  new TextEncoder().encodeInto(text, bytes.subarray(start));

  const module = new WebAssembly.Module(Uint8Array.from(unpacker));
  const { unpack } = new WebAssembly.Instance(module, { host: { memory } }).exports;
  return bytes.subarray(start, (unpack as (start: number, end: number) => number)(start, end));
}

provideWasm(unpackEngine);
