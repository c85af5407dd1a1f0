//! Bounds on the size of a page. One character can take 90 bytes of markup, so they count markup, not text.

use maud::{Markup, html};

/// The most markup for an entry of a list.
pub(crate) const BRIEF_BYTES: usize = 2 << 10;
/// For one message.
pub(crate) const TEXT_BYTES: usize = 64 << 10;
/// For one JSON value.
pub(crate) const VALUE_BYTES: usize = 128 << 10;
/// For all that a request asks about. Past it, the request cannot be approved here.
pub(crate) const SUBJECT_BYTES: usize = 1 << 20;
/// For a run of events or of requests.
pub(crate) const SERIES_BYTES: usize = 2 << 20;
/// For a whole page.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

/// The bytes that a part of a page may still take.
pub(crate) struct Room {
    left: usize,
    is_exceeded: bool,
}

impl Room {
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            left: bytes,
            is_exceeded: false,
        }
    }

    /// Takes these bytes if they fit. Once something has not, nothing more does.
    pub(crate) fn fits(&mut self, bytes: usize) -> bool {
        match self.left.checked_sub(bytes) {
            Some(left) if !self.is_exceeded => self.left = left,
            _ => self.is_exceeded = true,
        }
        !self.is_exceeded
    }

    pub(crate) fn left(&self) -> usize {
        self.left
    }

    /// Whether something was left out.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    /// Says so if something was left out.
    pub(crate) fn notice(&self) -> Markup {
        html! {
            @if self.is_exceeded {
                " " span.badge.warn title="The API and the command line show all of it" {
                    "Too long: the rest is not shown"
                }
            }
        }
    }
}
