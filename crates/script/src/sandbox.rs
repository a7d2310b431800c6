//! The JavaScript of one command: its functions share globals with each other and with nothing else.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pulkdb_value::{Code, Context, Document, Error, Reservation, Result, Str, Value, ensure, error};
use rquickjs::function::{Func, Rest, This};
use rquickjs::{Coerced, Ctx, Function, Persistent, Runtime, Value as JsValue};
use unicode_normalization::UnicodeNormalization;

use crate::allocator::{Owner, Watchful};
use crate::pace::Pace;
use crate::{Dialect, Engine, compiler, from_js, throw, to_js};

pub(crate) const PRELUDE: &str = concat!(include_str!("../js/stoppable.js"), include_str!("../js/server.js"));
/// For one call of one function, as in mongod.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// For what one document emits.
const EMIT_LIMIT: usize = 100 * 1024 * 1024;
const SLEEP_SLICE: Duration = Duration::from_millis(10);

/// Runs functions given as source text, compiling each once. The engine starts at the first call, and
/// clones share it.
///
/// Source that is not a function is the body of one, which returns its last expression.
#[derive(Clone, Default)]
pub struct Sandbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    globals: Document,
    running: Mutex<Option<Running>>,
}

/// Fields drop in order, and the engine must outlive its values.
struct Running {
    functions: HashMap<Str, Persistent<Function<'static>>>,
    engine: Engine,
    call: Rc<Call>,
}

// SAFETY: every `Rc` and pointer of the engine is reachable only through this value, so they all change
// threads together, and the mutex around it keeps two threads from using them at once.
unsafe impl Send for Running {}

/// The state of the call in progress, which native functions and the interrupt handler share.
struct Call {
    /// Null between calls.
    cx: Cell<*const Context>,
    /// Likewise.
    owner: Owner,
    started: Cell<Instant>,
    /// Why the call was interrupted.
    interruption: RefCell<Option<Error>>,
    /// `None` unless a map function is running.
    emitted: RefCell<Option<Emitted>>,
}

#[derive(Default)]
struct Emitted {
    pairs: Vec<(Value, Value)>,
    size: usize,
    reservation: Reservation,
}

impl Sandbox {
    /// Each field of `globals` becomes a global variable.
    pub fn with_globals(globals: Document) -> Self {
        Self(Arc::new(Shared { globals, running: Mutex::default() }))
    }

    /// Reports a syntax error without running the function.
    pub fn compile(&self, source: &Str, cx: &Context) -> Result<()> {
        self.run(source, cx, |_, _| Ok(()))
    }

    /// A function that returns nothing gives null.
    pub fn call(&self, source: &Str, arguments: &[Value], cx: &Context) -> Result<Value> {
        self.run(source, cx, |function, _| {
            let ctx = function.ctx();
            let arguments =
                arguments.iter().map(|argument| to_js(ctx, argument)).collect::<rquickjs::Result<_>>()?;
            let result =
                from_js(&function.call((This(rquickjs::Object::new(ctx.clone())), Rest(arguments)))?)?;
            Ok(if result.is_nullish() { Value::Null } else { result })
        })
    }

    /// `$where`: whether the function's result is truthy with `document` as `this` and as `obj`.
    pub fn matches(&self, source: &Str, document: &Document, cx: &Context) -> Result<bool> {
        self.run(source, cx, |function, _| {
            let this = to_js(function.ctx(), &document.clone().into())?;
            function.ctx().globals().set("obj", this.clone())?;
            Ok(function.call::<_, Coerced<bool>>((This(this),))?.0)
        })
    }

    /// `mapReduce`: the keys and values that the function emits with `document` as `this`.
    pub fn map(&self, source: &Str, document: &Document, cx: &Context) -> Result<Vec<(Value, Value)>> {
        self.run(source, cx, |function, call| {
            let this = to_js(function.ctx(), &document.clone().into())?;
            call.emitted.replace(Some(Default::default()));
            let outcome = function.call::<_, ()>((This(this),));
            let pairs = call.emitted.take().unwrap_or_default().pairs;
            outcome.map(|()| pairs)
        })
    }

    fn run<T>(
        &self,
        source: &Str,
        cx: &Context,
        work: impl for<'js> FnOnce(Function<'js>, &Call) -> rquickjs::Result<T>,
    ) -> Result<T> {
        // The engine's built-in functions can run long between two calls of the interrupt handler.
        let mut running = cx.blocking(|| self.0.running.lock());
        let first = running.is_none();
        let Running { functions, engine, call } = match &mut *running {
            Some(running) => running,
            none => none.insert(Running::start()?),
        };
        let _lent = call.lend(cx);
        let outcome = engine.run(|ctx| {
            call.owner.set(Some(ctx.as_raw()));
            for (name, value) in self.0.globals.iter().take_while(|_| first) {
                ctx.globals().set(name, to_js(ctx, &value)?)?;
            }
            let function = match functions.get(source) {
                Some(function) => function.clone().restore(ctx)?,
                None => {
                    let function: Function = to_js(ctx, &Value::Code(source.clone()))?.get()?;
                    functions.insert(source.clone(), Persistent::save(ctx, function.clone()));
                    function
                }
            };
            work(function, call)
        });
        call.interruption.take().map_or(outcome, Err)
    }
}

impl Running {
    fn start() -> Result<Self> {
        let call = Rc::new(Call {
            cx: Cell::new(ptr::null()),
            owner: Owner::default(),
            started: Cell::new(Instant::now()),
            interruption: RefCell::default(),
            emitted: RefCell::default(),
        });
        let [allocating, sleeping, emitting, watching] = [(); 4].map(|()| call.clone());
        let runtime = Runtime::new_with_alloc(Watchful::new(call.owner.clone(), move |room: Result<()>| {
            room.map_err(|shortage| allocating.interruption.replace(Some(shortage))).is_ok()
                && allocating.check().is_ok()
        }));
        let watch = |context: &rquickjs::Context| {
            compiler::watch(context);
            let mut pace = Pace::new(context.as_raw());
            // SAFETY: this is the handler, and it runs only for the engine's one context.
            let must_stop =
                move || unsafe { pace.must_stop(|| watching.check().is_err()) } || watching.is_interrupted();
            context.runtime().set_interrupt_handler(Some(Box::new(must_stop)));
        };
        let engine = Engine::start_in(runtime, watch, Dialect::Server, PRELUDE, |host| {
            host.set("normalize", Func::from(normalize))?;
            host.set(
                "sleep",
                Func::from(move |ctx: Ctx, millis: f64| {
                    sleeping.sleep(millis).map_err(|error| throw(&ctx, error))
                }),
            )?;
            host.set(
                "emit",
                Func::from(move |ctx: Ctx, arguments: Rest<JsValue>| {
                    let arguments = arguments.iter().map(from_js).collect::<rquickjs::Result<_>>()?;
                    emitting.emit(arguments).map_err(|error| throw(&ctx, error))
                }),
            )
        })?;
        Ok(Self { functions: HashMap::new(), engine, call })
    }
}

/// QuickJS's own takes time in the square of a run of combining marks.
fn normalize(text: String, form: String) -> String {
    match &*form {
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => text.nfc().collect(),
    }
}

/// Takes the context back from a [`Call`] before its borrow ends, also during a panic.
struct Lent<'a>(&'a Call);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.cx.set(ptr::null());
        self.0.owner.set(None);
    }
}

impl Call {
    fn lend<'a>(&'a self, cx: &'a Context) -> Lent<'a> {
        self.cx.set(cx);
        self.started.set(Instant::now());
        Lent(self)
    }

    fn check(&self) -> Result<()> {
        let earlier = self.interruption.take().map_or(Ok(()), Err);
        // SAFETY: the pointer is set only while a `Lent` borrows the context. QuickJS takes only `'static`
        // callbacks, so they cannot hold the borrow themselves.
        let cx = unsafe { self.cx.get().as_ref() };
        let outcome = earlier.and_then(|()| cx.map_or(Ok(()), Context::check_now)).and_then(|()| {
            ensure!(
                self.started.get().elapsed() < TIME_LIMIT,
                Code::Interrupted,
                "JavaScript execution terminated"
            );
            Ok(())
        });
        outcome.inspect_err(|error| _ = self.interruption.replace(Some(error.clone())))
    }

    fn is_interrupted(&self) -> bool {
        self.interruption.borrow().is_some()
    }

    fn sleep(&self, millis: f64) -> Result<()> {
        let (start, length) = (Instant::now(), Duration::from_millis(millis as u64));
        while let Some(left) = length.checked_sub(start.elapsed()) {
            std::thread::sleep(left.min(SLEEP_SLICE));
            self.check()?;
        }
        Ok(())
    }

    fn emit(&self, arguments: Vec<Value>) -> Result<()> {
        let mut emitted = self.emitted.borrow_mut();
        let Emitted { pairs, size, reservation } =
            emitted.as_mut().ok_or_else(|| error!(9712400, "Misplaced call to 'emit'"))?;
        let [key, value]: [Value; 2] =
            arguments.try_into().map_err(|_| error!(31220, "emit takes 2 args"))?;
        *size += key.size() + value.size() + size_of::<(Value, Value)>();
        ensure!(
            *size < EMIT_LIMIT,
            31292,
            "Size of emitted values exceeds the set size limit of {EMIT_LIMIT} bytes"
        );
        pairs.push((if key.is_nullish() { Value::Null } else { key }, value));
        reservation.set(*size)
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_value::{KillSwitch, doc};

    use super::*;

    fn call(source: &str, cx: &Context) -> Result<Value> {
        Sandbox::default().call(&source.into(), &[], cx)
    }

    fn code(source: &str, cx: &Context) -> Code {
        call(source, cx).unwrap_err().code()
    }

    #[test]
    fn a_deadline_ends_loops_sleeps_and_regexes_and_cannot_be_caught() {
        for source in [
            "for (;;) try { for (;;); } catch (e) {}",
            "try { sleep(1e9) } catch (e) {} return 1",
            "/(a+)+$/.test('a'.repeat(99) + 'b')",
            "({ get a() { for (;;); } })",
            "for (;;) new Promise(() => { for (;;); })",
            "Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)",
        ] {
            let mut cx = Context::default();
            cx.set_deadline(Some(Instant::now() + Duration::from_millis(30)));
            assert_eq!(code(source, &cx), Code::MaxTimeMSExpired, "{source}");
        }
    }

    /// Each would take many minutes.
    #[test]
    fn a_deadline_ends_built_in_functions() {
        const TEXT: &str = "var text = 'é€'.repeat(2e6), part = [text.slice(2e6), '!'].join('');";
        const HUGE: &str = "var huge = { length: 2 ** 32 - 1 }, methods = Array.prototype;";
        const LIAR: &str = "var methods = Array.prototype, reads = 0,
            liar = { get: (list, key) => key == 'length' ? reads++ % 2 * 2 ** 50 : list[key] };";
        const TWINS: &str = "var [a, b] = ['a', 'b'].map(end => ['x'.repeat(1e7), end].join('')),
            many = Array(1e5).fill(a);";
        for (setup, source) in [
            (TEXT, "text.indexOf(part)"),
            (TEXT, "text.lastIndexOf(part)"),
            (TEXT, "text.includes({ toString: () => part })"),
            (TEXT, "text.split(part)"),
            (TEXT, "text.replace(part, '')"),
            (TEXT, "text.replaceAll(part, '')"),
            (TEXT, "for (;;) try { text.toUpperCase() } catch (e) {}"),
            (HUGE, "methods.join.call({ length: 2 ** 53 - 1 }, '')"),
            (HUGE, "methods.reverse.call(huge)"),
            (HUGE, "methods.copyWithin.call(huge, 0, 1)"),
            (HUGE, "methods.sort.call(huge)"),
            (HUGE, "methods.shift.call(huge)"),
            (HUGE, "new Array(2 ** 32 - 1).slice()"),
            (HUGE, "[].concat(new Array(2 ** 32 - 1))"),
            (HUGE, "new Array(2 ** 32 - 1).flat()"),
            (HUGE, "[new Array(2 ** 32 - 1)].flat()"),
            (HUGE, "[1].flatMap(() => new Array(2 ** 32 - 1))"),
            (HUGE, "var a = []; for (var i = 0; i < 60; i++) a = [a, a]; a.flat(Infinity)"),
            (HUGE, "String.raw({ raw: { length: 2 ** 53 - 1 } })"),
            (HUGE, "JSON.stringify({}, new Array(2 ** 32 - 1))"),
            (HUGE, "JSON.stringify(Array(1e6).fill({ ...Array(3000).fill() }))"),
            (HUGE, "methods.reverse.call(Object.defineProperty(() => {}, 'length', { value: 2 ** 50 }))"),
            (HUGE, "Number.prototype.length = 2 ** 50; methods.reverse.call(1)"),
            (HUGE, "methods.keys.call(huge).drop(2 ** 32).next()"),
            (HUGE, "Math.sumPrecise(methods.keys.call(huge))"),
            (
                HUGE,
                "methods.fill.call(Object.defineProperty(new Uint8Array(), 'length', { value: 2 ** 50 }))",
            ),
            (r"var marks = '\u0301\u0323'.repeat(5e5)", "for (;;) marks.localeCompare('a')"),
            (LIAR, "for (;;) new Proxy([], liar).reverse()"),
            (LIAR, "for (;;) Proxy.revocable([], liar).proxy.reverse()"),
            (LIAR, "for (;;) methods.reverse.call(Object.create(new Proxy({}, liar)))"),
            ("var numbers = new Float32Array(2e7)", "numbers.sort()"),
            (TWINS, "many.includes(b)"),
            (TWINS, "many.lastIndexOf(b)"),
            (TWINS, "many.fill(b, 5e4).sort()"),
        ] {
            let (sandbox, mut cx) = (Sandbox::default(), Context::default());
            let (setup, source) = (format!("(0, eval)({setup:?})").into(), source.into());
            sandbox.call(&setup, &[], &cx).and_then(|_| sandbox.compile(&source, &cx)).unwrap();
            cx.set_deadline(Some(Instant::now() + Duration::from_millis(20)));
            assert_eq!(
                sandbox.call(&source, &[], &cx).unwrap_err().code(),
                Code::MaxTimeMSExpired,
                "{source}"
            );
        }
    }

    #[test]
    fn slow_steps_are_checked_long_before_ten_thousand_have_passed() {
        let (sandbox, kill) = (Sandbox::default(), Arc::new(KillSwitch::default()));
        let cx = Context::new(Some(kill.clone()), || {});
        let setup = "[a, b] = ['a', 'b'].map(end => ['x'.repeat(4e6), end].join('')), turns = 0";
        let source = "function () { for (;; turns++) a < b }".into();
        sandbox.call(&setup.into(), &[], &cx).and_then(|_| sandbox.compile(&source, &cx)).unwrap();
        for _ in 0..3 {
            kill.kill(Code::Interrupted);
            assert_eq!(sandbox.call(&source, &[], &cx).unwrap_err().code(), Code::Interrupted);
            kill.reset();
            let turns = sandbox.call(&"[turns, turns = 0][0]".into(), &[], &cx).unwrap();
            assert!(turns.as_f64().unwrap() < 200.0, "{turns}");
        }
    }

    #[test]
    fn stand_ins_answer_as_the_built_in_functions_do() {
        let plain = rquickjs::Context::full(&Runtime::new().unwrap()).unwrap();
        for expression in [
            "[undefined, 0, -1, NaN, '2', 1.5, Infinity].map(depth => [1, , [2, , [3, [4]]], 'ab'].flat(depth))",
            "[1, , 2].flatMap(function (n, at, all) { return [n, [at], all.length, this.k] }, { k: 5 })",
            "[].flat.call({ length: 2, 0: [1], 1: { length: 1, 0: 2 } })",
            "(class extends Array {}).of([1]).flat().constructor === Array",
            "[[1, 2, 1].lastIndexOf(1), [1, 2, 1].lastIndexOf(1, undefined), [NaN].includes(NaN), [1].indexOf(1, 1)]",
            "(long => [long, 'b', long].map((_, at, all) => all.indexOf(long, at)))('a'.repeat(2e6))",
            "[10, undefined, 'a'.repeat(2e6), , 9, 'B', null].sort().map(item => `${item}`.slice(0, 4))",
            r"['NFC', 'NFD', 'NFKC', 'NFKD', undefined].map(form => 'ﬁé\ud800a\u0301\u0323'.repeat(999).normalize(form))",
            "[[].join.call(new Uint8Array(2)), [].reverse.call({ length: 2, 0: 1 }), [].concat.call({ a: 1 }, { length: 2 }),
                (like => [].concat(like)[0] === like)({ length: 2 ** 30 })]",
            "(reads => [[].join.call({ get length() { return ++reads } }), reads])(0)",
            "[[].reverse.call(1) instanceof Number, [].join.call('ab'), [].concat.call(1, 'a', null, [[2]])[0] instanceof Number,
                [0].concat('a', null, [[2]]), new Proxy([2, 1], {}).sort(), Proxy.revocable([1], {}).proxy.concat(2)]",
            "[...Object.defineProperty(Float32Array.of(NaN, 1, 0, -0, NaN, -1), 'length', { value: 2 ** 30 }).sort()]
                .map(number => `${1 / number}`)",
            "[[...[1, 2, 3].values().drop('2')], [...[1].values().drop(Infinity)], Math.sumPrecise([1e20, 0.5, -1e20])]",
            r"['a', 'B', 'e\u0301', '\u00e9', 5].map(text => '\u00e9'.localeCompare(text))",
            "[[3, 20, 1].toSorted(), [3, 20, 1].sort((a, b) => a - b)]",
            "[String.raw`a\\n${1}b`, JSON.stringify({ a: 1, b: 2 }, ['b'], 1)]",
        ] {
            let source = format!("JSON.stringify({expression})");
            let expected = plain.with(|ctx| ctx.eval::<String, _>(&*source).unwrap());
            assert_eq!(call(&source, &Context::default()).unwrap(), expected.into(), "{expression}");
        }
    }

    #[test]
    fn a_kill_ends_a_loop() {
        let kill = Arc::new(KillSwitch::default());
        kill.kill(Code::Interrupted);
        assert_eq!(code("for (;;);", &Context::new(Some(kill), || {})), Code::Interrupted);
    }

    #[test]
    fn memory_stack_and_results_are_bounded() {
        let cx = Context::default();
        assert_eq!(
            code("var a = []; for (;;) a.push(new ArrayBuffer(1e8))", &cx),
            Code::JSInterpreterFailure
        );
        assert_eq!(code("function f() { return f() }", &cx), Code::JSInterpreterFailure);
        let long = call("eval(' '.repeat(3e6))", &cx).unwrap_err();
        assert!(long.message().contains("source code may have 1 MB at most"), "{long}");
        assert_eq!(call("function () { var a = 1; return eval('a + 1') }", &cx).unwrap(), Value::Double(2.0));
        assert_eq!(code("var a = {}; a.a = a; return a", &cx), Code(17279));
        assert_eq!(
            code("var a = 'x'.repeat(1e6); for (var i = 0; i < 99; i++) a = [a, a]; return a", &cx),
            Code(17260)
        );
    }

    #[test]
    fn nothing_outside_is_reachable() {
        let names =
            "[typeof require, typeof load, typeof std, typeof os, typeof process, typeof host, typeof db]";
        assert_eq!(
            call(&format!("{names}.every(type => type == 'undefined')"), &Context::default()).unwrap(),
            true.into()
        );
    }

    #[test]
    fn globals_follow_a_sandbox_across_threads_and_reach_no_other() {
        let count = |sandbox: &Sandbox| sandbox.call(&"++n".into(), &[], &Context::default());
        let sandbox = Sandbox::with_globals(doc! { "n": 1 });
        assert_eq!(count(&sandbox).unwrap(), Value::Double(2.0));
        assert_eq!(std::thread::spawn(move || count(&sandbox)).join().unwrap().unwrap(), Value::Double(3.0));
        assert_eq!(count(&Sandbox::default()).unwrap_err().code(), Code::JSInterpreterFailure);
    }
}
