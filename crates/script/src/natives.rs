//! The functions on `host` that every prelude may call. `js/host.d.ts` gives their types.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use pulkdb_value::{Binary, Decimal, ObjectId, compare, display, error};
use rquickjs::function::Func;
use rquickjs::{Ctx, Object, Result, Value as JsValue};

use crate::{from_js, throw};

pub fn install(host: &Object) -> Result<()> {
    host.set("fail", Func::from(fail))?;
    host.set("newObjectId", Func::from(|| ObjectId::generate().to_string()))?;
    host.set("newUuid", Func::from(|| display::hex(Binary::random_uuid().data())))?;
    host.set("decimalFromText", Func::from(|text: String| Decimal::parse(&text).map(|n| n.to_string())))?;
    host.set("decimalFromNumber", Func::from(|n: f64| Decimal::from_f64(n).to_string()))?;
    host.set("encodeBase64", Func::from(|bytes: Vec<u8>| BASE64_STANDARD.encode(bytes)))?;
    host.set("decodeBase64", Func::from(|text: String| BASE64_STANDARD.decode(text).ok()))?;
    host.set("md5", Func::from(|text: String| display::hex(&Md5::digest(text))))?;
    host.set("size", Func::from(|value: JsValue| from_js(&value).map(|value| value.size())))?;
    host.set("compare", Func::from(order))
}

fn fail(ctx: Ctx, code: i32, message: String) -> Result<()> {
    Err(throw(&ctx, error!(code, "{message}")))
}

fn order(a: JsValue, b: JsValue) -> Result<i32> {
    Ok(compare(from_js(&a)?, from_js(&b)?, None) as i32)
}
