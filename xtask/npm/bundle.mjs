// Fills dist/ from the TypeScript host and the generated engine. `cargo xtask build npm` runs it.

import { execFileSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { dirname, resolve } from "node:path";
import { transform } from "esbuild";
import { rollup } from "rollup";
import { minify } from "terser";

const GENERATED = "bindings/js/generated";
const SUBPATHS = "bindings/js/host/entries";
const TEMPLATES = "pkg-templates/npm";
const ENGINE = `${GENERATED}/engine_bg.wasm`;
const ENGINE_AS_HEX = "tripline:engine-as-hex";
const SCHEMA = "pkg-templates/tripline.schema.json";

// wasm-bindgen's glue needs these as it loads, and Jest's jsdom environment hides them.
const TEXT_CODECS = `const { TextDecoder, TextEncoder } =
  globalThis.TextDecoder && globalThis.TextEncoder ? globalThis : globalThis.process.getBuiltinModule("node:util");`;

// esbuild only strips the types. As a bundler it turns each top-level `const` into a `var`, which V8 cannot fold.
const typescript = {
  name: "typescript",
  resolveId(id, importer) {
    const source = importer && resolve(dirname(importer), id.replace(/\.js$/, ".ts"));
    return source && existsSync(source) ? source : null;
  },
  async transform(code, id) {
    return id.endsWith(".ts")
      ? (await transform(code, { loader: "ts", target: "es2022", sourcefile: id })).code
      : null;
  },
};

// Hex is longer than base64, but much shorter once it is gzipped.
const inlineEngine = {
  name: "inline-engine",
  resolveId: (id) => (id === ENGINE_AS_HEX ? id : null),
  load: (id) => (id === ENGINE_AS_HEX ? `export default "${readFileSync(ENGINE, "hex")}";` : null),
};

const refuseSecondEngine = {
  name: "refuse-second-engine",
  load(id) {
    if (id === resolve(GENERATED, "engine.js")) {
      this.error('A subpath must reach the engine through "tripline", or it gets one of its own.');
    }
  },
};

const minifier = {
  name: "minifier",
  renderChunk: (code, _chunk, { format }) =>
    minify(code, {
      module: format === "es",
      toplevel: true,
      // The hot path is shaped by hand, and users read the names in stack traces.
      compress: false,
      keep_classnames: true,
      keep_fnames: true,
      // Node prints the line on which an uncaught error was thrown.
      format: { max_line_len: 160, ascii_only: true },
    }),
};

async function bundle(input, { external, plugins }, files) {
  const build = await rollup({
    input,
    external,
    makeAbsoluteExternalsRelative: false,
    plugins: [...plugins, typescript],
  });
  for (const { file, intro } of files) {
    await build.write({
      file: `dist/${file}`,
      format: file.endsWith(".cjs") ? "cjs" : "es",
      interop: "auto",
      intro,
    });
  }
}

function bundleMain(name, ...otherFiles) {
  const options = { external: /^\.\/engine\.wasm/, plugins: [inlineEngine, minifier] };
  return bundle(`${TEMPLATES}/${name}.ts`, options, [{ file: `${name}.js` }, ...otherFiles]);
}

function bundleSubpath(source) {
  const options = { external: /^[\w@]/, plugins: [refuseSecondEngine] };
  const files = [".js", ".cjs"].map((suffix) => ({ file: source.replace(/\.ts$/, suffix) }));
  return bundle(resolve(SUBPATHS, source), options, files);
}

function writeDeclarations() {
  execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.types.json"], { stdio: "inherit" });

  // The rest names `Symbol.dispose` and the DOM's types, which a user's `lib` may lack.
  const [classes] = readFileSync(`${GENERATED}/engine.d.ts`, "utf8").split("export type InitInput");
  writeFileSync("dist/types/generated/engine.d.ts", classes.replaceAll(/^.*Symbol\.dispose.*\n/gm, ""));

  for (const file of readdirSync("dist/types", { recursive: true }).filter((name) =>
    name.endsWith(".d.ts"),
  )) {
    const forRequire = readFileSync(`dist/types/${file}`, "utf8").replaceAll(/("\.[^"\n]*)\.js"/g, '$1.cjs"');
    writeFileSync(`dist/types/${file.replace(/ts$/, "cts")}`, forRequire);
  }
}

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");
copyFileSync(ENGINE, "dist/engine.wasm");
copyFileSync(SCHEMA, "dist/schema.json");
await Promise.all([
  bundleMain("index", { file: "index.cjs", intro: TEXT_CODECS }),
  bundleMain("workerd"),
  bundleMain("edge-light"),
  ...readdirSync(SUBPATHS).map(bundleSubpath),
]);
writeDeclarations();
