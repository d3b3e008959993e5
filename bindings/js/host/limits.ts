// The limits of a config, which the host applies early and the engine applies in full.

export const MAX_BYTES = 4 << 20;
export const MAX_DEPTH = 64;
