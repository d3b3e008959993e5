// The core's limits on a config, which stop a reader before it has built too large a tree.

import { MAX_BYTES, MAX_DEPTH } from "../../generated/constants.js";

export { MAX_BYTES, MAX_DEPTH };
export const TOO_DEEP = `the config's nesting is past the limit of ${MAX_DEPTH} levels`;
export const TOO_LARGE = `the config expands past the limit of ${MAX_BYTES / 2 ** 20} MiB`;
