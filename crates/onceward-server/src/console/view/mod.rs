//! Markup for the library's values. Nothing here does I/O or knows who is looking.

pub(super) mod action;
pub(super) mod form;
pub(super) mod graph;
pub(super) mod input;
pub(super) mod parts;
pub(super) mod plot;
pub(super) mod room;
pub(super) mod text;
pub(super) mod time;
pub(super) mod timeline;
pub(super) mod usage;
pub(super) mod value;
