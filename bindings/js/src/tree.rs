//! JavaScript objects as the core's trees, and back.
//!
//! `serde-wasm-bindgen` would do this, but it lets a getter's exception unwind through wasm, which leaks
//! stack until every policy fails, and its errors do not say where in the tree they are.

use js_sys::{Array, Object, Reflect, Symbol};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use tripline::{SettingsError, Value};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = Object, catch)]
    fn entries(object: &JsValue) -> Result<Array, JsValue>;

    #[wasm_bindgen(js_namespace = Array, js_name = from, catch)]
    fn array_from(iterable: &JsValue) -> Result<Array, JsValue>;

    #[wasm_bindgen(js_namespace = Object, js_name = fromEntries)]
    fn from_entries(entries: &Array) -> Object;

    #[wasm_bindgen(js_name = String, catch)]
    fn stringify(value: &JsValue) -> Result<String, JsValue>;
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unreadable(SettingsError);

impl Error for Unreadable {
    fn custom<T: std::fmt::Display>(problem: T) -> Self {
        Self(SettingsError::new(problem.to_string()))
    }
}

impl From<JsValue> for Unreadable {
    fn from(thrown: JsValue) -> Self {
        Self::custom(format!("reading it threw {}", stringify(&thrown).unwrap_or_default()))
    }
}

/// A value, and the key that it stands under.
struct Node(Option<String>, JsValue);

fn visit<'de, V: Visitor<'de>>(value: &JsValue, visitor: V) -> Result<V::Value, Unreadable> {
    let not_plain = |what: &str| Err(Unreadable::custom(format!("got a {what}, but it must be plain data")));
    if value.is_null_or_undefined() {
        visitor.visit_unit()
    } else if let Some(number) = value.as_f64() {
        visitor.visit_f64(number)
    } else if let Some(text) = value.as_string() {
        visitor.visit_str(&text)
    } else if let Some(flag) = value.as_bool() {
        visitor.visit_bool(flag)
    } else if !value.is_object() {
        not_plain(&value.js_typeof().as_string().unwrap_or_default())
    } else {
        let pairs = match Reflect::get(value, &Symbol::to_string_tag())?.as_string().as_deref() {
            None | Some("Module") => entries(value)?,
            Some("Map") => array_from(value)?,
            // A Set or a Promise has no entries, and would read as no settings at all.
            Some(class) => return not_plain(class),
        };
        let children = pairs.into_iter().map(|pair| {
            let pair = pair.unchecked_into::<Array>();
            (stringify(&pair.get(0)).unwrap_or_default(), pair.get(1))
        });
        if Array::is_array(value) {
            visitor.visit_seq(SeqDeserializer::new(children.map(|(_, item)| Node(None, item))))
        } else {
            visitor.visit_map(MapDeserializer::new(
                children.map(|(key, child)| (key.clone(), Node(Some(key), child))),
            ))
        }
    }
}

impl<'de> Deserializer<'de> for Node {
    type Error = Unreadable;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unreadable> {
        visit(&self.1, visitor).map_err(|Unreadable(error)| match &self.0 {
            Some(key) => Unreadable(error.under(key)),
            None => Unreadable(error),
        })
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Unreadable> for Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

pub(crate) fn from_js(tree: JsValue) -> Result<Value, SettingsError> {
    Value::deserialize(Node(None, tree)).map_err(|Unreadable(error)| error)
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
