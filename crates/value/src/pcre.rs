//! PCRE2, with searches that can be stopped. The `pcre2` crate offers neither its limits nor its callouts.
//!
//! PCRE2 counts its steps afresh at each place where a match may start, so its own limit lets one search run for
//! hours. A search therefore first gets a small share of steps for each place. If that is not enough, or the text
//! is long, it runs as a second program, which reports each step to the operation's [`Context`].
//!
//! Machine code and the interpreter count steps differently. mongod interprets, so only the interpreter may decide
//! that a search is past mongod's limits.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use pcre2_sys as sys;

use crate::{Code, Context, Error, Result, error};

/// The code of a search that is past its limits.
pub const GAVE_UP: Code = Code(51156);

/// mongod's limits.
const STEPS_PER_START: usize = 200_000;
const DEPTH: u32 = 4000;

const UNWATCHED_STEPS: usize = 1 << 22;
/// One step can run over all the rest of the text.
const UNWATCHED_TEXT: usize = 32 << 10;
const UNWATCHED_MEMORY: usize = 1 << 20;
/// For the places that a search may have to go back to.
const MEMORY_LIMIT: usize = 256 << 20;

type Callout = extern "C" fn(block: *mut c_void, data: *mut c_void) -> c_int;

unsafe extern "C" {
    // `pcre2-sys` links it, and leaves it out of its bindings.
    fn pcre2_set_callout_8(
        context: *mut sys::pcre2_match_context_8,
        callout: Callout,
        data: *mut c_void,
    ) -> c_int;
}

thread_local! {
    static SCRATCH: Scratch = Scratch::new(1);
}

pub type Groups = Vec<Option<Range<usize>>>;

pub struct Pcre {
    plain: Program,
    /// `None` if the callouts make the program too large.
    watched: OnceLock<Option<Program>>,
    pattern: Box<str>,
    options: u32,
}

impl Pcre {
    /// `options` are PCRE2's. The error is in its words.
    pub fn new(pattern: &str, options: u32) -> Result<Self, String> {
        let options = options | sys::PCRE2_UTF;
        Ok(Self {
            plain: Program::new(pattern, options)?,
            watched: OnceLock::new(),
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
            scratch.limit(STEPS_PER_START.min(UNWATCHED_STEPS >> length.max(1).ilog2()), UNWATCHED_MEMORY);
            match self.plain.run(text, start, 0, scratch) {
                sys::PCRE2_ERROR_NOMATCH => return Ok(false),
                0.. => return Ok(true),
                _ => {}
            }
        }
        self.search_watched(text, start, scratch)
    }

    #[cold]
    fn search_watched(&self, text: &str, start: usize, scratch: &Scratch) -> Result<bool> {
        let compile = || Program::new(&self.pattern, self.options | sys::PCRE2_AUTO_CALLOUT).ok();
        let program = self.watched.get_or_init(compile).as_ref().unwrap_or(&self.plain);
        // What a deep search allocates goes with these.
        let (own, mut interruption) = (Scratch::new(scratch.group_count()), None::<Error>);
        own.limit(STEPS_PER_START, MEMORY_LIMIT);
        // SAFETY: `interruption` outlives both runs, and nothing else touches it until they are over.
        unsafe { pcre2_set_callout_8(own.context, watch, (&raw mut interruption).cast()) };
        let mut outcome = program.run(text, start, 0, &own);
        if matches!(outcome, sys::PCRE2_ERROR_MATCHLIMIT | sys::PCRE2_ERROR_JIT_STACKLIMIT) {
            outcome = program.run(text, start, sys::PCRE2_NO_JIT, &own);
        }
        match outcome {
            sys::PCRE2_ERROR_NOMATCH => Ok(false),
            0.. => {
                // SAFETY: they are two allocations, with the same number of offsets.
                unsafe {
                    ptr::copy_nonoverlapping(own.offsets(), scratch.offsets(), 2 * own.group_count() as usize)
                };
                Ok(true)
            }
            code => Err(interruption.unwrap_or_else(|| {
                error!(GAVE_UP, "Error occurred while executing the regular expression: {}", describe(code))
            })),
        }
    }
}

extern "C" fn watch(_: *mut c_void, interruption: *mut c_void) -> c_int {
    let Err(error) = Context::check_current() else { return 0 };
    // SAFETY: it is the pointer that `search_watched` gave.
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

    fn group_count(&self) -> u32 {
        // SAFETY: the data is live.
        unsafe { sys::pcre2_get_ovector_count_8(self.data) }
    }

    fn offsets(&self) -> *mut usize {
        // SAFETY: the data is live.
        unsafe { sys::pcre2_get_ovector_pointer_8(self.data) }
    }

    /// Only after a match of a program with as many groups.
    fn groups(&self) -> Groups {
        // SAFETY: a match sets both offsets of each of the program's groups.
        let offsets = unsafe { std::slice::from_raw_parts(self.offsets(), 2 * self.group_count() as usize) };
        offsets.chunks(2).map(|ends| (ends[0] != sys::PCRE2_UNSET).then(|| ends[0]..ends[1])).collect()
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
}
