//! The wasm engine of the npm package.
