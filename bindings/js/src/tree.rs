//! JavaScript objects as the core's trees, and back.
//!
//! `serde-wasm-bindgen` would do this, but it crosses the boundary several times for each value, and lets a
//! getter's exception unwind through wasm, which leaks stack until every policy fails.

use std::hint::black_box;

use js_sys::{Array, Object};
use tripline::{SettingsError, Value};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../host/tree.js")]
extern "C" {
    /// A tree that is laid out flat, and is within the limits of size and depth unless it has a problem.
    type Flat;

    fn flatten(tree: JsValue) -> Flat;

    #[wasm_bindgen(method, getter)]
    fn tape(this: &Flat) -> Vec<f64>;

    #[wasm_bindgen(method, getter)]
    fn text(this: &Flat) -> String;

    #[wasm_bindgen(method, getter)]
    fn problem(this: &Flat) -> Option<String>;

    #[wasm_bindgen(method, getter)]
    fn path(this: &Flat) -> String;
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = Object, js_name = fromEntries)]
    fn from_entries(entries: &Array) -> Object;
}

// The kinds of node, as host/tree.ts writes them. Any other is null.
const FLAG: usize = 1;
const NUMBER: usize = 2;
const TEXT: usize = 3;
const LIST: usize = 4;
const MAP: usize = 5;
const KINDS: usize = 8;
/// About what a node takes, in the tree and in the settings that are read from it.
const BYTES_PER_NODE: usize = 64;

/// What is left of a [`Flat`].
struct Reader<'a> {
    tape: std::slice::Iter<'a, f64>,
    text: &'a str,
}

impl Reader<'_> {
    fn value(&mut self) -> Value {
        let entry = self.entry() as usize;
        let size = entry / KINDS;
        match entry % KINDS {
            FLAG => Value::Bool(size == 1),
            NUMBER => Value::Number(self.entry()),
            TEXT => Value::Text(self.text(size)),
            LIST => Value::List((0..size).map(|_| self.value()).collect()),
            MAP => Value::Map((0..size).map(|_| (self.key(), self.value())).collect()),
            _ => Value::Null,
        }
    }

    fn entry(&mut self) -> f64 {
        self.tape.next().copied().unwrap_or_default()
    }

    fn key(&mut self) -> String {
        if let Value::Text(key) = self.value() { key } else { String::new() }
    }

    /// JavaScript measures text in UTF-16.
    fn text(&mut self, mut units: usize) -> String {
        let mut end = 0;
        while units > 0
            && let Some(first) = self.text.as_bytes().get(end)
        {
            let length = first.leading_ones().max(1) as usize;
            end += length;
            units = units.saturating_sub(if length == 4 { 2 } else { 1 });
        }
        let text = self.text.get(..end).unwrap_or_default();
        self.text = self.text.get(end + 1..).unwrap_or_default();
        text.to_owned()
    }
}

pub(crate) fn from_js(tree: JsValue) -> Result<Value, SettingsError> {
    let flat = flatten(tree);
    if let Some(problem) = flat.problem() {
        return Err(SettingsError::new(problem).under(&flat.path()));
    }
    let tape = flat.tape();
    // Each growth of wasm's memory can cost a full garbage collection, so a large tree gets its room at once.
    drop(black_box(Vec::<u8>::with_capacity(tape.len() * BYTES_PER_NODE)));
    Ok(Reader { tape: tape.iter(), text: &flat.text() }.value())
}

pub(crate) fn to_js(value: &Value) -> JsValue {
    match value {
        Value::Null => JsValue::NULL,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => (*number).into(),
        Value::Text(text) => text.into(),
        Value::List(items) => items.iter().map(to_js).collect::<Array>().into(),
        Value::Map(entries) => {
            let pairs = entries.iter().map(|(key, value)| Array::of2(&key.into(), &to_js(value)));
            from_entries(&pairs.collect()).into()
        }
    }
}
