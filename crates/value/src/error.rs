//! The one error type: MongoDB's code, message, labels and details.

use std::fmt;

use crate::{Code, Document, DocumentBuilder};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that a `Result` on a hot path stays small.
#[derive(Clone, Debug)]
pub struct Error(Box<Fields>);

#[derive(Clone, Debug)]
struct Fields {
    code: Code,
    message: String,
    labels: Vec<&'static str>,
    details: Document,
    is_shortage: bool,
}

/// Builds an [`Error`]: `error!(Code::BadValue, "unknown operator: {name}")` or `error!(16020, "...")`.
#[macro_export]
macro_rules! error {
    ($code:expr, $($message:tt)+) => {
        $crate::Error::formatted($crate::Code::from($code), format_args!($($message)+))
    };
}

/// Returns an [`error!`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Bails unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}

impl Error {
    #[cold]
    pub fn formatted(code: Code, message: fmt::Arguments) -> Self {
        Self(Box::new(Fields {
            code,
            message: fmt::format(message),
            labels: Vec::new(),
            details: Document::new(),
            is_shortage: false,
        }))
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Whether the operation was killed, ran out of time or found the server's memory taken. That says nothing
    /// about its input.
    pub fn is_interruption(&self) -> bool {
        self.0.is_shortage
            || matches!(self.code(), Code::Interrupted | Code::InterruptedAtShutdown | Code::MaxTimeMSExpired)
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn labels(&self) -> &[&'static str] {
        &self.0.labels
    }

    /// Extra fields of the reply, such as `keyPattern` or `errInfo`.
    pub fn details(&self) -> &Document {
        &self.0.details
    }

    pub fn with_code(mut self, code: impl Into<Code>) -> Self {
        self.0.code = code.into();
        self
    }

    pub(crate) fn into_shortage(mut self) -> Self {
        self.0.is_shortage = true;
        self
    }

    pub fn with_label(mut self, label: &'static str) -> Self {
        if !self.0.labels.contains(&label) {
            self.0.labels.push(label);
        }
        self
    }

    pub fn with_details(mut self, details: Document) -> Self {
        self.0.details = details;
        self
    }

    /// Prefixes the message the way mongod chains causes.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context} :: caused by :: {}", self.0.message);
        self
    }

    /// Appends `errmsg`, `code`, `codeName`, the details and the labels to a reply.
    pub fn append_to(&self, reply: &mut DocumentBuilder) {
        reply.push("errmsg", self.message()).push("code", self.code().0).push("codeName", self.code().name());
        reply.append(self.details());
        if !self.labels().is_empty() {
            reply.push("errorLabels", self.labels().iter().collect::<crate::Array>());
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}
