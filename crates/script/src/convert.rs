//! BSON values to JavaScript and back.
//!
//! Types that JavaScript lacks cross as a type name and up to two primitives, which the prelude's `wrap`
//! and `unwrap` turn into objects and back. Their contents so count towards the engine's memory limit.

use std::collections::HashMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use pulkdb_value::{
    ArrayBuilder, Binary, CodeWithScope, DbPointer, Decimal, Document, DocumentBuilder, DocumentRef,
    MAX_DOCUMENT_SIZE, ObjectId, Regex, Str, Type, Value, ValueRef, display, error,
};
use rquickjs::class::{JsClass, Readable, Trace, Tracer};
use rquickjs::convert::List;
use rquickjs::function::Constructor;
use rquickjs::object::Property;
use rquickjs::{Class, Coerced, Ctx, IntoJs, JsLifetime, Object, Result, Value as JsValue, qjs};

use crate::engine::{Dialect, Hooks, throw};

const MAX_DEPTH: usize = 150;
const MAX_SIZE: usize = 4 * MAX_DOCUMENT_SIZE;

/// The document that an object was made from.
struct Origin(Document);

// SAFETY: the type has no lifetime to replace.
unsafe impl JsLifetime<'_> for Origin {
    type Changed<'to> = Origin;
}

impl<'js> Trace<'js> for Origin {
    fn trace<'a>(&self, _: Tracer<'a, 'js>) {}
}

impl<'js> JsClass<'js> for Origin {
    const NAME: &'static str = "BSON";
    type Mutable = Readable;

    fn constructor(_: &Ctx<'js>) -> Result<Option<Constructor<'js>>> {
        Ok(None)
    }
}

pub fn to_js<'js>(ctx: &Ctx<'js>, value: &Value) -> Result<JsValue<'js>> {
    export(ctx, &*Hooks::of(ctx)?, value)
}

pub(crate) fn export<'js>(ctx: &Ctx<'js>, hooks: &Hooks<'js>, value: &Value) -> Result<JsValue<'js>> {
    let kind = value.kind().name();
    let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match value {
        Value::Missing | Value::Undefined => Ok(JsValue::new_undefined(ctx.clone())),
        Value::Null => Ok(JsValue::new_null(ctx.clone())),
        Value::Bool(flag) => flag.into_js(ctx),
        Value::Int(n) => n.into_js(ctx),
        Value::Double(n) => Ok(JsValue::new_float(ctx.clone(), *n)),
        Value::String(text) | Value::Symbol(text) => text.as_str().into_js(ctx),
        Value::Array(array) => {
            let items = rquickjs::Array::new(ctx.clone())?;
            for (index, item) in array.iter().enumerate() {
                items.set(index, export(ctx, hooks, &item)?)?;
            }
            Ok(items.into_value())
        }
        Value::Document(document) => {
            let object = match hooks.dialect {
                Dialect::Server => {
                    Class::instance_proto(Origin(document.clone()), hooks.document_prototype.clone())?
                        .into_inner()
                }
                Dialect::Client => Object::new(ctx.clone())?,
            };
            // Defined rather than assigned, so that a field named `__proto__` is only a field.
            for (name, field) in document.iter() {
                object.prop(
                    name,
                    Property::from(export(ctx, hooks, &field)?).writable().enumerable().configurable(),
                )?;
            }
            Ok(object.into_value())
        }
        Value::MinKey | Value::MaxKey => hooks.wrap.call((kind,)),
        Value::Long(n) => hooks.wrap.call((kind, JsValue::new_big_int(ctx.clone(), *n)?)),
        Value::Decimal(n) => hooks.wrap.call((kind, n.to_string())),
        Value::ObjectId(id) => {
            let object = Object::new_proto(ctx.clone(), Some(&hooks.id_prototype))?;
            object.prop(hooks.parts_key.clone(), Property::from(List((kind, display::hex(&id.0)))))?;
            Ok(object.into_value())
        }
        Value::Date(date) => {
            // SAFETY: the context is alive, and the new value is owned here.
            let date = unsafe {
                JsValue::from_raw(ctx.clone(), qjs::JS_NewDate(ctx.as_raw().as_ptr(), *date as f64))
            };
            if date.is_exception() { Err(rquickjs::Error::Exception) } else { Ok(date) }
        }
        Value::Timestamp(time) => hooks.wrap.call((kind, (time >> 32) as u32, *time as u32)),
        Value::Binary(binary) => {
            hooks.wrap.call((kind, BASE64_STANDARD.encode(binary.data()), binary.subtype()))
        }
        Value::Regex(regex) => hooks.wrap.call((kind, regex.pattern(), regex.flags())),
        Value::DbPointer(pointer) => {
            hooks.wrap.call((kind, lossy(pointer.namespace()), pointer.id().to_string()))
        }
        Value::Code(code) => hooks.wrap.call((kind, code.as_str())),
        Value::CodeWithScope(code) => {
            let scope = export(ctx, hooks, &code.scope().to_document().into())?;
            hooks.wrap.call((Type::Code.name(), lossy(code.code()), scope))
        }
    }
}

pub fn from_js(value: &JsValue) -> Result<Value> {
    import(&*Hooks::of(value.ctx())?, value)
}

pub(crate) fn import<'js>(hooks: &Hooks<'js>, value: &JsValue<'js>) -> Result<Value> {
    Importer { hooks, size: 0, keeps_unchanged: true }.value(value, 0)
}

/// [`from_js`] for an argument of `emit`.
pub(crate) fn from_emitted(value: &JsValue) -> Result<Value> {
    Importer { hooks: &*Hooks::of(value.ctx())?, size: 0, keeps_unchanged: false }.value(value, 0)
}

struct Importer<'a, 'js> {
    hooks: &'a Hooks<'js>,
    /// Roughly the bytes made so far. An object that appears many times is copied each time.
    size: usize,
    /// Whether a whole result that is an unchanged document keeps the ints in its arrays.
    keeps_unchanged: bool,
}

impl<'js> Importer<'_, 'js> {
    fn fail<T>(&self, error: pulkdb_value::Error) -> Result<T> {
        Err(throw(self.hooks.wrap.ctx(), error))
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        if self.size > MAX_SIZE {
            return self.fail(error!(
                17260,
                "Converting from JavaScript to BSON failed: Object size exceeds limit of {MAX_SIZE} bytes."
            ));
        }
        self.hooks.link.as_ref().inspect(|link| link.expect(self.size));
        Ok(())
    }

    fn value(&mut self, value: &JsValue<'js>, depth: usize) -> Result<Value> {
        let client = self.hooks.dialect == Dialect::Client;
        let scalar = if let Some(n) = value.as_number() {
            let whole = f64::from(n as i32).to_bits() == n.to_bits();
            if client && whole { Value::Int(n as i32) } else { Value::Double(n) }
        } else if let Some(text) = value.as_string() {
            let text = to_text(text.clone())?;
            if text.len() >= MAX_DOCUMENT_SIZE {
                return self.fail(error!(
                    10334,
                    "RCString too large. Requires size={} < limit={MAX_DOCUMENT_SIZE}",
                    text.len()
                ));
            }
            Value::String(text)
        } else if let Some(flag) = value.as_bool() {
            flag.into()
        } else if value.is_null() || value.is_undefined() {
            if value.is_null() || client { Value::Null } else { Value::Undefined }
        } else if depth >= MAX_DEPTH {
            return self.fail(error!(
                17279,
                "Exceeded depth limit of {MAX_DEPTH} when converting js object to BSON. Do you have a cycle?"
            ));
        } else if let Some(array) = value.as_array() {
            return self.array(array, depth);
        } else if let Some(object) = value.as_object().filter(|object| self.is_plain(object)) {
            return self.document(object, depth).map(Value::Document);
        } else if let Some(parts) = self.hooks.unwrap.call::<_, Option<rquickjs::Array>>((value.clone(),))? {
            self.wrapped(&parts, depth)?
        } else if let Some(object) = value.as_object() {
            return self.document(object, depth).map(Value::Document);
        } else {
            return self.fail(error!(2, "unable to get type"));
        };
        self.grow(scalar.size())?;
        Ok(scalar)
    }

    /// Whether it is surely of no type that `unwrap` knows.
    fn is_plain(&self, object: &Object<'js>) -> bool {
        inherits(object, &self.hooks.object_prototype) || inherits(object, &self.hooks.document_prototype)
    }

    /// mongod leaves out the holes of an array that is the whole result.
    fn array(&mut self, array: &Object<'js>, depth: usize) -> Result<Value> {
        let mut items = ArrayBuilder::new();
        for index in 0..array.get::<_, u32>("length")? {
            self.grow(8)?;
            let item: JsValue = array.get(index)?;
            if !item.is_undefined()
                || depth > 0
                || self.hooks.dialect == Dialect::Client
                || array.contains_key(index)?
            {
                items.push(self.value(&item, depth + 1)?);
            }
        }
        Ok(items.finish().into())
    }

    fn document(&mut self, object: &Object<'js>, depth: usize) -> Result<Document> {
        // Finding that an object is of another class costs an exception.
        let origin =
            if inherits(object, &self.hooks.object_prototype) { None } else { object.as_class::<Origin>() };
        let origin = origin.map(|origin| origin.borrow().0.clone());
        let mut fields = Vec::new();
        for property in object.props::<rquickjs::String, JsValue>() {
            let (name, field) = property?;
            let name = to_text(name)?;
            if name.contains('\0') {
                return self.fail(error!(
                    16985,
                    "JavaScript property (name) contains a null char which is not allowed in BSON. "
                ));
            }
            self.grow(name.len() + 8)?;
            fields.push((name, self.value(&field, depth + 1)?));
        }
        if let Some(origin) = origin {
            let restored = restore(fields, &origin);
            let is_kept =
                depth == 0 && self.keeps_unchanged && is_unchanged(origin.as_ref(), restored.as_ref());
            return Ok(if is_kept { origin } else { restored });
        }
        if depth == 0 && self.hooks.dialect == Dialect::Server {
            fields.sort_by_key(|(name, _)| *name != "_id");
        }
        Ok(fields.iter().map(|(name, field)| (name.as_str(), field)).collect())
    }

    fn wrapped(&mut self, parts: &rquickjs::Array<'js>, depth: usize) -> Result<Value> {
        let text = |index| parts.get::<Coerced<rquickjs::String>>(index)?.0.to_string_lossy();
        let number = |index| parts.get::<Coerced<f64>>(index).map(|number| number.0);
        let kind = text(0)?;
        let value = match Type::from_name(&kind) {
            Some(Type::MinKey) => Some(Value::MinKey),
            Some(Type::MaxKey) => Some(Value::MaxKey),
            Some(Type::Int) => Some(Value::Int(number(1)? as i32)),
            Some(Type::Double) => Some(Value::Double(number(1)?)),
            Some(Type::Date) => Some(Value::Date(number(1)? as i64)),
            Some(Type::Long) => text(1)?.parse().ok().map(Value::Long),
            Some(Type::Decimal) => Decimal::parse(&text(1)?).map(Value::Decimal),
            Some(Type::ObjectId) => ObjectId::from_hex(&text(1)?).map(Value::ObjectId),
            Some(Type::Timestamp) => {
                Some(Value::Timestamp(u64::from(number(1)? as u32) << 32 | u64::from(number(2)? as u32)))
            }
            Some(Type::Regex) => Regex::new(&text(1)?, &text(2)?).ok().map(Value::Regex),
            Some(Type::Binary) => {
                let subtype = number(2)? as u8;
                BASE64_STANDARD.decode(text(1)?).ok().map(|data| Binary::new(subtype, &data).into())
            }
            Some(Type::DbPointer) => {
                let namespace = text(1)?;
                ObjectId::from_hex(&text(2)?).map(|id| Value::DbPointer(DbPointer::new(&namespace, id)))
            }
            Some(Type::Code) => Some(match parts.get::<Option<Object>>(2)? {
                Some(scope) => {
                    Value::CodeWithScope(CodeWithScope::new(&text(1)?, &self.document(&scope, depth + 1)?))
                }
                None => Value::Code(text(1)?.into()),
            }),
            Some(Type::Document) => Some(self.document(&parts.get(1)?, depth + 1)?.into()),
            _ => None,
        };
        value.map_or_else(|| self.fail(error!(2, "invalid {kind} value")), Ok)
    }
}

fn inherits<'js>(object: &Object<'js>, prototype: &Object<'js>) -> bool {
    !object.is_proxy() && !object.is_function() && object.get_prototype().as_ref() == Some(prototype)
}

fn to_text(text: rquickjs::String) -> Result<Str> {
    Ok(String::from_utf8_lossy(text.to_cstring()?.as_bytes()).as_ref().into())
}

/// Gives the fields of an object made from `origin` their first order back, and their int type if they are
/// still whole.
fn restore(mut fields: Vec<(Str, Value)>, origin: &Document) -> Document {
    let mut places: Option<HashMap<Str, usize>> = None;
    let mut restored = DocumentBuilder::with_capacity(origin.size());
    for (place, (name, before)) in origin.as_ref().iter().enumerate() {
        let place = match fields.get(place) {
            Some((same, _)) if *same == name => Some(place),
            _ => {
                let list = || fields.iter().map(|(name, _)| name.clone()).zip(0..).collect();
                places.get_or_insert_with(list).get(&Str::from(name)).copied()
            }
        };
        let after = place.map(|place| std::mem::take(&mut fields[place].1)).unwrap_or_default();
        match (before, &after, after.as_exact_i32()) {
            (ValueRef::Int(_), Value::Double(_), Some(n)) => restored.push(name, n),
            _ => restored.push(name, after),
        };
    }
    for (name, added) in fields {
        restored.push(&name, added);
    }
    restored.finish()
}

fn is_unchanged(before: DocumentRef, after: DocumentRef) -> bool {
    let same = |((name, before), (other, after))| {
        name == other
            && match (before, after) {
                (ValueRef::Array(before), ValueRef::Array(after)) => {
                    is_unchanged(before.as_document(), after.as_document())
                }
                (ValueRef::Document(before), ValueRef::Document(after)) => is_unchanged(before, after),
                (ValueRef::Int(before), ValueRef::Double(after)) => f64::from(before) == after,
                _ => before == after,
            }
    };
    before.iter().count() == after.iter().count() && before.iter().zip(after.iter()).all(same)
}
