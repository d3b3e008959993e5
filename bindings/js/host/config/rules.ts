// The core's rules for config files, which tripline/node reaches through `internals`.

import * as engine from "../../generated/engine.js";
import { readingSettings } from "../errors.js";
import type { RegistryOptions } from "../registry.js";
import { loadEngine } from "../wasm.js";
import { copyTree } from "./tree.js";

/** @internal */
export const configRules = {
  filesKey(): string {
    loadEngine();
    return engine.filesKey();
  },
  missingFiles(tree: unknown, { env, profiles = [] }: RegistryOptions): string[] {
    return readingSettings("", () =>
      engine.missingFiles(copyTree(tree), copyTree({ ...env }), [profiles].flat().join()),
    );
  },
  quoteMavenTokens: engine.quoteMavenTokens,
  syntaxHint: engine.syntaxHint,
  quietTime(loaded: string, text: string, wasReplaced: boolean): number {
    return readingSettings("", () => engine.quietTime(loaded, text, wasReplaced));
  },
};
