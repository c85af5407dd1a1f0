//! Splits server-sent events, however their bytes arrive.

/// Every API names a frame's type inside its data, so the other fields are skipped.
#[derive(Default)]
pub(super) struct Sse {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl Sse {
    /// The data of each frame that these bytes complete.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        for &byte in bytes {
            let after_return = self.after_return;
            self.after_return = byte == b'\r';
            match byte {
                b'\n' if after_return => {}
                b'\n' | b'\r' => frames.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        frames
    }

    pub(super) fn unfinished_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        if self.line.is_empty() {
            let data = std::mem::take(&mut self.data);
            return Some(data.trim_ascii().to_vec()).filter(|data| !data.is_empty());
        }
        let line = self
            .line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend(data);
            self.data.push(b'\n');
        }
        self.line.clear();
        None
    }
}
