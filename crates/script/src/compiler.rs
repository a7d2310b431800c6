//! Tells when QuickJS compiles, and bounds what it is given.
//!
//! Its compiler goes on with half a program when a block of memory is refused, and crashes. All source reaches
//! it through one pointer in the engine's context, for which there is no setter, so that is replaced in place.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use rquickjs::qjs::{self, JSContext, JSValue};

use crate::pace::{ask_at_next_step, find_field};

const MAX_SOURCE: usize = 1 << 20;

/// Takes `this`, the source and its length, the file, the line, flags and the scope. It compiles and then runs.
type Evaluate = unsafe extern "C" fn(
    *mut JSContext,
    JSValue,
    *const c_char,
    usize,
    *const c_char,
    c_int,
    c_int,
    c_int,
) -> JSValue;

static EVALUATE: OnceLock<Evaluate> = OnceLock::new();

thread_local!(static IS_COMPILING: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_at_work() -> bool {
    IS_COMPILING.get()
}

/// Says that a script is running, so its compilation is over.
pub(crate) fn ended() {
    IS_COMPILING.set(false);
}

/// The pointer is the field before the context's opaque one, which is found by its value.
pub(crate) fn watch(context: &rquickjs::Context) {
    let context = context.as_raw();
    // SAFETY: the context is alive, and no script is running in it. The tests fail if an upgrade of QuickJS
    // changes these two fields.
    unsafe {
        if let Some(at) = find_field(context, qjs::JS_GetContextOpaque(context.as_ptr())) {
            let pointer = context.cast::<Evaluate>().add(at - 1);
            EVALUATE.get_or_init(|| pointer.read());
            pointer.write(evaluate);
        }
    }
}

unsafe extern "C" fn evaluate(
    context: *mut JSContext,
    this: JSValue,
    source: *const c_char,
    len: usize,
    file: *const c_char,
    line: c_int,
    flags: c_int,
    scope: c_int,
) -> JSValue {
    let Some(evaluate) = EVALUATE.get().filter(|_| len <= MAX_SOURCE) else {
        let limit = (MAX_SOURCE >> 20) as c_int;
        // SAFETY: the context is alive, and the format takes one int.
        return unsafe {
            qjs::JS_ThrowRangeError(context, c"source code may have %d MB at most".as_ptr(), limit)
        };
    };
    // SAFETY: QuickJS calls this on the context's thread, with the arguments that it meant for `evaluate`.
    let outcome = unsafe {
        IS_COMPILING.set(ask_at_next_step(context));
        evaluate(context, this, source, len, file, line, flags, scope)
    };
    ended();
    outcome
}
