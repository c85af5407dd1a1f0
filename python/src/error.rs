//! The runtime's errors as Python exceptions. Making one needs no GIL.

use std::fmt::Display;

use onceward::{AnswerError, Error};
use pyo3::{PyErr, import_exception};

import_exception!(onceward._errors, Conflict);
import_exception!(onceward._errors, Forbidden);
import_exception!(onceward._errors, InvalidInput);
import_exception!(onceward._errors, NotFound);
import_exception!(onceward._errors, OncewardError);
import_exception!(onceward._errors, QueueFull);
import_exception!(onceward._errors, Unavailable);
import_exception!(onceward._errors, UsageError);

pub(crate) fn misuse(fault: impl Display) -> PyErr {
    UsageError::new_err(fault.to_string())
}

pub(crate) fn from_runtime(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::UnknownAction
        | Error::UnknownAgent(_)
        | Error::UnknownEffect
        | Error::UnknownThread
        | Error::Answer(AnswerError::UnknownRequest) => NotFound::new_err(message),
        Error::InvalidInput(_)
        | Error::UnknownModel(_)
        | Error::UnknownTool(_)
        | Error::Answer(AnswerError::Invalid(_)) => InvalidInput::new_err(message),
        Error::Answer(AnswerError::Forbidden(_)) => Forbidden::new_err(message),
        Error::Answer(_)
        | Error::Busy
        | Error::CannotRetry(_)
        | Error::CannotUndo(_)
        | Error::ChildThread(_)
        | Error::EffectOpen
        | Error::KeyReused
        | Error::NameTaken
        | Error::NotDone => Conflict::new_err(message),
        Error::QueueFull => QueueFull::new_err(message),
        Error::Store(fault) if fault.is_transient() => Unavailable::new_err(message),
        _ => OncewardError::new_err(message),
    }
}
