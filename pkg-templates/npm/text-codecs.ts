// Stands in for two globals in the CommonJS build: wasm-bindgen's glue needs them as it loads, and Jest's
// jsdom environment hides them.

export const { TextDecoder, TextEncoder } =
  "TextDecoder" in globalThis && "TextEncoder" in globalThis
    ? globalThis
    : process.getBuiltinModule("node:util");
