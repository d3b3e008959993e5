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
import { build } from "esbuild";

const GENERATED = "bindings/js/generated";
const SUBPATHS = "bindings/js/host/entries";
const TEMPLATES = "pkg-templates/npm";
const ENGINE = `${GENERATED}/engine_bg.wasm`;

const inlineEngine = {
  name: "inline-engine",
  setup(bundler) {
    bundler.onResolve({ filter: /^tripline:engine-base64$/ }, () => ({ path: "engine", namespace: "wasm" }));
    bundler.onLoad({ filter: /^engine$/, namespace: "wasm" }, () => ({
      contents: readFileSync(ENGINE),
      loader: "base64",
    }));
  },
};

const refuseSecondEngine = {
  name: "refuse-second-engine",
  setup(bundler) {
    bundler.onResolve({ filter: /generated\/engine\.js$/ }, () => ({
      errors: [{ text: 'A subpath must reach the engine through "tripline", or it gets one of its own.' }],
    }));
  },
};

/** esbuild renames a class that mentions itself to `_Name`, which users would see in logs and stack traces. */
function restoreClassNames(code) {
  const renamed = [...code.matchAll(/\b(\w+) ?= ?class _\1\b/g)].map(([, name]) => name);
  return renamed.reduce((text, name) => text.replaceAll(new RegExp(`\\b_${name}\\b`, "g"), name), code);
}

async function bundle(entry, file, options) {
  const { outputFiles } = await build({
    entryPoints: [entry],
    format: file.endsWith(".cjs") ? "cjs" : "esm",
    target: "es2022",
    bundle: true,
    write: false,
    ...options,
  });
  writeFileSync(`dist/${file}`, restoreClassNames(outputFiles[0].text));
}

function bundleMain(template, file, options) {
  // Names are kept for stack traces. `keepNames` would do that at a cost to every closure made.
  const minified = { minifySyntax: true, minifyWhitespace: true, platform: "neutral" };
  return bundle(`${TEMPLATES}/${template}.ts`, file, { ...minified, plugins: [inlineEngine], ...options });
}

function bundleSubpath(source) {
  const options = {
    platform: "node",
    packages: "external",
    external: ["tripline"],
    plugins: [refuseSecondEngine],
  };
  return [".js", ".cjs"].map((suffix) =>
    bundle(`${SUBPATHS}/${source}`, source.replace(/\.ts$/, suffix), options),
  );
}

function writeDeclarations() {
  execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.types.json"], { stdio: "inherit" });

  // The rest names `Symbol.dispose` and the DOM's types, which a user's `lib` may lack.
  const [classes] = readFileSync(`${GENERATED}/engine.d.ts`, "utf8").split("export type InitInput");
  mkdirSync("dist/types/generated");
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
const subpaths = existsSync(SUBPATHS) ? readdirSync(SUBPATHS).filter((name) => name.endsWith(".ts")) : [];
await Promise.all([
  bundleMain("index", "index.js"),
  bundleMain("index", "index.cjs", { inject: [`${TEMPLATES}/text-codecs.ts`] }),
  bundleMain("workerd", "workerd.js", { external: ["./engine.wasm"] }),
  bundleMain("edge-light", "edge-light.js", { external: ["./engine.wasm?module"] }),
  ...subpaths.flatMap(bundleSubpath),
]);
writeDeclarations();
