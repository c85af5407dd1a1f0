//! libpq's password file: lines of `host:port:database:user:password`.

use std::path::Path;

/// The password of the first line that fits. As in libpq, a file that others can read is not used.
pub(super) fn password(file: &Path, wanted: [&str; 4]) -> Option<String> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        if file.metadata().ok()?.permissions().mode() & 0o077 != 0 {
            let file = file.display();
            tracing::warn!("{file} is not used, since others can read it: chmod 600 it");
            return None;
        }
    }
    let text = std::fs::read_to_string(file).ok()?;
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let fields = fields(line);
        let mut pairs = fields.iter().zip(wanted);
        let fits = pairs.all(|(field, wanted)| field == "*" || field == wanted);
        if fits && let Some(password) = fields.get(wanted.len()) {
            return Some(password.clone());
        }
    }
    None
}

/// A backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}
