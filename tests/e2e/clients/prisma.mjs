// Prisma's client for one model, put together as `prisma generate` would. That command downloads an engine.

import { PrismaPg } from "@prisma/adapter-pg";
import { getPrismaClient } from "@prisma/client/runtime/client";
import * as compiler from "@prisma/client/runtime/query_compiler_fast_bg.postgresql.mjs";
import { wasm } from "@prisma/client/runtime/query_compiler_fast_bg.postgresql.wasm-base64.mjs";

const SCHEMA = `
datasource db {
  provider = "postgresql"
}
model account {
  id Int @id
}`;

const PrismaClient = getPrismaClient({
  previewFeatures: [],
  clientVersion: "7",
  engineVersion: "7",
  activeProvider: "postgresql",
  inlineSchema: SCHEMA,
  runtimeDataModel: {
    models: { account: { fields: [{ name: "id", kind: "scalar", type: "Int" }], dbName: null } },
    enums: {},
    types: {},
  },
  // An empty graph, so that no query is cached.
  parameterizationSchema: { strings: [], graph: "AAAA" },
  compilerWasm: {
    getRuntime: async () => compiler,
    getQueryCompilerWasmModule: async () => new WebAssembly.Module(Buffer.from(wasm, "base64")),
    importName: "./query_compiler_fast_bg.js",
  },
});

export const prismaAt = (connection) => new PrismaClient({ adapter: new PrismaPg(connection) });
