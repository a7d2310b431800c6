//! PCRE2, with searches that can be stopped. The `pcre2` crate offers neither its limits nor its callouts.
//!
//! PCRE2 counts its steps afresh at each place where a match may start, so its own limit lets one search run for
//! hours. A search therefore first gets a small share of steps for each place. If that is not enough, or the text
//! is long, it runs as a second program, which reports each step to the operation's [`Context`].
//!
//! Machine code and the interpreter count steps differently. mongod interprets, so only the interpreter may decide
//! that a search is past mongod's limits.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use pcre2_sys as sys;

use crate::{Code, Context, Error, Result, callouts, error};

/// The code of a search that is past its limits.
pub const GAVE_UP: Code = Code(51156);

/// mongod's limits.
const STEPS_PER_START: usize = 200_000;
const DEPTH: u32 = 4000;

const UNWATCHED_STEPS: usize = 1 << 22;
const UNWATCHED_TEXT: usize = 32 << 10;
/// Bounds the steps times the length of the text, for a pattern in which one step can run over all the rest of it.
const UNWATCHED_READING: usize = 1 << 28;
const UNWATCHED_MEMORY: usize = 1 << 20;
/// For the places that a search may have to go back to.
const MEMORY_LIMIT: usize = 256 << 20;

type Callout = extern "C" fn(block: *mut c_void, data: *mut c_void) -> c_int;
type Visit = extern "C" fn(callout: &FoundCallout, data: *mut c_void) -> c_int;

unsafe extern "C" {
    // `pcre2-sys` links these, and leaves them out of its bindings.
    fn pcre2_set_callout_8(
        context: *mut sys::pcre2_match_context_8,
        callout: Callout,
        data: *mut c_void,
    ) -> c_int;
    fn pcre2_callout_enumerate_8(code: *const sys::pcre2_code_8, visit: Visit, data: *mut c_void) -> c_int;
}

/// The first fields of `pcre2_callout_enumerate_block`.
#[repr(C)]
struct FoundCallout {
    version: u32,
    pattern_position: usize,
}

thread_local! {
    static SCRATCH: Scratch = Scratch::new(1);
}

pub type Groups = Vec<Option<Range<usize>>>;

enum Watched {
    /// With a callout after each repeat, or more.
    Fully(Program, Callout),
    /// With too few callouts, or none, so that only a thread of its own can be left behind in time.
    Partly(Arc<Program>),
}

pub struct Pcre {
    plain: Arc<Program>,
    watched: OnceLock<Watched>,
    has_repeats: bool,
    pattern: Box<str>,
    options: u32,
}

impl Pcre {
    /// `options` are PCRE2's. The error is in its words.
    pub fn new(pattern: &str, options: u32) -> Result<Self, String> {
        let options = options | sys::PCRE2_UTF | sys::PCRE2_USE_OFFSET_LIMIT;
        Ok(Self {
            plain: Program::new(pattern, options)?.into(),
            watched: OnceLock::new(),
            has_repeats: pattern.contains(['*', '+', '{']),
            pattern: pattern.into(),
            options,
        })
    }

    pub fn size(&self) -> usize {
        self.plain.size()
    }

    #[inline]
    pub fn is_match(&self, text: &str) -> Result<bool> {
        SCRATCH.with(|scratch| self.search(text, 0, scratch))
    }

    /// The first match at or after `start`: the whole match's byte range, then each group's.
    pub fn captures(&self, text: &str, start: usize) -> Result<Option<Groups>> {
        let scratch = Scratch::new(self.plain.group_count() + 1);
        Ok((text.is_char_boundary(start) && self.search(text, start, &scratch)?).then(|| scratch.groups()))
    }

    #[inline]
    fn search(&self, text: &str, start: usize, scratch: &Scratch) -> Result<bool> {
        let length = text.len() - start;
        if length <= UNWATCHED_TEXT {
            let scale = length.max(1).ilog2();
            let steps = STEPS_PER_START.min(UNWATCHED_STEPS >> scale);
            let at_once =
                if self.has_repeats { steps.min(UNWATCHED_READING >> (2 * scale)).max(1) } else { steps };
            scratch.limit(at_once, UNWATCHED_MEMORY);
            let mut outcome = self.plain.run(text, start, 0, scratch);
            if outcome == sys::PCRE2_ERROR_MATCHLIMIT && at_once < steps {
                outcome = self.search_in_stretches(text, start, steps, scratch)?;
            }
            match outcome {
                sys::PCRE2_ERROR_NOMATCH => return Ok(false),
                0.. => return Ok(true),
                _ => {}
            }
        }
        self.search_watched(text, start, scratch)
    }

    /// Tries a stretch of the places where a match may start at a time, with a check before each.
    #[cold]
    fn search_in_stretches(
        &self,
        text: &str,
        mut start: usize,
        steps: usize,
        scratch: &Scratch,
    ) -> Result<c_int> {
        // These depend on where a search began, or decide where it goes on.
        if self.pattern.contains("\\G") || self.pattern.contains("(*") {
            return Ok(sys::PCRE2_ERROR_MATCHLIMIT);
        }
        let places = (2 * UNWATCHED_READING / (steps * (text.len() - start).max(1))).max(1);
        scratch.limit(steps, UNWATCHED_MEMORY);
        loop {
            Context::with_current(Context::check_now)?;
            let last = text.ceil_char_boundary(start + places);
            scratch.set_last_start(last);
            let outcome = self.plain.run(text, start, 0, scratch);
            scratch.set_last_start(sys::PCRE2_UNSET);
            if outcome != sys::PCRE2_ERROR_NOMATCH || last == text.len() {
                return Ok(outcome);
            }
            start = last;
        }
    }

    #[cold]
    fn search_watched(&self, text: &str, start: usize, scratch: &Scratch) -> Result<bool> {
        let groups = scratch.group_count();
        let found = match self.watched.get_or_init(|| self.compile_watched()) {
            Watched::Fully(program, callout) => program.run_watched(text, start, groups, *callout)?,
            Watched::Partly(program) => {
                let (program, text) = (program.clone(), text.to_owned());
                let search = move || program.run_watched(&text, start, groups, watch_closely);
                Context::with_current(|cx| cx.await_thread(search))??
            }
        };
        // SAFETY: they are two allocations, with the same number of offsets.
        let keep =
            |offsets: Vec<usize>| unsafe { scratch.offsets().copy_from(offsets.as_ptr(), offsets.len()) };
        Ok(found.map(keep).is_some())
    }

    /// A program may take 64 KB, so a large one gets as many callouts as fit.
    fn compile_watched(&self) -> Watched {
        if let Ok(program) = Program::new(&self.pattern, self.options | sys::PCRE2_AUTO_CALLOUT) {
            return Watched::Fully(program, watch);
        }
        let places = callouts::places(&self.pattern);
        let compile = |halvings: u32| {
            let (marked, ends) =
                callouts::insert(&self.pattern, places.iter().copied().step_by(1 << halvings));
            let program = Program::new(&marked, self.options).ok()?;
            let found = program.callout_ends();
            ends.iter().all(|end| found.contains(end)).then_some(program)
        };
        match compile(0) {
            Some(program) => Watched::Fully(program, watch_closely),
            None => {
                let sparse = (1..=places.len().ilog2() + 1).find_map(compile);
                Watched::Partly(sparse.map_or_else(|| self.plain.clone(), Arc::new))
            }
        }
    }
}

extern "C" fn watch(_: *mut c_void, interruption: *mut c_void) -> c_int {
    report(Context::check_current(), interruption)
}

/// For callouts that are far apart.
extern "C" fn watch_closely(_: *mut c_void, interruption: *mut c_void) -> c_int {
    report(Context::with_current(Context::check_now), interruption)
}

fn report(outcome: Result<()>, interruption: *mut c_void) -> c_int {
    let Err(error) = outcome else { return 0 };
    // SAFETY: it is the pointer that `run_watched` gave.
    unsafe { *interruption.cast::<Option<Error>>() = Some(error) };
    sys::PCRE2_ERROR_CALLOUT
}

/// PCRE2 may read at the address of an empty text, which in Rust need not be mapped.
#[inline]
fn readable(text: &str) -> *const u8 {
    if text.is_empty() { c"".as_ptr().cast() } else { text.as_ptr() }
}

fn describe(code: c_int) -> String {
    let mut words = [0; 256];
    // SAFETY: the length is that of the buffer.
    let length = unsafe { sys::pcre2_get_error_message_8(code, words.as_mut_ptr(), words.len()) };
    String::from_utf8_lossy(&words[..length.max(0) as usize]).into_owned()
}

struct Program(NonNull<sys::pcre2_code_8>);

// SAFETY: PCRE2 only reads a program once it is compiled, and allows that from many threads.
unsafe impl Send for Program {}
unsafe impl Sync for Program {}

impl Program {
    fn new(pattern: &str, options: u32) -> Result<Self, String> {
        let (mut fault, mut offset) = (0, 0);
        // SAFETY: the pattern is readable for its length, and a null context stands for the default.
        let code = unsafe {
            sys::pcre2_compile_8(
                readable(pattern),
                pattern.len(),
                options,
                &mut fault,
                &mut offset,
                ptr::null_mut(),
            )
        };
        let code = NonNull::new(code).ok_or_else(|| describe(fault))?;
        // SAFETY: no other thread has the program yet. If this fails, the program is interpreted.
        unsafe { sys::pcre2_jit_compile_8(code.as_ptr(), sys::PCRE2_JIT_COMPLETE) };
        Ok(Self(code))
    }

    /// The bytes of its two forms.
    fn size(&self) -> usize {
        let size = |item| {
            let mut size = 0_usize;
            // SAFETY: both items are a `usize`.
            unsafe { sys::pcre2_pattern_info_8(self.0.as_ptr(), item, (&raw mut size).cast()) };
            size
        };
        size(sys::PCRE2_INFO_SIZE) + size(sys::PCRE2_INFO_JITSIZE)
    }

    fn group_count(&self) -> u32 {
        let mut count = 0_u32;
        // SAFETY: this item is a `u32`.
        unsafe {
            sys::pcre2_pattern_info_8(self.0.as_ptr(), sys::PCRE2_INFO_CAPTURECOUNT, (&raw mut count).cast())
        };
        count
    }

    /// The offset in the pattern just past each callout.
    fn callout_ends(&self) -> HashSet<usize> {
        extern "C" fn note(callout: &FoundCallout, ends: *mut c_void) -> c_int {
            // SAFETY: it is the pointer given below.
            unsafe { (*ends.cast::<HashSet<usize>>()).insert(callout.pattern_position) };
            0
        }
        let mut ends = HashSet::new();
        // SAFETY: the program is live, and `ends` outlives the call.
        unsafe { pcre2_callout_enumerate_8(self.0.as_ptr(), note, (&raw mut ends).cast()) };
        ends
    }

    /// The offsets of a match's groups.
    fn run_watched(
        &self,
        text: &str,
        start: usize,
        groups: u32,
        callout: Callout,
    ) -> Result<Option<Vec<usize>>> {
        // What a deep search allocates goes with these.
        let (own, mut interruption) = (Scratch::new(groups), None::<Error>);
        own.limit(STEPS_PER_START, MEMORY_LIMIT);
        // SAFETY: `interruption` outlives both runs, and nothing else touches it until they are over.
        unsafe { pcre2_set_callout_8(own.context, callout, (&raw mut interruption).cast()) };
        let mut outcome = self.run(text, start, 0, &own);
        if matches!(outcome, sys::PCRE2_ERROR_MATCHLIMIT | sys::PCRE2_ERROR_JIT_STACKLIMIT) {
            outcome = self.run(text, start, sys::PCRE2_NO_JIT, &own);
        }
        match outcome {
            sys::PCRE2_ERROR_NOMATCH => Ok(None),
            0.. => Ok(Some(own.found().to_vec())),
            code => Err(interruption.unwrap_or_else(|| {
                error!(GAVE_UP, "Error occurred while executing the regular expression: {}", describe(code))
            })),
        }
    }

    /// `start` is at a character.
    #[inline]
    fn run(&self, text: &str, start: usize, options: u32, scratch: &Scratch) -> c_int {
        // SAFETY: a `str` needs no check of its UTF-8, and a scratch never leaves its thread.
        unsafe {
            sys::pcre2_match_8(
                self.0.as_ptr(),
                readable(text),
                text.len(),
                start,
                options | sys::PCRE2_NO_UTF_CHECK,
                scratch.data,
                scratch.context,
            )
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it is this value's own.
        unsafe { sys::pcre2_code_free_8(self.0.as_ptr()) }
    }
}

/// A search's limits, and room for what it finds. Neither pointer is null.
struct Scratch {
    data: *mut sys::pcre2_match_data_8,
    context: *mut sys::pcre2_match_context_8,
}

impl Scratch {
    fn new(groups: u32) -> Self {
        // SAFETY: a null context stands for `malloc`.
        let (data, context) = unsafe {
            (
                sys::pcre2_match_data_create_8(groups, ptr::null_mut()),
                sys::pcre2_match_context_create_8(ptr::null_mut()),
            )
        };
        assert!(!data.is_null() && !context.is_null(), "no memory for a regular expression");
        // SAFETY: the context is live.
        unsafe { sys::pcre2_set_depth_limit_8(context, DEPTH) };
        Self { data, context }
    }

    #[inline]
    fn limit(&self, steps_per_start: usize, bytes: usize) {
        // SAFETY: the context is live, and no search is using it.
        unsafe {
            sys::pcre2_set_match_limit_8(self.context, steps_per_start as u32);
            sys::pcre2_set_heap_limit_8(self.context, (bytes >> 10) as u32);
        }
    }

    fn set_last_start(&self, offset: usize) {
        // SAFETY: the context is live, and no search is using it.
        unsafe { sys::pcre2_set_offset_limit_8(self.context, offset) };
    }

    fn group_count(&self) -> u32 {
        // SAFETY: the data is live.
        unsafe { sys::pcre2_get_ovector_count_8(self.data) }
    }

    fn offsets(&self) -> *mut usize {
        // SAFETY: the data is live.
        unsafe { sys::pcre2_get_ovector_pointer_8(self.data) }
    }

    /// Only after a match of a program with as many groups, or more.
    fn found(&self) -> &[usize] {
        // SAFETY: a match sets both offsets of each of the program's groups.
        unsafe { std::slice::from_raw_parts(self.offsets(), 2 * self.group_count() as usize) }
    }

    fn groups(&self) -> Groups {
        self.found().chunks(2).map(|ends| (ends[0] != sys::PCRE2_UNSET).then(|| ends[0]..ends[1])).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: they are this value's own.
        unsafe {
            sys::pcre2_match_data_free_8(self.data);
            sys::pcre2_match_context_free_8(self.context);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_searching_finds_the_same_groups() {
        let pcre = Pcre::new("é((a)|b)*(x)?c", 0).unwrap();
        // Unwatched; out of stack, and so interpreted; too long to try unwatched.
        for (before, length) in [(1, 2), (1, 1500), (200_000, 2)] {
            let text = format!("{}é{}c", "-".repeat(before), "ab".repeat(length / 2));
            let end = text.len();
            let groups = vec![Some(before..end), Some(end - 2..end - 1), Some(end - 3..end - 2), None];
            assert_eq!(pcre.captures(&text, 0).unwrap(), Some(groups));
            assert!(pcre.is_match(&text).unwrap());
            assert_eq!(
                [before + 1, before + 2].map(|start| pcre.captures(&text, start).unwrap()),
                [None, None]
            );
        }
    }

    #[test]
    fn a_search_in_stretches_finds_what_a_watched_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let patterns = [
            r"(\w+\s){2}é€",
            r"(?<=é )a+ +é",
            r".*€€€a",
            r"(?m)^a+€$",
            r"^a*€",
            r"\ba*€{3}",
            r"€*$",
            r"a+x|$",
        ];
        for pattern in patterns.repeat(20) {
            let pcre = Pcre::new(pattern, 0).unwrap();
            let scratch = Scratch::new(pcre.plain.group_count() + 1);
            let text = String::from_iter(
                (0..300).filter_map(|_| random.choice("aaa  é€\n".chars().collect::<Vec<_>>())),
            );
            let start = text.ceil_char_boundary(random.usize(..2));
            let found = pcre.search_in_stretches(&text, start, 100_000, &scratch).unwrap() >= 0;
            let whole = |found: bool| found.then(|| scratch.groups().swap_remove(0));
            assert_eq!(
                whole(found),
                whole(pcre.search_watched(&text, start, &scratch).unwrap()),
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_pattern_too_large_for_all_callouts_matches_the_same_and_stops() {
        let words = String::from_iter((0..3000).map(|n| format!("|w{n}"))) + &"|x+y".repeat(2000);
        let text = format!("{}(aab", "-".repeat(40_000));
        // In the last, a comment hides from a rough reading that the `+` is in a class.
        for start in ["[(+](a+)b", "(*UTF)\\Q(\\E(a{2,})b", "(?x)#\\Q\n[\\E(+(](a* ) b"] {
            let pcre = Pcre::new(&format!("{start}{words}"), 0).unwrap();
            assert!(Program::new(&pcre.pattern, sys::PCRE2_AUTO_CALLOUT).is_err());
            assert_eq!(
                pcre.captures(&text, 0).unwrap(),
                Some(vec![Some(40_000..40_004), Some(40_001..40_003)])
            );
            assert!(!pcre.is_match(&text.replace('(', "C")).unwrap(), "{start}");
            let mut cx = Context::default();
            cx.set_deadline(Some(cx.started()));
            let _current = cx.enter();
            assert_eq!(pcre.is_match(&text).unwrap_err().code(), Code::MaxTimeMSExpired, "{start}");
        }
    }

    #[test]
    fn a_pattern_with_no_room_for_a_callout_matches_and_stops() {
        let pattern = |length: usize| format!(r"(a+)+!|\Gx{}{}", "[a-y]".repeat(1950), "z".repeat(length));
        let longest =
            Vec::from_iter(0..2000).partition_point(|length| Pcre::new(&pattern(*length), 0).is_ok()) - 1;
        let pcre = Pcre::new(&pattern(longest), 0).unwrap();
        assert!(
            matches!(pcre.compile_watched(), Watched::Partly(program) if Arc::ptr_eq(&program, &pcre.plain))
        );
        let text = "-".repeat(40_000) + "aa!";
        assert_eq!(pcre.captures(&text, 0).unwrap(), Some(vec![Some(40_000..40_003), Some(40_000..40_002)]));
        let mut cx = Context::default();
        cx.set_deadline(Some(std::time::Instant::now() + std::time::Duration::from_millis(20)));
        let _current = cx.enter();
        let hard = format!("{}b", "a".repeat(15)).repeat(5000);
        assert_eq!(pcre.is_match(&hard).unwrap_err().code(), Code::MaxTimeMSExpired);
    }
}
