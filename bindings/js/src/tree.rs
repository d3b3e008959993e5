//! JavaScript objects as the core's trees, and back.

use js_sys::{Array, Object};
use tripline::{SettingsError, Value};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = Object, js_name = fromEntries)]
    fn from_entries(entries: &Array) -> Object;
}

/// Reads a tree that `copyTree` in host/config/tree.ts made, so no user's getter runs here.
pub(crate) fn from_js(copied: JsValue) -> Result<Value, SettingsError> {
    serde_wasm_bindgen::from_value(copied).map_err(|error| SettingsError::new(error.to_string()))
}

/// serde-wasm-bindgen assigns an object's keys one by one, which would lose a policy named `__proto__`.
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

/// What the host turns into a `SettingsError`.
pub(crate) fn thrown(error: SettingsError) -> JsValue {
    to_js(&Value::map([("message", Value::Text(error.to_string())), ("path", error.path().into())]))
}

/// The same for a problem that the host found while it copied a tree.
#[wasm_bindgen(js_name = settingsProblem)]
pub fn settings_problem(problem: String, path: &str) -> JsValue {
    thrown(SettingsError::new(problem).under(path))
}
