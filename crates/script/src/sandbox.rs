//! The JavaScript of one command: its functions share globals with each other and with nothing else.

use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use pulkdb_value::{Array, Context, Document, Result, Str, ToValueRef, Value, array};

use crate::channel::{Head, broken};
use crate::protocol::request;
use crate::worker::{Answers, Worker};

/// What a function is given, and what comes of it.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Usage {
    /// An array of arguments. A function that returns nothing gives null.
    Call = request::CALL,
    /// `$where`: a document as `this` and as `obj`. It gives whether the result is truthy.
    Match = request::MATCH,
    /// `mapReduce`: a document as `this`. It gives an array of the `{k, v}` that the function emits.
    Map = request::MAP,
}

/// Runs functions given as source text, compiling each once. It takes a process at the first call, and
/// clones share it.
///
/// Source that is not a function is the body of one, which returns its last expression.
#[derive(Clone, Default)]
pub struct Sandbox(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    globals: Document,
    functions: IndexSet<Str, foldhash::fast::RandomState>,
    /// One that is stopped or fails is replaced, for the next statement of a batch of writes.
    worker: Option<Worker>,
}

impl Sandbox {
    /// Each field of `globals` becomes a global variable.
    pub fn with_globals(globals: Document) -> Self {
        let sandbox = Self::default();
        sandbox.0.lock().globals = globals;
        sandbox
    }

    /// Reports a syntax error without running the function.
    pub fn compile(&self, source: &Str, cx: &Context) -> Result<()> {
        cx.blocking(|| self.0.lock().compile(source, cx)).map(drop)
    }

    pub fn run(&self, usage: Usage, source: &Str, input: impl ToValueRef, cx: &Context) -> Result<Value> {
        only(self.ask(usage as u8, source, &array![input], cx)?)
    }

    /// The results for the first of the inputs, and for as many more as are quick. Only the last can be an error.
    pub fn run_some(
        &self,
        usage: Usage,
        source: &Str,
        inputs: &Array,
        cx: &Context,
    ) -> Result<Vec<Result<Value>>> {
        let answers = self.ask(usage as u8, source, inputs, cx)?;
        if (1..=inputs.len()).contains(&answers.len()) { Ok(answers) } else { Err(broken()) }
    }

    /// The first item is a state. With it and each array of arguments that follows, the function gives the next state.
    pub fn fold(&self, source: &Str, items: &Array, cx: &Context) -> Result<Value> {
        only(self.ask(request::FOLD, source, items, cx)?)
    }

    fn ask(&self, kind: u8, source: &Str, inputs: &Array, cx: &Context) -> Result<Answers> {
        cx.blocking(|| {
            let mut shared = self.0.lock();
            let number = shared.compile(source, cx)?;
            shared.ask(Head { kind, number }, inputs, cx)
        })
    }
}

fn only(mut answers: Answers) -> Result<Value> {
    answers.pop().ok_or_else(broken)?
}

impl Shared {
    /// The function's number.
    fn compile(&mut self, source: &Str, cx: &Context) -> Result<u32> {
        if let Some(number) = self.functions.get_index_of(source) {
            return Ok(number as u32);
        }
        if self.worker.is_none() && !self.globals.is_empty() {
            let globals = array![self.globals];
            only(self.ask(Head { kind: request::GLOBALS, number: 0 }, &globals, cx)?)?;
        }
        let code = array![Value::Code(source.clone())];
        only(self.ask(Head { kind: request::COMPILE, number: 0 }, &code, cx)?)?;
        Ok(self.functions.insert_full(source.clone()).0 as u32)
    }

    fn ask(&mut self, head: Head, inputs: &Array, cx: &Context) -> Result<Answers> {
        let worker = self.worker.take().map_or_else(|| Worker::hire(cx), Ok)?;
        self.worker.insert(worker).ask(head, inputs, cx).inspect_err(|_| {
            self.worker = None;
            self.functions.clear();
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use pulkdb_value::{Code, KillSwitch, Pool, doc};

    use super::*;

    fn call(source: &str, cx: &Context) -> Result<Value> {
        Sandbox::default().run(Usage::Call, &source.into(), array![], cx)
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
        ] {
            let mut cx = Context::default();
            cx.set_deadline(Some(Instant::now() + Duration::from_millis(30)));
            assert_eq!(code(source, &cx), Code::MaxTimeMSExpired, "{source}");
        }
    }

    /// QuickJS does not look up from any of these, and each would take from seconds to years.
    #[test]
    fn a_deadline_ends_the_compiler_and_built_in_functions() {
        const VARIABLES: &str =
            "var source = Array.from({ length: 6e4 }, (_, n) => `let v${n};`).join('') + 'v0;'.repeat(3e5)";
        for (setup, source) in [
            (VARIABLES, "Function(source)"),
            (VARIABLES, "eval(source)"),
            ("var text = 'é€'.repeat(2e6), part = [text.slice(2e6), '!'].join('')", "text.indexOf(part)"),
            (r"var marks = '\u0301\u0323'.repeat(5e5)", "marks.normalize()"),
            ("var bytes = new Uint8Array(1e8)", "bytes.set({ length: 1e8 })"),
            ("var number = (1n << 1000000n) - 1n", "number.toString()"),
            ("var huge = { length: 2 ** 53 - 1 }", "[].reverse.call(huge)"),
            ("var huge = { length: 2 ** 53 - 1 }", "[].fill.call(huge, 0)"),
        ] {
            let (sandbox, mut cx) = (Sandbox::default(), Context::default());
            let (setup, source) = (format!("(0, eval)({setup:?})").into(), source.into());
            sandbox
                .run(Usage::Call, &setup, array![], &cx)
                .and_then(|_| sandbox.compile(&source, &cx))
                .unwrap();
            cx.set_deadline(Some(Instant::now() + Duration::from_millis(20)));
            assert_eq!(
                sandbox.run(Usage::Call, &source, array![], &cx).unwrap_err().code(),
                Code::MaxTimeMSExpired,
                "{source}"
            );
        }
    }

    #[test]
    fn a_sandbox_outlives_an_exception_and_starts_anew_when_out_of_memory() {
        let (sandbox, cx) = (Sandbox::with_globals(doc! { "n": 1 }), Context::default());
        let call = |source: &str| {
            sandbox.run(Usage::Call, &source.into(), array![], &cx).map_err(|error| error.to_string())
        };
        assert!(call("function (").is_err() && call("n++; null.a").is_err());
        assert_eq!(call("n"), Ok(Value::Double(2.0)));
        assert_eq!(call("try { new ArrayBuffer(1e9) } catch (e) {} return 1"), Err("Out of memory".into()));
        assert_eq!(call("n"), Ok(Value::Double(1.0)));
    }

    #[test]
    fn the_heap_and_the_compiler_draw_on_the_pool_until_the_sandbox_is_dropped() {
        let pool = Pool::new(32 << 20);
        let cx = Context::default().drawing_on(&pool);
        let (_current, sandbox) = (cx.enter(), Sandbox::default());
        sandbox.run(Usage::Call, &"kept = new ArrayBuffer(2e7), 0".into(), array![], &cx).unwrap();
        assert!(pool.held() > 20_000_000);
        drop(sandbox);
        for source in ["new ArrayBuffer(4e7), 0", "Function('_=>_;'.repeat(2e5)), 0"] {
            assert_eq!(code(source, &cx), Code::ExceededMemoryLimit, "{source}");
        }
        assert_eq!(pool.held(), 0);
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
        let count =
            |sandbox: &Sandbox| sandbox.run(Usage::Call, &"++n".into(), array![], &Context::default());
        let sandbox = Sandbox::with_globals(doc! { "n": 1 });
        assert_eq!(count(&sandbox).unwrap(), Value::Double(2.0));
        assert_eq!(std::thread::spawn(move || count(&sandbox)).join().unwrap().unwrap(), Value::Double(3.0));
        assert_eq!(count(&Sandbox::default()).unwrap_err().code(), Code::JSInterpreterFailure);
    }
}
