//! Finds where the answer starts in a text that opens with reasoning in tags, as open models write it.

const TAGS: [(&str, &str); 6] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
];
/// Where a chat template writes the opening tag into the prompt, the reply has only this.
const BARE_END: &str = "</think>\n";

/// Follows a text as it grows, and reads each byte once.
#[derive(Default)]
pub(super) struct Thoughts {
    /// The bytes before this are no part of the answer, or were searched for the closing tag.
    position: usize,
    state: State,
    had_any: bool,
}

#[derive(Default, PartialEq)]
enum State {
    /// Only white space has come since the start or the last closing tag.
    #[default]
    Undecided,
    Within(&'static str),
    Answer,
}

impl Thoughts {
    /// What is known to be the answer, in the text so far.
    pub(super) fn answer_so_far<'a>(&mut self, text: &'a str) -> &'a str {
        loop {
            let rest = &text[self.position..];
            match self.state {
                State::Answer if self.had_any => return rest,
                State::Answer => return text,
                State::Within(end) => {
                    let Some(found) = rest.find(end) else {
                        self.position +=
                            rest.floor_char_boundary(rest.len().saturating_sub(end.len()));
                        return "";
                    };
                    self.position += found + end.len();
                    self.state = State::Undecided;
                }
                State::Undecided => {
                    let rest = rest.trim_start();
                    self.position = text.len() - rest.len();
                    if let Some((_, end)) = TAGS.iter().find(|(tag, _)| rest.starts_with(tag)) {
                        self.state = State::Within(end);
                        self.had_any = true;
                    } else if TAGS.iter().any(|(tag, _)| tag.starts_with(rest)) {
                        return "";
                    } else {
                        self.state = State::Answer;
                    }
                }
            }
        }
    }

    /// The answer in the whole text.
    pub(super) fn answer<'a>(&mut self, text: &'a str) -> &'a str {
        self.answer_so_far(text);
        if self.state == State::Undecided {
            self.state = State::Answer;
        }
        let answer = self.answer_so_far(text);
        match answer.split_once(BARE_END) {
            Some((before, after)) if !self.had_any && !before.contains("<think>") => {
                after.trim_start()
            }
            _ => answer,
        }
    }
}
