// The limits of a config, which stop a reader before it has built too large a tree.

export const MAX_BYTES = 4 << 20;
export const MAX_DEPTH = 64;
export const TOO_DEEP = "the config's nesting is past the limit of 64 levels";
export const TOO_LARGE = "the config expands past the limit of 4 MiB";
