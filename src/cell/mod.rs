//! A policy's state in a cell that workers share by compare-and-swap.
