//! Builds, tests and packs tripline.

fn main() {}
