//! Shortens a text that is too long for a model. The trace keeps all of it.

/// No text is cut to less, so that the first sentences of an outcome always stay.
pub(super) const MIN_BYTES: usize = 512;

/// Keeps about `max_bytes` of the text's start and end, and says what is missing between them.
pub(super) fn shorten(text: &mut String, max_bytes: usize) {
    let max_bytes = max_bytes.max(MIN_BYTES);
    if text.len() <= max_bytes {
        return;
    }
    let head = text.floor_char_boundary(max_bytes / 4 * 3);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 4);
    *text = format!(
        "{}\n[{} bytes are left out here, because the whole is too long.]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    );
}
