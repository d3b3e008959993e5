declare module "tripline:packed-engine" {
  export const text: string;
  export const table: number[];
  export const unpacker: number[];
}

declare module "*.wasm" {
  const compiled: WebAssembly.Module;
  export default compiled;
}

declare module "*.wasm?module" {
  const compiled: WebAssembly.Module;
  export default compiled;
}
